"""Flat memory and linear time: one huge tensor, many tensors, a huge file, many files."""

import json
import os
import shutil
import zipfile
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


def run(folder: Path) -> None:
    out, packed, costs = folder / "out.safetensors", folder / "out.gguf", dict[str, Cost]()

    def saved(name: str, value: object) -> Path:
        (folder / name).parent.mkdir(exist_ok=True)
        torch.save(value, folder / name)
        return folder / name

    def clear() -> None:
        remover(folder)()
        for sparse in folder.glob("*.sft"):  # the larger cannot stay in the page cache, so neither may
            with sparse.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def measure(jobs: dict[str, list[object]]) -> None:
        os.sync()
        costs.update(side_by_side({name: [*CONVERT, *job] for name, job in jobs.items()}, clear, rounds=3))
        shutil.rmtree(folder)
        folder.mkdir()

    huge = torch.rand(35_840, 35_840)
    measure({"one tensor of 5.1 GB": [saved("huge.pth", {"w": huge}), out]})
    measure({"the same, transposed": [saved("huge.pth", {"w": huge.T}), out]})
    hard = _deflated(saved("hard.pth", {"w": huge[:8192, :16384].bfloat16().T}))
    del huge
    measure({"268 MB of transposed bf16, deflated, to Q8_0": [hard, packed, "--type", "q8_0"]})
    counts = (10_000, 100_000)
    measure({f"{n:,} tensors": [saved(f"{n}.pth", {f"l.{i}.w": torch.ones(4) for i in range(n)}), out] for n in counts})
    measure(
        {
            f"a sparse file of {n} GB to Q4_0": [_sparse(folder / f"{n}.sft", n), packed, "--type", "q4_0"]
            for n in (4, 40)
        }
    )
    for i in range(1000):
        saved(f"many/{i}.pth", torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(5))).state_dict())
    batch = "a batch of 1,000 files of 10 tensors"
    measure({batch: ["batch", folder / "many", "--out-dir", folder / "out", "--to", "safetensors"]})
    rows = ((name, f"{c.seconds:.1f}", f"{c.megabytes:.0f}") for name, c in costs.items())
    table("Scale", ["Job", "Seconds", "Peak RSS, MB"], rows)
    for name, found in costs.items():
        goal(f"{name} in flat memory", name.endswith("tensors") or found.megabytes <= (256 if "to Q" in name else 100))
    goal("linear in tensors", costs["100,000 tensors"].seconds <= 12 * costs["10,000 tensors"].seconds)
    small, large = (costs[f"a sparse file of {n} GB to Q4_0"] for n in (4, 40))
    goal("linear in bytes", large.seconds <= 12 * small.seconds)
    goal(batch, costs[batch].seconds < 10)
