"""Flat memory and linear time: one huge tensor, many tensors, views and sparse tensors, a huge file, many files."""

import json
import os
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.measure import CONVERT, Cost, goal, remover, side_by_side, table


def _sparse(path: Path, gigabytes: int) -> Path:
    """All holes, so only its header is on the disk."""
    entries = (
        {"dtype": "F32", "shape": [25_000, 1000], "data_offsets": [i * 10**8, (i + 1) * 10**8]}
        for i in range(10 * gigabytes)
    )
    header = json.dumps({f"{i}.weight": entry for i, entry in enumerate(entries)}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + gigabytes * 10**9)
    return path


def _deflated(path: Path) -> Path:
    with (
        zipfile.ZipFile(path) as old,
        zipfile.ZipFile(new := path.with_suffix(".zip"), "w", 8, compresslevel=1) as archive,
    ):
        for name in old.namelist():
            with old.open(name) as data, archive.open(name, "w", force_zip64=True) as out:
                shutil.copyfileobj(data, out)
    return new


def _sparse_files(folder: Path) -> None:
    """Only the smaller fits the page cache, which slows even `cat`, so the goal is on our own CPU time."""
    commands: dict[str, list[object]] = {}
    for size in (4, 40):
        source = _sparse(folder / f"{size}.sft", size)
        commands[f"{size} GB to Q4_0"] = [*CONVERT, source, folder / "out.gguf", "--type", "q4_0"]
        commands[f"`cat` of {size} GB"] = ["cat", source]
    costs = side_by_side(commands, remover(folder), rounds=3)
    rows = ((name, f"{c.seconds:.1f}", f"{c.user_seconds:.1f}", f"{c.megabytes:.0f}") for name, c in costs.items())
    table("Sparse files", ["Job", "Seconds", "CPU seconds outside the kernel", "Peak RSS, MB"], rows)
    small, large = costs["4 GB to Q4_0"], costs["40 GB to Q4_0"]
    goal("linear in bytes", large.user_seconds <= 12 * small.user_seconds and large.megabytes <= 256)


def _column_views(columns: int, width: int) -> dict[str, torch.Tensor]:
    matrix = torch.rand(8192, columns)
    return {f"l.{at}.w": matrix[:, at : at + width] for at in range(0, columns, width)}


def _shuffled_coo(rows: int) -> dict[str, torch.Tensor]:
    entries = rows * 1024
    indices = torch.stack([torch.randint(rows, (entries,)), torch.randint(8192, (entries,))])
    return {"w": torch.sparse_coo_tensor(indices, torch.rand(entries), (rows, 8192), check_invariants=True)}


def _awkward_layouts(folder: Path, smaller: int = 4096) -> None:
    """Each is a matrix of 8,192 by `smaller` values, and then one of four times as many."""
    makers: dict[str, Callable[[int], dict[str, torch.Tensor]]] = {
        "Every column of a matrix, as a view": lambda size: _column_views(size, 1),
        "Views of 64 columns each": lambda size: _column_views(size, 64),
        "Uncoalesced COO, an eighth full": _shuffled_coo,
        "CSC, an eighth full": lambda size: {"w": _shuffled_coo(size)["w"].coalesce().to_sparse_csc()},
    }
    sizes, rows = (smaller, 4 * smaller), []
    for name, make in makers.items():
        for size in sizes:
            torch.save(make(size), folder / f"{size}.pth")
        os.sync()
        commands = {str(size): [*CONVERT, folder / f"{size}.pth", folder / "out.safetensors"] for size in sizes}
        small, large = side_by_side(commands, remover(folder), rounds=3).values()
        rows.append((name, f"{small.seconds:.1f}", f"{large.seconds:.1f}", f"{large.megabytes:.0f}"))
        goal(f"{name}: linear, in flat memory", large.seconds <= 5 * small.seconds and large.megabytes <= 256)
    for size in sizes:
        (folder / f"{size}.pth").unlink()
    head = ["Input", *(f"Seconds for {4 * 8192 * size / 1e6:.0f} MB" for size in sizes), "Peak RSS, MB"]
    table("Column views and sparse tensors", head, rows)


def run(folder: Path) -> None:
    out, packed, costs = folder / "out.safetensors", folder / "out.gguf", dict[str, Cost]()

    def saved(name: str, value: object) -> Path:
        (folder / name).parent.mkdir(exist_ok=True)
        torch.save(value, folder / name)
        return folder / name

    def measure(jobs: dict[str, list[object]]) -> None:
        os.sync()
        costs.update(side_by_side({name: [*CONVERT, *job] for name, job in jobs.items()}, remover(folder), rounds=3))
        shutil.rmtree(folder)
        folder.mkdir()

    huge = torch.rand(35_840, 35_840)
    plain, transposed = "one tensor of 5.1 GB", "the same, transposed"
    measure({plain: [saved("huge.pth", {"w": huge}), out]})
    measure({transposed: [saved("huge.pth", {"w": huge.T}), out]})
    hard = _deflated(saved("hard.pth", {"w": huge[:8192, :16384].bfloat16().T}))
    del huge
    measure({"268 MB of transposed bf16, deflated, to Q8_0": [hard, packed, "--type", "q8_0"]})
    counts = (10_000, 100_000)
    measure({f"{n:,} tensors": [saved(f"{n}.pth", {f"l.{i}.w": torch.ones(4) for i in range(n)}), out] for n in counts})
    for i in range(1000):
        saved(f"many/{i}.pth", torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(5))).state_dict())
    batch = "a batch of 1,000 files of 10 tensors"
    measure({batch: ["batch", folder / "many", "--out-dir", folder / "out", "--to", "safetensors"]})
    rows = ((name, f"{c.seconds:.1f}", f"{c.megabytes:.0f}") for name, c in costs.items())
    table("Scale", ["Job", "Seconds", "Peak RSS, MB"], rows)
    for name, found in costs.items():
        goal(f"{name} in flat memory", name.endswith("tensors") or found.megabytes <= (256 if "to Q" in name else 100))
    goal("transposed in 7 times the time of a plain tensor", costs[transposed].seconds <= 7 * costs[plain].seconds)
    goal("linear in tensors", costs["100,000 tensors"].seconds <= 12 * costs["10,000 tensors"].seconds)
    goal(batch, costs[batch].seconds < 10)
    _awkward_layouts(folder)
    _sparse_files(folder)
