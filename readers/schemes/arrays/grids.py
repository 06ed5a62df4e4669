"""Scales that each cover a block of a matrix."""

import math
from dataclasses import dataclass

import numpy as np

from readers.errors import TensorError
from readers.schemes.arrays.lazy import by_rows, reshaped, rows
from readers.schemes.scheme import UndecodableError, require
from readers.tensors.dtypes import Array, DType
from readers.tensors.steps import Factors, Rounding
from readers.tensors.tensor import Shape, TensorStorage
from readers.tensors.values import Computed, values

Block = tuple[int, int]  # rows, columns


def product(codes: Array, scales: Array) -> Array:
    result: Array = np.multiply(codes, scales, dtype=np.float32)
    if not np.isfinite(result).all() and (np.isfinite(codes) & ~np.isfinite(result)).any():
        raise TensorError("its scale is not finite, or far too large; the file is damaged, so get it again")
    return result


def misfit(scale: TensorStorage, shape: Shape) -> UndecodableError:
    return UndecodableError(f"scales of shape {list(scale.shape)} do not fit {list(shape)}")


def covers(grid: Shape, shape: Shape, block: Block) -> bool:
    """Blocks at the edges may be partial."""
    blocks = (-(-size // side) for size, side in zip(shape[-2:], block, strict=True))
    return grid == (*shape[:-2], *blocks)


@dataclass(frozen=True)
class Grid:
    """One entry of `tensor` for each block of the matrices of `shape`."""

    tensor: TensorStorage
    shape: Shape
    block: Block

    def __post_init__(self) -> None:
        if len(self.shape) < 2 or not covers(self.tensor.shape, self.shape, self.block):
            raise misfit(self.tensor, self.shape)

    def entries(self, first: int, count: int) -> Array:
        """For each of these rows of the weight, its row of the grid."""
        matrix, row = divmod(first, self.shape[-2])
        wanted = matrix * self.tensor.shape[-2] + np.arange(row, row + count) // self.block[0]
        top, bottom = int(wanted[0]), int(wanted[-1])
        found: Array = rows(self.tensor, top, bottom + 1 - top).astype(np.float32, copy=False)[wanted - top]
        return found

    @property
    def for_each_row(self) -> TensorStorage:
        is_so = self.block[0] == 1
        return self.tensor if is_so else by_rows((*self.shape[:-1], self.tensor.shape[-1]), self.entries)

    def spread(self, first: int, count: int) -> Array:
        """What broadcasts against these rows."""
        entries = self.entries(first, count)
        return entries if entries.shape[1] == 1 else np.repeat(entries, self.block[1], axis=1)[:, : self.shape[-1]]


def even_block(scale: TensorStorage, shape: Shape) -> Block:
    """The block of a grid that divides the matrices exactly."""
    if len(scale.shape) != len(shape) or len(shape) < 2 or not scale.count or not all(shape):
        raise misfit(scale, shape)
    (height, extra_rows), (width, extra_columns) = map(divmod, shape[-2:], scale.shape[-2:])
    if extra_rows or extra_columns:
        raise misfit(scale, shape)
    return height, width


def is_per_row(scale: TensorStorage, shape: Shape) -> bool:
    return len(shape) > 1 and scale.shape[:1] == shape[:1] == (scale.count,)


def scaled(
    codes: TensorStorage, scale: TensorStorage, zero: TensorStorage | None = None, block: Block | None = None
) -> TensorStorage:
    """(code - zero) * scale. Without a `block`, the scale's shape tells what each one covers."""
    require(scale.dtype.is_real, f"its scales are {scale.dtype}")
    require(zero is None or zero.count == scale.count, "its zero points and scales differ in number")
    shape = codes.shape
    if scale.count == 1 or not codes.count:
        return _scaled_alike(codes, scale, zero)
    if block is None and is_per_row(scale, shape):
        codes, scale = reshaped(codes, shape[0], math.prod(shape[1:])), reshaped(scale, scale.count, 1)
    scales = Grid(scale, codes.shape, block or even_block(scale, codes.shape))
    zeros = zero and Grid(reshaped(zero, *scale.shape), codes.shape, scales.block)

    def compute(first: int, count: int) -> Array:
        levels = rows(codes, first, count)
        return product(levels - zeros.spread(first, count) if zeros else levels, scales.spread(first, count))

    run = min(scales.block[1], codes.shape[-1])
    step = Factors(codes, scales.for_each_row, zeros.for_each_row if zeros else None, run)
    return reshaped(by_rows(codes.shape, compute, step=None if codes.shape[-1] % run else step), *shape)


def _scaled_alike(codes: TensorStorage, scale: TensorStorage, zero: TensorStorage | None) -> TensorStorage:
    def compute(start: int, count: int) -> Array:
        levels = values(codes, start, count)
        return product(levels - values(zero).astype(np.float32) if zero else levels, values(scale))

    return TensorStorage(
        "", DType.F32, codes.shape, Computed("float32", compute, step=Factors(codes, scale, zero, codes.count))
    )


def as_int8(exact: TensorStorage) -> TensorStorage:
    def compute(first: int, count: int) -> Array:
        return np.asarray(np.rint(rows(exact, first, count)).clip(-127, 127))

    return by_rows(exact.shape, compute, step=Rounding(exact))


def reciprocal(divisors: TensorStorage) -> TensorStorage:
    require(divisors.dtype.is_real, f"its scales are {divisors.dtype}")
    source = Computed("float32", lambda start, count: 1 / values(divisors, start, count).astype(np.float32))
    return TensorStorage("", DType.F32, divisors.shape, source)


def times_columns(weight: TensorStorage, factors: TensorStorage | None) -> TensorStorage:
    """Folds in what a layer multiplies its input by."""
    if factors is None:
        return weight
    if factors.count != weight.shape[-1] or not factors.dtype.is_real:
        raise misfit(factors, weight.shape)
    return by_rows(weight.shape, lambda first, count: product(rows(weight, first, count), values(factors)))
