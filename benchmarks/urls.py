"""Reading from a server on loopback that takes 50 ms to answer each request."""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from benchmarks.measure import CONVERT, cost, goal, remover, side_by_side, table
from tests.readers.blobs.remote.server import Server

DELAY_SECONDS = 0.05
LINKS = {"1 Gbit/s": 125e6, "2.5 Gbit/s": 312.5e6, "unlimited": None}
DOWNLOAD = """
import shutil, sys, urllib.request
with urllib.request.urlopen(sys.argv[1]) as reply, open(sys.argv[2], "wb") as file:
    shutil.copyfileobj(reply, file, 1 << 20)
"""


def _checkpoint(blocks: int = 150) -> dict[str, torch.Tensor]:
    """2 GB under Stable Diffusion's names, with a small tensor beside each large one."""
    shapes = {
        "model.diffusion_model.input_blocks.0.0": (320, 4, 3, 3),
        "first_stage_model.encoder.conv_in": (128, 3, 3, 3),
        "first_stage_model.decoder.conv_in": (512, 4, 3, 3),
    }
    for block in range(blocks):
        shapes[f"model.diffusion_model.middle_block.{block}.proj_in"] = (2048, 1280)
        shapes[f"model.diffusion_model.middle_block.{block}.proj_out"] = (512, 1024)
    for block in range(blocks // 5):
        shapes[f"first_stage_model.decoder.up.{block}.conv"] = (512, 256, 3, 3)
    tensors = {}
    for layer, shape in shapes.items():
        tensors |= {f"{layer}.weight": torch.randn(shape), f"{layer}.bias": torch.randn(shape[0])}
    return tensors


def _save(tensors: dict[str, torch.Tensor], stem: Path) -> list[Path]:
    files = [stem.with_suffix(suffix) for suffix in (".safetensors", ".ckpt", ".legacy")]
    save_file(tensors, files[0])
    torch.save(tensors, files[1])
    torch.save(tensors, files[2], _use_new_zipfile_serialization=False)
    return files


def _beside_a_download(server: Server, files: list[Path], rounds: int) -> None:
    rows, out = [], server.folder / "out.safetensors"
    for link, server.rate in LINKS.items():
        for file in files:
            url = f"{server.url}/{file.name}"
            commands = {"download": [sys.executable, "-c", DOWNLOAD, url, out], "convert": [*CONVERT, url, out]}
            download, ours = side_by_side(commands, remover(server.folder), rounds).values()
            ratio = ours.seconds / download.seconds
            seconds = f"{download.seconds:.1f}", f"{ours.seconds:.1f}"
            rows.append((link, file.name, *seconds, f"{ratio:.2f}", f"{ours.megabytes:.0f}"))
            goal(f"{file.name} by URL, {link}, in 1.3 x a download", ratio <= 1.3)
            goal(f"{file.name} by URL, {link}, in 256 MB", ours.megabytes <= 256)
    server.rate = None
    head = ["Link", "File", "Download, s", "Conversion, s", "Ratio", "Peak RSS, MB"]
    table(f"A URL of {files[0].stat().st_size / 1e9:.1f} GB, beside a plain download", head, rows)


def _traffic(server: Server, large: list[Path], small: list[Path]) -> None:
    rows, out = [], server.folder / "out.safetensors"

    def measured(job: str, file: Path, before: list[object], after: list[object]) -> tuple[int, float]:
        """Gives the requests, and the bytes that were moved for each that was written."""
        server.reset()
        cost([*CONVERT, *before, f"{server.url}/{file.name}", *after])
        written = out.stat().st_size if after else 0
        out.unlink(missing_ok=True)
        rows.append((job, file.name, len(server.requests), f"{server.sent / 1e6:.2f}", f"{written / 1e6:.2f}"))
        return len(server.requests), server.sent / max(written, 1)

    for file in large:
        goal(f"{file.name} is moved once", measured("convert", file, [], [out])[1] <= 1.05)
        goal(f"--only vae of {file.name}", measured("--only vae", file, [], [out, "--only", "vae"])[1] <= 1.1)
        goal(f"inspect of {file.name}", measured("inspect", file, ["inspect"], [])[0] <= 5)
    for file in small:
        goal(f"1,000 small tensors in {file.name}", measured("1,000 small tensors", file, [], [out])[0] <= 20)
    table("What a URL costs", ["Job", "File", "Requests", "Moved, MB", "Written, MB"], rows)


def run(folder: Path, rounds: int = 3) -> None:
    torch.manual_seed(0)
    large = _save(_checkpoint(), folder / "large")
    small = _save({f"layer.{index}.weight": torch.randn(32, 32) for index in range(1000)}, folder / "small")
    with Server(folder, DELAY_SECONDS) as server:
        _traffic(server, large, small)
        _beside_a_download(server, large, rounds)
