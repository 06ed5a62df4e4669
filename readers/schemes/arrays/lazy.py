"""Tensors that are computed a few rows at a time, and other views of stored ones."""

import functools
import itertools
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from readers.schemes.scheme import require
from readers.tensors.dtypes import BY_NUMPY_NAME, Array, DType
from readers.tensors.steps import Step
from readers.tensors.strided import View
from readers.tensors.tensor import Shape, TensorStorage
from readers.tensors.values import Computed, values

LONGEST_ROW = 1 << 22  # whole rows are held in memory
BAND_BYTES = 1 << 23

Rows: TypeAlias = Callable[[int, int], Array]  # from a first row and a count, to [count, row length]


def rows(tensor: TensorStorage, first: int, count: int) -> Array:
    """Rows run along the last axis, and are numbered through all the others."""
    length = tensor.shape[-1]
    return values(tensor, first * length, count * length).reshape(count, length)


def by_rows(shape: Shape, compute: Rows, dtype: DType = DType.F32, step: Step | None = None) -> TensorStorage:
    """One call of `compute` stays within one matrix. For a type that numpy lacks, it gives the bytes."""
    require(len(shape) > 1 and all(shape) and shape[-1] <= LONGEST_ROW, f"the shape {list(shape)} is no layer's")
    height, length = shape[-2:]

    def elements(start: int, count: int) -> Array:
        first, end = start // length, (start + count - 1) // length + 1
        edges = [first, *range((first // height + 1) * height, end, height), end]
        parts = [compute(top, bottom - top) for top, bottom in itertools.pairwise(edges)]
        whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return whole.reshape(-1)[start % length :][:count]

    return TensorStorage("", dtype, shape, Computed(dtype.numpy_name or "uint8", elements, step=step))


def constant(array: Array) -> TensorStorage:
    flat = array.reshape(-1)
    source = Computed(array.dtype.name, lambda start, count: flat[start : start + count])
    return TensorStorage("", BY_NUMPY_NAME[array.dtype.name], array.shape, source)


def viewed(tensor: TensorStorage, dtype: DType) -> TensorStorage:
    """The same bytes, as another type of the same width."""
    return replace(tensor, dtype=dtype)


def reshaped(tensor: TensorStorage, *shape: int) -> TensorStorage:
    return replace(tensor, shape=shape)


def byte_range(tensor: TensorStorage, start: int, count: int) -> Array:
    """Whatever the tensor's type is."""
    width, block = tensor.dtype.block_nbytes, tensor.dtype.block
    first, end = start // width, -(-(start + count) // width)
    data = tensor.read(first * block, (end - first) * block)
    return np.frombuffer(data, np.uint8)[start % width :][:count]


_band_lock = threading.RLock()  # a band may be read from another transposed tensor


@functools.lru_cache(maxsize=4)
def _band(tensor: TensorStorage, matrix: int, first_column: int, columns: int) -> Array:
    height, length = tensor.shape[-2:]
    offset = matrix * height * length + first_column
    view = View(tensor.source, tensor.dtype, offset, (columns, height), (1, length))
    return np.frombuffer(replace(tensor, shape=(columns, height), source=view).read(), np.uint8).reshape(columns, -1)


def transposed(tensor: TensorStorage) -> TensorStorage:
    """With its last two axes swapped. Any column costs a pass over the matrix, so they are read in wide bands."""
    *leading, height, length = tensor.shape
    width = max(1, BAND_BYTES // tensor.dtype.nbytes(max(height, 1)))
    held_as = f"uint{8 * tensor.dtype.block_nbytes}"

    def columns(first: int, count: int) -> Array:
        matrix, column = divmod(first, length)
        parts = []
        for left in range(column - column % width, column + count, width):
            with _band_lock:
                band = _band(tensor, matrix, left, min(width, length - left))
            parts.append(band[max(0, column - left) : column + count - left])
        return np.concatenate(parts).view(held_as)

    return viewed(by_rows((*leading, length, height), columns, BY_NUMPY_NAME[held_as]), tensor.dtype)
