"""A file's every byte, decided before any data moves."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from readers.errors import TensorError
from readers.tensors.tensor import TensorStorage


@dataclass(frozen=True)
class Layout:
    """`placed` pairs each tensor with its offset in the file. Bytes that nothing covers are zero."""

    header: bytes
    placed: list[tuple[TensorStorage, int]]
    nbytes: int
    check: Callable[[Path], bool] = lambda _: True  # reopens the written file


def utf8_name(tensor: TensorStorage) -> bytes:
    try:
        return tensor.name.encode()
    except UnicodeEncodeError:
        raise TensorError("its name is not valid Unicode; use --rename or --exclude", tensor=tensor.name) from None
