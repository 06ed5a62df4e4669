"""A reader plugin for numpy's .npz archives. It holds one array in memory at a time."""

import functools
import threading
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from convert import DType, InputError, TensorStorage

TYPES = {"b": "BOOL", "u": "U{}", "i": "I{}", "f": "F{}", "c": "C{}"}


@dataclass
class ArraySource:
    name: str
    load: Callable[[str], Any]
    lock: threading.Lock

    def read_into(self, start: int, out: memoryview) -> None:
        with self.lock:
            flat = self.load(self.name)
        out[:] = flat[start:].view(np.uint8)[: len(out)].data


class NpzReader:
    def probe(self, file: Any) -> bool:
        if file.read(0, 2) != b"PK":
            return False
        names = zipfile.ZipFile(file.stream()).namelist()
        return bool(names) and all(name.endswith(".npy") for name in names)

    def read(self, file: Any) -> Iterator[TensorStorage]:
        archive, lock = zipfile.ZipFile(file.stream()), threading.Lock()

        @functools.lru_cache(maxsize=1)
        def load(name: str) -> Any:
            array = np.lib.format.read_array(archive.open(name), allow_pickle=False)
            return np.ravel(array.astype(array.dtype.newbyteorder("<"), copy=False))

        for member in archive.namelist():
            name, stream = member.removesuffix(".npy"), archive.open(member)
            old = np.lib.format.read_magic(stream) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            shape, _, dtype = header(stream)
            if dtype.kind not in TYPES:
                raise InputError(f"an array of {dtype} is no tensor; save the file without it", tensor=name)
            kind = DType[TYPES[dtype.kind].format(8 * dtype.itemsize)]
            yield TensorStorage(name, kind, shape, ArraySource(member, load, lock))
