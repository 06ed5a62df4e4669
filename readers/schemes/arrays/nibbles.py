"""Two codes to a byte."""

import functools
from collections.abc import Callable

import numpy as np

from readers.schemes.arrays.lazy import by_rows, rows, viewed
from readers.schemes.scheme import require
from readers.tensors.dtypes import Array, DType
from readers.tensors.steps import Pairs
from readers.tensors.tensor import TensorStorage

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
SIGNED = np.array([*range(8), *range(-8, 0)], np.float32)


def pair_table(levels: Array, high_first: bool) -> Array:
    """The two levels that each byte stands for."""
    byte = np.arange(256)
    low, high = levels[byte & 15], levels[byte >> 4]
    return np.stack([high, low] if high_first else [low, high], axis=1).astype(np.float32)


def _as_bytes(packed: TensorStorage) -> TensorStorage:
    require(packed.dtype in (DType.U8, DType.I8) and len(packed.shape) > 1, "its codes are no matrix of bytes")
    return viewed(packed, DType.U8)


def unpacked(packed: TensorStorage, levels: Callable[[], Array], high_first: bool = False) -> TensorStorage:
    """Rows twice as long, of the sixteen `levels`."""
    stored = _as_bytes(packed)
    table = functools.cache(lambda: pair_table(levels(), high_first))

    def compute(first: int, count: int) -> Array:
        return table().take(rows(stored, first, count), axis=0).reshape(count, -1)

    return by_rows((*packed.shape[:-1], 2 * packed.shape[-1]), compute, step=Pairs(stored, table))


def swapped(packed: TensorStorage) -> TensorStorage:
    """In the other order."""
    stored = _as_bytes(packed)

    def compute(first: int, count: int) -> Array:
        pairs = rows(stored, first, count)
        return (pairs << 4) | (pairs >> 4)

    return by_rows(packed.shape, compute, DType.U8)
