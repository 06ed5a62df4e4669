"""Lazy tensors made from the rows of others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from readers.tensors.strided import View
from readers.tensors.tensor import Saved, Shape, TensorStorage
from readers.tensors.values import unpacked


@dataclass(frozen=True, slots=True)
class _Runs:
    """Ranges of tensors of one type, end to end, each as (tensor, start, count)."""

    runs: Sequence[tuple[TensorStorage, int, int]]

    def read_into(self, start: int, out: memoryview) -> None:
        for tensor, first, count in self.runs:
            if start < count and out:
                nbytes = min(tensor.dtype.nbytes(count - start), len(out))
                tensor.source.read_into(first + start, out[:nbytes])
                out = out[nbytes:]
            start = max(0, start - count)


def stacked(tensors: Sequence[TensorStorage]) -> TensorStorage:
    """Joined along the first axis."""
    shape = (sum(tensor.shape[0] for tensor in tensors), *tensors[0].shape[1:])
    return replace(tensors[0], shape=shape, source=_Runs([(t, 0, t.count) for t in tensors]), saved=Saved())


def rows_of(tensor: TensorStorage, first: int, count: int) -> TensorStorage:
    """A range along the first axis."""
    row_length = tensor.count // tensor.shape[0]
    if (first * row_length) % tensor.dtype.block or (count * row_length) % tensor.dtype.block:
        tensor = unpacked(tensor)
    source = _Runs([(tensor, first * row_length, count * row_length)])
    return replace(tensor, shape=(count, *tensor.shape[1:]), source=source, saved=Saved())


def halves_swapped(tensor: TensorStorage) -> TensorStorage:
    half = tensor.count // 2
    if half % tensor.dtype.block:
        tensor = unpacked(tensor)
    return replace(tensor, source=_Runs([(tensor, half, tensor.count - half), (tensor, 0, half)]), saved=Saved())


def transposed(matrix: TensorStorage) -> TensorStorage:
    matrix = unpacked(matrix)
    rows, columns = matrix.shape
    source = View(matrix.source, matrix.dtype, 0, (columns, rows), (1, columns))
    return replace(matrix, shape=(columns, rows), source=source, saved=Saved())


def reshaped(tensor: TensorStorage, shape: Shape) -> TensorStorage:
    return replace(unpacked(tensor), shape=shape, saved=Saved())
