"""A file's every byte, decided before any data moves."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from readers.blobs.blob import Blob
from readers.errors import TensorError
from readers.tensors.dtypes import DType
from readers.tensors.strided import Contiguous
from readers.tensors.tensor import TensorStorage, chunks


@dataclass(frozen=True)
class Layout:
    """`placed` pairs each tensor with its offset in the file. Bytes that nothing covers are zero."""

    header: bytes
    placed: list[tuple[TensorStorage, int]]
    nbytes: int
    check: Callable[[Path], bool] = lambda _: True  # reopens the written file

    def pieces(self) -> Iterator[bytes]:
        """The bytes of a file that has no gaps, as a small file or an index."""
        yield self.header
        for tensor, _ in self.placed:
            yield from (bytes(tensor.read(start, count)) for start, count in chunks(tensor.count))

    def is_in(self, path: Path) -> bool:
        """Whether a file has those bytes already."""
        if not os.path.isfile(path) or path.stat().st_size != self.nbytes:
            return False
        with open(path, "rb") as file:
            return all(file.read(len(piece)) == piece for piece in self.pieces())


def copy_of(name: str, blob: Blob) -> Layout:
    return Layout(b"", [(TensorStorage(name, DType.U8, (blob.size,), Contiguous(blob, DType.U8, 0)), 0)], blob.size)


def holding(data: bytes) -> Layout:
    return Layout(data, [], len(data))


def utf8_name(tensor: TensorStorage) -> bytes:
    try:
        return tensor.name.encode()
    except UnicodeEncodeError:
        raise TensorError("its name is not valid Unicode; use --rename or --exclude", tensor=tensor.name) from None
