"""Finding the matrix whose columns a view runs down. Views of one matrix find the same one."""

import math
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from readers.blobs.blob import Blob
from readers.tensors.boxes import place, read_cost, span
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import Shape
from readers.tensors.turned import Matrix, cost_in_place

_matrices: weakref.WeakValueDictionary[Hashable, Matrix] = weakref.WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Columns:
    """A view's place in a matrix, and how many bytes less it reads once that is turned."""

    matrix: Matrix
    row: int
    column: int
    row_steps: Shape
    column_steps: Shape
    saving: float

    def gather(self, corner: Sequence[int], out: Array) -> None:
        row, column = self.row + place(corner, self.row_steps), self.column + place(corner, self.column_steps)
        self.matrix.gather(row, column, self.row_steps, self.column_steps, out)


def _steps(strides: Shape, pitch: int) -> tuple[Shape, Shape]:
    """Through the rows and through the columns, for each axis."""
    row_steps = tuple(0 if stride % pitch else stride // pitch for stride in strides)
    return row_steps, tuple(stride if stride % pitch else 0 for stride in strides)


def _turned_cost(shape: Shape, strides: Shape, box: Shape, itemsize: int, pitch: int) -> float:
    row_steps, column_steps = _steps(strides, pitch)
    if span(shape, column_steps) > pitch:
        return math.inf
    height = span(shape, row_steps)
    turned = tuple(down + across * height for down, across in zip(row_steps, column_steps, strict=True))
    return read_cost(box, turned, itemsize)


def columns_of(blob: Blob, dtype: DType, offset: int, shape: Shape, strides: Shape, box: Shape) -> Columns | None:
    """For a view that is read a `box` at a time. None if turning would not help it."""
    itemsize = dtype.block_nbytes
    # Any of its strides may be the distance between the matrix's rows.
    costs = [(_turned_cost(shape, strides, box, itemsize, pitch), pitch) for pitch in strides if pitch > 1]
    cost, pitch = min(costs, default=(math.inf, 0))
    unturned_cost = cost_in_place(blob, box, strides, itemsize)
    if unturned_cost < 2 * cost:
        return None
    row_steps, column_steps = _steps(strides, pitch)
    height, width = span(shape, row_steps), span(shape, column_steps)
    origin = offset % pitch if offset % pitch + width > pitch else 0  # so that no row of the view is cut in two
    row, column = divmod(offset - origin, pitch)
    rows, columns, columns_at_once = range(row, row + height), range(column, column + width), span(box, column_steps)
    # One storage may hold many matrices. Views share one if their heights are alike and their first rows are near.
    magnitude = height.bit_length()
    key = (blob, dtype, origin, pitch, magnitude, row >> magnitude)
    matrix = _matrices.get(key)
    if not (matrix and matrix.include(rows, columns, columns_at_once)):
        matrix = _matrices[key] = Matrix(blob, dtype, origin, pitch)
        matrix.include(rows, columns, columns_at_once)
    saving = (unturned_cost - cost) * math.prod(shape) * itemsize
    return Columns(matrix, row, column, row_steps, column_steps, saving)
