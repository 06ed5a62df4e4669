"""--fit beside the mixes: the error of real models' output at equal sizes, and the time that choosing takes."""

import os
import statistics
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save_file

import convert
from benchmarks.measure import CONVERT, cost, goal, remover, side_by_side, table
from benchmarks.subjects import EVERY_MODEL, HELD_OUT, Subject

MIXES = ("q3_k_m", "q4_k_m", "q5_k_m")
PLOT = Path("build/fit.svg")


class Point(NamedTuple):
    nbytes: int
    error: float


class Pair(NamedTuple):
    mix: Point
    fit: Point

    @property
    def ratio(self) -> float:
        return self.fit.error / self.mix.error


def _pairs(subject: Subject, folder: Path) -> list[Pair]:
    """Whole files, with the embedding tables."""
    source = subject.save(folder / "model.safetensors")

    def point(**options: object) -> Point:
        report = convert.convert(source, folder / "out.gguf", force=True, threads=torch.get_num_threads(), **options)
        return Point(report.nbytes, subject.error_of(report))

    return [Pair(mix, point(fit=mix.nbytes)) for mix in (point(type=name) for name in MIXES)]


def plot(results: dict[str, list[Pair]]) -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "plot", "font.size": 8}
    figure, grid = pyplot.subplots(2, (len(results) + 1) // 2, figsize=(10, 5), layout="constrained")
    for axes, (name, pairs) in zip(grid.flat, results.items(), strict=False):
        for points, label, marker in zip(zip(*pairs, strict=True), (", ".join(MIXES), "--fit"), "so", strict=True):
            axes.plot([p.nbytes / 1e6 for p in points], [p.error for p in points], marker=marker, label=label)
        axes.set(title=name.split("/")[1] + " (held out)" * (name in HELD_OUT), yscale="log")
        axes.yaxis.set(major_locator=ticker.LogLocator(subs=(1, 3)), minor_formatter=ticker.NullFormatter())
        axes.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    for axes in grid.flat[len(results) :]:
        axes.remove()
    figure.supxlabel("file size, MB")
    figure.supylabel("KL divergence, or relative squared error")
    figure.legend(*grid.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


def errors(folder: Path) -> None:
    results = {name: _pairs(Subject(name), folder) for name in EVERY_MODEL}
    rows = (
        [name.split("/")[1], "yes" if name in HELD_OUT else "no"]
        + [f"{pair.fit.error:.3g} / {pair.mix.error:.3g} = {pair.ratio:.2f}" for pair in pairs]
        for name, pairs in results.items()
    )
    table("Output error with --fit, over that with the mix of the same size", ["Model", "Held out", *MIXES], rows)
    every = [pair for pairs in results.values() for pair in pairs]
    mean = statistics.geometric_mean(pair.ratio for pair in every)
    held_out = statistics.geometric_mean(pair.ratio for name in HELD_OUT for pair in results[name])
    worst, shares = max(pair.ratio for pair in every), [pair.fit.nbytes / pair.mix.nbytes for pair in every]
    print(f"\nGeometric mean: {mean:.2f}; of the models that were held out: {held_out:.2f}; worst: {worst:.2f}")
    print(f"The files have {min(shares):.2%} to {max(shares):.2%} of the size that was asked for.")
    goal("--fit's mean error", mean <= 0.8)
    goal("--fit's worst error", worst <= 1.1)
    goal("--fit's sizes", 0.99 <= min(shares) <= max(shares) <= 1)
    plot(results)
    print(f"\nThe plot is {PLOT}.")


def _random_transformer(path: Path) -> Path:
    """2 GB, in 24 blocks."""
    torch.manual_seed(0)
    width, inner = 1792, 5376
    shapes = {f"self_attn.{letter}_proj": (width, width) for letter in "qkvo"}
    shapes |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width), "mlp.down_proj": (width, inner)}
    shapes |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    layers = {f"layers.{block}.{name}.weight": shape for block in range(24) for name, shape in shapes.items()}
    save_file({name: (torch.randn(shape) / 50).bfloat16() for name, shape in layers.items()}, path)
    return path


def times(folder: Path) -> None:
    """--like writes the very same tensors, with no choosing."""
    source, out, fitted = _random_transformer(folder / "random.safetensors"), folder / "out.gguf", folder / "fit.gguf"
    size = convert.convert(source, out, type="q4_k_m", dry_run=True).nbytes
    cost([*CONVERT, source, fitted, "--fit", size])
    os.sync()
    commands = {
        "--fit, at the size of q4_k_m": [*CONVERT, source, out, "--fit", size],
        "--like its output": [*CONVERT, source, out, "--like", fitted],
        "--type q4_k_m": [*CONVERT, source, out, "--type", "q4_k_m"],
        "--fit --dry-run": [*CONVERT, source, out, "--fit", size, "--dry-run"],
        "--type q4_k_m --dry-run": [*CONVERT, source, out, "--type", "q4_k_m", "--dry-run"],
        "inspect --sizes": [*CONVERT, "inspect", source, "--sizes"],
        "diff": [*CONVERT, "diff", source, fitted],
    }
    costs = side_by_side(commands, remover(folder), rounds=3)
    rows = ((name, f"{each.seconds:.2f}", f"{each.megabytes:.0f}") for name, each in costs.items())
    table(
        f"Whole commands on a transformer of {source.stat().st_size / 1e9:.1f} GB", ["Job", "Seconds", "RSS, MB"], rows
    )
    fit, like, mix, *_ = costs.values()
    print(f"\n--fit over --like: {fit.seconds / like.seconds:.2f}; over q4_k_m: {fit.seconds / mix.seconds:.2f}")
    goal("choosing adds at most a third", fit.seconds <= like.seconds * 4 / 3)
    goal("--fit in 256 MB", fit.megabytes <= 256)


def run(folder: Path) -> None:
    errors(folder)
    remover(folder)()
    times(folder)
