"""Our quantizers beside ggml's: speed, error, threads and importance matrices."""

import functools
import math
import operator
import os
import platform
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import convert
from benchmarks.measure import fastest, goal, table
from benchmarks.models import MODELS, TYPES, in_rows, ours, sample
from readers.blobs.scratch import Scratch
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import TensorStorage
from tests import ggml_peer
from tests.writers import grids
from writers.encodings.encode import chunk_values
from writers.encodings.known import encoding_of
from writers.workers import for_each_chunk

SHARE = 16
SPREADS = (0.3, 1.0, 2.0)  # of the logarithms of the importances
PLOT = Path("build/quantizers.svg")
# GGML_LIBRARY may name a second build of ggml; the faster one counts.
PEERS = {None, os.environ.get("GGML_LIBRARY")}
ONES = np.ones(1 << 16, np.float32)


class Result(NamedTuple):
    """Millions of weights a second, and relative RMSE, for ours, ggml with all ones, and ggml plain."""

    speeds: list[float]
    errors: list[float]


def _error(x: Array, packed: Array, dtype: DType, weights: Array | float = 1.0) -> float:
    return float((np.square(ggml_peer.dequantize(packed, dtype).reshape(x.shape) - x) * weights).sum(dtype="f8"))


def _compare(matrices: list[Array], dtype: DType) -> Result:
    ours(matrices[0], dtype)
    seconds, errors = np.zeros(3), np.zeros(3)
    for x in (in_rows(matrix, dtype) for matrix in matrices):
        outs = np.ones((3, dtype.nbytes(x.size)), np.uint8)
        peers = [
            functools.partial(ggml_peer.quantize, x, dtype, importance, path, out)
            for importance, out in ((ONES, outs[1]), (None, outs[2]))
            for path in PEERS
        ]
        own, *theirs = fastest(functools.partial(ours, x, dtype, out=outs[0]), *peers, rounds=3)
        seconds += own, *np.reshape(theirs, (2, -1)).min(axis=1)
        errors += [_error(x, out, dtype) for out in outs]
    signal = sum(float(np.square(x).sum(dtype="f8")) for x in matrices)
    return Result(list(sum(x.size for x in matrices) / seconds / 1e6), list(np.sqrt(errors / signal)))


def _weighted_ratio(matrices: list[Array], dtype: DType, spread: float) -> float:
    random, own, peer = np.random.default_rng(0), 0.0, 0.0
    for x in (in_rows(matrix[at : at + 64], dtype) for matrix in matrices for at in range(0, len(matrix) - 63, 256)):
        columns = random.lognormal(0, spread, x.shape[1]).astype(np.float32)
        own += _error(x, ours(x, dtype, np.tile(columns, len(x))), dtype, columns)
        peer += _error(x, ggml_peer.quantize(x, dtype, columns), dtype, columns)
    return math.sqrt(own / peer)


def _on_grids() -> None:
    shown = ("ternary", "int4, even", "int4 with zero points", "from Q4_K")
    rows = []
    for dtype in TYPES:
        found = {
            (kind, weighted): grids.errors(grids.on_grid(kind, rows=256), dtype, weighted)
            for kind in grids.GRIDS
            for weighted in (False, True)
        }
        matched = sum(grids.is_match(*errors) for errors in found.values())
        cells = ("{:.4f} / {:.4f}".format(*found[kind, False]) for kind in shown)
        rows.append([dtype, *cells, f"{matched} of {len(found)}"])
        goal(f"{dtype} on grids", matched == len(found))
    table("Relative RMSE on grids, ours / ggml's better mode", ["Type", *shown, "Grids matched"], rows)


def _second_thread(source: TensorStorage, dtype: DType) -> float:
    """From a file, through the workers that a conversion uses: the median of 31 pairs of runs."""
    tensors = encoding_of(dtype).encode(source) * 24

    def work(index: int, start: int, count: int) -> None:
        with Scratch(dtype.nbytes(count)) as out:
            tensors[index].source.read_into(start, out)

    jobs = [functools.partial(for_each_chunk, tensors, work, threads, "write", chunk_values) for threads in (1, 2)]
    return statistics.median(operator.truediv(*fastest(*jobs, rounds=1)) for _ in range(31))


