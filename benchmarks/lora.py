"""Merging a LoRA into a transformer, beside a torch script."""

import os
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from benchmarks.measure import CONVERT, goal, remover, side_by_side, table
from benchmarks.transformer import flux_blocks

RANK = 32
TORCH_SCRIPT = """
import sys, torch
from safetensors.torch import load_file, save_file
weights, lora = load_file(sys.argv[1]), load_file(sys.argv[2])
for name in [key.removesuffix(".lora_up.weight") for key in lora if key.endswith(".lora_up.weight")]:
    up, down = lora[name + ".lora_up.weight"].float(), lora[name + ".lora_down.weight"].float()
    weights[name + ".weight"] = torch.addmm(weights[name + ".weight"].float(), up, down).bfloat16()
save_file(weights, sys.argv[3])
"""


def run(folder: Path) -> None:
    base, lora, out = (folder / f"{name}.safetensors" for name in ("base", "lora", "out"))
    weights, factors = flux_blocks(), {}
    for name, weight in weights.items():
        rows, columns = weight.shape
        factors[name.replace(".weight", ".lora_down.weight")] = (torch.randn(RANK, columns) / 50).bfloat16()
        factors[name.replace(".weight", ".lora_up.weight")] = (torch.randn(rows, RANK) / 50).bfloat16()
    save_file(weights, base)
    save_file(factors, lora)
    del weights
    os.sync()
    commands = {
        "cp": ["cp", "--reflink=never", base, out],
        "--lora": [*CONVERT, base, out, "--lora", lora],
        "torch script": [sys.executable, "-c", TORCH_SCRIPT, base, lora, out],
    }
    costs = side_by_side(commands, remover(folder))
    table(
        f"A LoRA of rank {RANK} on every layer of {base.stat().st_size / 1e9:.1f} GB of BF16",
        ["Job", "Seconds", "Peak RSS, MB"],
        ((name, f"{cost.seconds:.2f}", f"{cost.megabytes:.0f}") for name, cost in costs.items()),
    )
    ours = costs["--lora"]
    goal("--lora at 3 times torch's speed", 3 * ours.seconds <= costs["torch script"].seconds and ours.megabytes <= 256)
