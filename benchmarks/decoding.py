"""Reading quantized weights back: our decoders beside ggml's, and whole commands beside the last release."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

import convert
from benchmarks.measure import CONVERT, cost, fastest, goal, remover, side_by_side, table
from benchmarks.transformer import flux_blocks
from readers.tensors.dtypes import DType
from readers.tensors.tensor import CHUNK_VALUES
from tests import ggml_peer
from tests.support import ROOT, storage
from writers.encodings.decoding import held, read_floats
from writers.encodings.known import ENCODINGS

RELEASE = "ed94ad3"
# The command, with or without the sums that --verify and a ladder ask for, and with nothing else that they do.
_CONVERSION = """
import functools, runpy, convert.job
convert.job.Job = functools.partial(convert.job.Job, sums_error={})
runpy.run_module("convert", run_name="__main__")
"""


def _kernels() -> None:
    weight = storage(np.random.default_rng(0).standard_normal((64, CHUNK_VALUES // 64), np.float32))
    out, rows = np.empty(CHUNK_VALUES, np.float32), []
    for encoding in (each for each in ENCODINGS if each.dtype.is_quantized):
        dtype, codes = encoding.dtype, encoding.encode(weight)[0].read()
        stored = held(memoryview(codes), dtype, weight.shape)
        ours = functools.partial(read_floats, stored, 0, out.view(np.uint8).data, True, DType.F32)
        theirs = functools.partial(ggml_peer.dequantize, codes, dtype, out)
        speeds = [CHUNK_VALUES / seconds / 1e6 for seconds in fastest(ours, theirs, rounds=200)]
        rows.append((dtype, *(f"{speed:,.0f}" for speed in speeds), f"{speeds[0] / speeds[1]:.1f}"))
        goal(f"{dtype} decoded as fast as ggml does it", speeds[0] >= speeds[1])
    table("Million weights decoded a second, one thread", ["Type", "Ours", "ggml", "Ratio"], rows)


def _released(folder: Path) -> list[object]:
    """The command of that release, from this clone's history."""
    (code := folder / RELEASE).mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "convert", "readers", "writers"])
    subprocess.run(["tar", "-xC", code], input=archive, check=True)
    return ["env", f"PYTHONPATH={code}", f"NUMBA_CACHE_DIR={code}", sys.executable, "-P", "-m", "convert"]


def _commands(folder: Path, source: Path) -> None:
    convert.convert(source, blocks := folder / "blocks.gguf", type="q4_k_m")
    convert.convert(source, layers := folder / "layers.safetensors", type="nvfp4")
    os.sync()
    out, released, rows = folder / "out.gguf", _released(folder), []
    first_use = ["env", f"NUMBA_CACHE_DIR={folder}/out"]
    # Each job's arguments, and how many times as fast it must be.
    jobs: dict[str, tuple[list[object], float]] = {
        "`verify` of the Q4_K_M": (["verify", source, blocks], 5),
        "`q4_k_m --verify`": ([source, out, "-t", "q4_k_m", "--verify"], 5),
        "`verify` of the NVFP4": (["verify", source, layers], 4),
        "`diff` of the source and the Q4_K_M": (["diff", source, blocks], 7),
        "Q4_K_M to BF16": ([blocks, folder / "out.safetensors", "-t", "bf16"], 3),
        "Q4_K_M to Q3_K_M": ([blocks, out, "-t", "q3_k_m"], 3.5),
        "NVFP4 to Q4_K_M": ([layers, out, "-t", "q4_k_m"], 4),
    }
    for name, (arguments, least) in jobs.items():
        commands = {"then": [*released, *arguments], "now": [*CONVERT, *arguments]}
        then, now = side_by_side(commands, remover(folder), rounds=3).values()
        first = cost([*first_use, *commands["now"]])
        remover(folder)()
        ratio, megabytes = then.seconds / now.seconds, max(now.megabytes, first.megabytes)
        seconds = (f"{each.seconds:.1f}" for each in (then, now, first))
        rows.append((name, *seconds, f"{ratio:.1f}", f"{megabytes:.0f}"))
        goal(f"{name}, {least} times as fast", ratio >= least and megabytes <= 256)
    head = ["Job", f"{RELEASE}, s", "Now, s", "On first use, s", "Times as fast", "Peak RSS, MB"]
    table(f"Reading back a transformer of {source.stat().st_size / 1e9:.1f} GB", head, rows)


def _while_writing(folder: Path, source: Path) -> None:
    rows = []
    for name in ("q8_0", "q4_k_m", "iq4_xs", "fp8", "nvfp4"):
        arguments = [source, f"{folder}/out/", "--type", name]
        commands = {str(sums): [sys.executable, "-c", _CONVERSION.format(sums), *arguments] for sums in (False, True)}
        plain, measured = (each.seconds for each in side_by_side(commands, remover(folder), rounds=9).values())
        rows.append((name, f"{plain:.2f}", f"{measured:.2f}", f"{measured / plain:.2f}"))
        goal(f"{name}'s error, for a fifth more time", measured <= 1.2 * plain)
    table("Measuring every error while writing", ["Type", "Without, s", "With, s", "Ratio"], rows)


def run(folder: Path) -> None:
    _kernels()
    save_file(flux_blocks(), source := folder / "flux.safetensors")
    _commands(folder, source)
    _while_writing(folder, source)
