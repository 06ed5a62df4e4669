"""The main job, beside `cp` and a torch script."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks import transformer
from benchmarks.measure import CONVERT, goal, remover, side_by_side, table

TORCH_SCRIPT = """
import sys, zipfile, torch
from safetensors.torch import save_file
if zipfile.is_zipfile(sys.argv[1]):  # empty classes stand in for those that safe mode refuses
    unknown = torch.serialization.get_unsafe_globals_in_checkpoint(sys.argv[1])
    torch.serialization.add_safe_globals([(type("Unknown", (), {}), name) for name in unknown])
saved = torch.load(sys.argv[1], map_location="cpu")
weights = {k: v.contiguous() for k, v in saved.get("state_dict", saved).items() if torch.is_tensor(v)}
if sys.argv[3:]:
    weights = {k: v.half() if v.is_floating_point() else v for k, v in weights.items()}
save_file(weights, sys.argv[2])
"""
# The most time, as a multiple of cp's, and the most megabytes.
GOALS = {"to safetensors": (1.4, 100), "--type f16": (1.0, 256), "--type q8_0 to GGUF": (1.0, 256)}


def _random_checkpoint(path: Path) -> Path:
    torch.manual_seed(0)
    shapes = [(1280, 1280, 3, 3), (5120, 1280), (1280, 1280), (640, 640), (1280,), (1280,)]
    weights = {f"blocks.{i}.{j}.weight": torch.randn(s) / 50 for i in range(46) for j, s in enumerate(shapes)}
    torch.save({"state_dict": weights}, path)
    return path


def run(folder: Path, checkpoint: Path | None) -> None:
    transformer.run(folder)
    source = checkpoint or _random_checkpoint(folder / "random.ckpt")
    torch.save({f"{i}.weight": torch.randn(128, 256) for i in range(8)}, small := folder / "small.pth")
    os.sync()
    out, packed, script = folder / "out.safetensors", folder / "out.gguf", [sys.executable, "-c", TORCH_SCRIPT]
    commands = {
        "cp": ["cp", "--reflink=never", source, out],
        "to safetensors": [*CONVERT, source, out],
        "--type f16": [*CONVERT, source, out, "--type", "f16"],
        "--type q8_0 to GGUF": [*CONVERT, source, packed, "--type", "q8_0"],
        "--type q4_k_m to GGUF": [*CONVERT, source, packed, "--type", "q4_k_m"],
        "the same on first use": ["env", f"NUMBA_CACHE_DIR={folder}/out", *CONVERT, source, packed, "--type", "q4_k_m"],
        "torch script": [*script, source, out],
        "torch script, f16": [*script, source, out, "half"],
        "inspect": [*CONVERT, "inspect", source],
        "a 1 MB file": [*CONVERT, small, out],
    }
    if subprocess.run(commands["torch script"], capture_output=True).returncode:
        print("\nThe torch script cannot convert this checkpoint.")
        del commands["torch script"], commands["torch script, f16"]
    out.unlink(missing_ok=True)
    costs = side_by_side(commands, remover(folder))
    copy = costs["cp"].seconds
    table(
        f"Whole commands on {source.name}, {source.stat().st_size / 1e9:.1f} GB",
        ["Job", "Seconds", "Times `cp`", "Peak RSS, MB"],
        ((name, f"{c.seconds:.2f}", f"{c.seconds / copy:.2f}", f"{c.megabytes:.0f}") for name, c in costs.items()),
    )
    for name, (ratio, megabytes) in GOALS.items():
        goal(name, costs[name].seconds <= ratio * copy and costs[name].megabytes <= megabytes)
    goal(
        "q4_k_m in 256 MB",
        max(costs[job].megabytes for job in ("--type q4_k_m to GGUF", "the same on first use")) <= 256,
    )
    goal("inspect in 0.7 s", costs["inspect"].seconds < 0.7)
    goal("1 MB in 0.5 s", costs["a 1 MB file"].seconds <= 0.5)
