"""How soon a file past each limit is refused, with the address space capped at 1 GB."""

import functools
import gzip
import io
import pickle
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import CONVERT, cost, goal, table
from readers import limits

ARRAY = pickle.dumps(np.ones(1), 2)[2:-1]


def _pickle(opcodes: bytes) -> bytes:
    return b"\x80\x02" + opcodes + b"."


def _header(text: bytes) -> bytes:
    return len(text).to_bytes(8, "little") + text


def _saved(value: object) -> bytes:
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def _doubled(times: int) -> object:
    return [inner := _doubled(times - 1), inner] if times else torch.ones(1)


def _zip_directory() -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for i in range(limits.ZIP_DIRECTORY_BYTES // 200):
            archive.writestr(f"{i:0200}", b"")
    return file.getvalue()


def _nested_archives() -> bytes:
    return functools.reduce(lambda data, _: gzip.compress(data), range(9), _pickle(ARRAY))


FILES: dict[str, Callable[[], bytes]] = {
    "header size": lambda: (limits.HEADER_BYTES + 1).to_bytes(8, "little") + b'{"a":',
    "items in a header": lambda: _header(b'{"a":[' + b"[]," * limits.JSON_ITEMS + b"0]}"),
    "zip directory": _zip_directory,
    "tar members": lambda: tarfile.TarInfo("a").tobuf() * (limits.TAR_MEMBERS + 2),
    "pickle opcodes": lambda: _pickle(b"N0" * limits.PICKLE_OPCODES),
    "pickle objects": lambda: _pickle(b"}" * (limits.PICKLE_OPCODES // 2)),
    "nesting": lambda: _pickle(b"]" * 500_000 + ARRAY + b"a" * 500_000),
    "nesting of tuples": lambda: _pickle(ARRAY + b"\x85" * 1_000_000),
    "archives in archives": _nested_archives,
    "tensors": lambda: pickle.dumps([np.ones(1)] * (limits.TENSORS + 1), 2),
    "shared references": lambda: _saved(_doubled(60)),
    "growth through a view": lambda: _saved(torch.ones(1).expand(1 << 20, 1 << 20)),
    "growth through gzip": lambda: gzip.compress(bytes(1 << 26)) * 400,
}


def _long_history(folder: Path) -> None:
    losses = list(np.random.default_rng(0).random(1_000_000))
    (folder / "in").write_bytes(_saved({"state_dict": {"fc.weight": torch.ones(4, 4)}, "losses": losses}))
    found = cost([*CONVERT, folder / "in", folder / "history.safetensors"], memory_cap=10**9)
    row = ("A million numpy losses", f"{found.seconds:.1f}", f"{found.megabytes:.0f}")
    table("Weights beside a long history", ["History", "Seconds", "Peak RSS, MB"], [row])


def run(folder: Path) -> None:
    rows = []
    for name, make in FILES.items():
        (folder / "in").write_bytes(make())
        found = cost([*CONVERT, folder / "in", folder / "out.safetensors"], status=1, memory_cap=10**9)
        rows.append((name, f"{found.seconds:.1f}", f"{found.megabytes:.0f}"))
        goal(f"the limit on {name}", "past the limit" in found.message and found.seconds <= 15)
    table("Refusing a file past a limit", ["Limit", "Seconds", "Peak RSS, MB"], rows)
    _long_history(folder)
