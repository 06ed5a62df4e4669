"""The order in which NVIDIA's tensor cores want a grid of one-byte scales.

The grid is padded with zeros to tiles of 128 rows by 4 columns, which follow each other row-major. Within
a tile, entry (r, c) is at (r % 32) * 16 + (r // 32) * 4 + c. So each band of 128 rows is contiguous.
"""

import numpy as np

from readers.schemes.arrays.lazy import Rows, by_rows, reshaped, rows, viewed
from readers.schemes.scheme import require
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import Shape, TensorStorage

BAND, TILE_COLUMNS = 128, 4
# Of the axes (band, r // 32, r % 32, tile); it is its own inverse. A tile's four columns move together, as one word.
_EXCHANGE = (0, 3, 2, 1)


def padded_shape(grid: Shape) -> Shape:
    *leading, height, width = grid
    return (*leading, height + -height % BAND, width + -width % TILE_COLUMNS)


def _exchanged(words: Array) -> Array:
    return np.ascontiguousarray(words.transpose(_EXCHANGE)).view(np.uint8).reshape(len(words) * BAND, -1)


def _through_bands(first: int, count: int, bands: Rows) -> Array:
    top, end = first - first % BAND, first + count
    return bands(top, end + -end % BAND - top)[first - top :][:count]


def swizzled(grid: TensorStorage) -> TensorStorage:
    """For one matrix."""
    height, width = grid.shape
    shape, stored = padded_shape(grid.shape), viewed(grid, DType.U8)

    def bands(first: int, count: int) -> Array:
        padded, present = np.zeros((count, shape[1]), np.uint8), min(count, height - first)
        padded[:present, :width] = rows(stored, first, present)
        return _exchanged(padded.view(np.uint32).reshape(count // BAND, 4, 32, -1))

    return by_rows(shape, lambda first, count: _through_bands(first, count, bands), grid.dtype)


def unswizzled(scales: TensorStorage, grid: Shape, dtype: DType) -> TensorStorage:
    shape = padded_shape(grid)
    is_flat = scales.shape == (*shape[:-2], shape[-2] * shape[-1])
    require(scales.dtype in (dtype, DType.U8), f"its block scales are {scales.dtype}")
    require(
        scales.shape == shape or is_flat, f"its block scales have the shape {list(scales.shape)}, not {list(shape)}"
    )
    stored = reshaped(viewed(scales, DType.U8), *shape)

    def bands(first: int, count: int) -> Array:
        return _exchanged(rows(stored, first, count).view(np.uint32).reshape(count // BAND, -1, 32, 4))[:, : grid[-1]]

    def compute(first: int, count: int) -> Array:
        matrix, row = divmod(first, grid[-2])
        return _through_bands(matrix * shape[-2] + row, count, bands)

    return by_rows(grid, compute, dtype)
