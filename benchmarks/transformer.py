"""A BF16 transformer, nearly all of which is quantized, beside `cp` and stable-diffusion.cpp's converter."""

import os
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from benchmarks.measure import CONVERT, Cost, cost, goal, remover, side_by_side, table

SDCPP_SCRIPT = """
import sys
from stable_diffusion_cpp import GGMLType, stable_diffusion_cpp as library
source, out, kind = sys.argv[1:]
sys.exit(not library.convert(source.encode(), b"", out.encode(), GGMLType["SD_TYPE_" + kind], b"", False))
"""
TYPES = ("q8_0", "q4_k_m", "iq4_xs")


def flux_blocks(count: int = 3, width: int = 3072) -> dict[str, torch.Tensor]:
    """The linear layers of Flux's double blocks, in BF16."""
    torch.manual_seed(0)
    layers = {"mod.lin": (6, 1), "attn.qkv": (3, 1), "attn.proj": (1, 1), "mlp.0": (4, 1), "mlp.2": (1, 4)}
    return {
        f"double_blocks.{block}.{stream}_{name}.weight": (torch.randn(rows * width, columns * width) / 50).bfloat16()
        for block in range(count)
        for stream in ("img", "txt")
        for name, (rows, columns) in layers.items()
    }


def _cold(command: list[object], source: Path, out: Path) -> Cost:
    """With the input on the disk only, and until the output is on it too."""
    os.sync()
    with source.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    found = cost(["sh", "-c", '"$@" && sync "$0"', out, *command])
    out.unlink()
    return found


def run(folder: Path) -> None:
    source, out = folder / "flux.safetensors", folder / "out.gguf"
    save_file(flux_blocks(), source)
    os.sync()
    commands: dict[str, list[object]] = {"cp": ["cp", "--reflink=never", source, out]}
    commands |= {f"--type {name}": [*CONVERT, source, out, "--type", name] for name in TYPES}
    commands["q4_k_m on first use"] = ["env", f"NUMBA_CACHE_DIR={folder}/out", *commands["--type q4_k_m"]]
    costs = side_by_side(commands, remover(folder), rounds=9)
    goal("the transformer in 256 MB", all(each.megabytes <= 256 for each in costs.values()))
    for kind in ("Q8_0", "Q4_K"):
        costs[f"stable-diffusion.cpp, {kind}"] = cost([sys.executable, "-c", SDCPP_SCRIPT, source, out, kind])
        out.unlink()
    for name in ("cp", "--type q4_k_m"):
        costs[f"{name}, cold and flushed"] = _cold(commands[name], source, out)
    table(
        f"Whole commands on a BF16 transformer of {source.stat().st_size / 1e9:.2f} GB",
        ["Job", "Seconds", "Peak RSS, MB"],
        ((name, f"{each.seconds:.2f}", f"{each.megabytes:.0f}") for name, each in costs.items()),
    )
    for ours, theirs, times in (("q8_0", "Q8_0", 5), ("q4_k_m", "Q4_K", 40)):
        ratio = costs[f"stable-diffusion.cpp, {theirs}"].seconds / costs[f"--type {ours}"].seconds
        goal(f"{ours} at {times} times stable-diffusion.cpp's speed", ratio >= times)
    source.unlink()