def speeds_of_q4_k() -> list[float]:
    x = np.random.default_rng(0).standard_normal((512, 4096), np.float32)
    jobs = functools.partial(ours, x, DType.Q4_K), functools.partial(ggml_peer.quantize, x, DType.Q4_K, ONES)
    return [x.size / seconds / 1e6 for seconds in fastest(*jobs, rounds=5)]


def _on_other_cpus() -> None:
    """ggml's search is plain C, with no code of its own for any CPU."""
    script, rows = "from benchmarks.quantizers import speeds_of_q4_k; print(*speeds_of_q4_k())", []
    for name, cpu in (("AVX2", "x86-64-v3"), ("No FMA", "x86-64-v2")):
        printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"NUMBA_CPU_NAME": cpu})
        own, peer = map(float, printed.split())
        rows.append((f"{name} (`{cpu}`)", f"{own:.0f}", f"{peer:.1f}"))
        goal(f"Q4_K on {cpu}", own > peer)
    table("Q4_K compiled for an older CPU, million weights a second", ["CPU", "Ours", "ggml, all ones"], rows)


def _plot(means: dict[DType, Result]) -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "plot"}
    figure, axes = pyplot.subplots(figsize=(8, 5), layout="constrained")
    for dtype, (speeds, errors) in means.items():
        axes.plot(speeds, errors, color="0.85", linewidth=0.8, zorder=0)
        rise = -12 if dtype in (DType.Q4_1, DType.Q5_1, DType.IQ4_NL) else 6  # away from a close neighbour
        axes.annotate(dtype.name, (speeds[0], errors[0]), (-10, rise), textcoords="offset points", fontsize=8)
    for at, (label, marker) in enumerate([("ours", "o"), ("ggml, all ones", "s"), ("ggml, no matrix", "x")]):
        axes.scatter(
            *zip(*((r.speeds[at], r.errors[at]) for r in means.values()), strict=True), 24, marker=marker, label=label
        )
    axes.set(xscale="log", yscale="log", xlabel="million weights a second, one thread", ylabel="relative RMSE")
    axes.set_yticks([0.02, 0.04, 0.08, 0.16, 0.32], minor=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set(major_formatter=ticker.FormatStrFormatter("%g"), minor_formatter=ticker.NullFormatter())
    axes.margins(x=0.1)
    axes.legend(loc="upper center", ncols=3, bbox_to_anchor=(0.5, 1.09), frameon=False)
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


def run(folder: Path) -> None:
    models = [sample(model, SHARE) for model in MODELS]
    results = {dtype: [_compare(matrices, dtype) for matrices in models] for dtype in TYPES}
    means = {dtype: Result(*np.exp(np.log(found).mean(axis=0))) for dtype, found in results.items()}
    torch.save(torch.from_numpy(models[0][0]), folder / "weights.pth")
    (source,) = convert.open(folder / "weights.pth").tensors
    speed_rows, error_rows, speedups = [], [], []
    for dtype, found in results.items():
        least, threads = min(r.speeds[0] / r.speeds[1] for r in found), _second_thread(source, dtype)
        ratios = [r.errors[0] / min(r.errors[1:]) for r in found]
        weighted = max(_weighted_ratio(matrices, dtype, spread) for matrices in models for spread in SPREADS)
        speedups.append(least)
        speed_rows.append(
            [dtype, *(f"{s:.{int(s < 100)}f}" for s in means[dtype].speeds), f"{least:.0f}", f"{threads:.2f}"]
        )
        error_rows.append([dtype, f"{means[dtype].errors[0]:.4f}", *(f"{r:.3f}" for r in (*ratios, weighted))])
        goal(f"{dtype} speed", least >= (25 if dtype is DType.Q4_K else 8))
        goal(f"{dtype} on two threads", threads >= 1.7)
        goal(f"{dtype} error", max(*ratios, weighted) <= 1)
    head = ["Type", "Ours", "ggml, all ones", "ggml, no matrix", "Ours / all ones, worst model", "Two threads / one"]
    table("Million weights a second, one thread", head, speed_rows)
    print(f"\nOurs / all ones, geometric mean: {statistics.geometric_mean(speedups):.0f}")
    goal("mean speed", statistics.geometric_mean(speedups) >= 20)
    head = ["Type", "Our relative RMSE", *(model.split("/")[1] for model in MODELS), "With importances, worst"]
    table("Our RMSE over that of ggml's better mode", head, error_rows)
    _on_grids()
    if platform.machine() == "x86_64":
        _on_other_cpus()
    _plot(means)
    print(f"\nThe plot is {PLOT}.")
