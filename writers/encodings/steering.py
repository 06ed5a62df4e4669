"""Choosing the levels of some rows again, under the scales that they have, as a guide says."""

from typing import NamedTuple

import numpy as np

from readers.blobs.scratch import Scratch
from readers.tensors.dtypes import Array, DType
from writers.encodings.directions import Directions
from writers.kernels import cache
from writers.kernels.arguments import SIDE, Sweep
from writers.kernels.layouts import IQ4, Levels


class Grid(NamedTuple):
    """A value is `scale * level + base`. Each broadcasts against [rows, row length / 16]."""

    scales: Array | float
    bases: Array | float = 0.0


def _padded(matrix: Array, height: int, length: int) -> Array:
    if matrix.shape == (height, length):
        return matrix
    return np.pad(matrix, ((0, height - len(matrix)), (0, length - matrix.shape[1])))


def sweep_for(levels: Levels) -> cache.Recipe:
    if not levels.table:
        return cache.Recipe("sweep.regular", "guided rounding")
    return cache.Recipe("sweep.tabled", "guided rounding", DType.IQ4_NL if levels is IQ4 else DType.I8)


def _by_lane(grid: Grid, rows: int, height: int, groups: int) -> Array:
    """As `Sweep` has it."""
    by_row = np.zeros((2, height, groups), np.float32)
    by_row[0, :rows], by_row[1, :rows] = grid
    return np.ascontiguousarray(by_row.reshape(2, -1, SIDE, groups).transpose(1, 3, 0, 2))


def steered(
    values: Array, grid: Grid, levels: Levels, directions: Directions | None, seed: int, first_row: int
) -> Array:
    """A byte with the code of each of the `values`, which are float32 [rows, row length]."""
    rows, columns = values.shape
    height, length = rows + -rows % SIDE, columns + -columns % SIDE
    order, steps = np.arange(length), np.zeros((length, 1), np.float32)
    if directions:
        order[:columns], steps = directions.order, _padded(directions.steps, length, directions.steps.shape[1])
    codes, rank = np.empty((height, length), np.uint8), steps.shape[1] // 2
    with Scratch(DType.F32.nbytes(SIDE * (length + rank))) as room:
        sweep = Sweep(
            _padded(values, height, length),
            height,
            length,
            _by_lane(grid, rows, height, length // SIDE),
            order,
            steps,
            rank,
            seed,
            first_row,
            room,
            codes,
            float(levels.lowest),
            float(levels.highest),
            levels.zero_code,
            levels.mantissa_bits,
            levels.smallest_step,
            levels.sign_bit,
        )
        cache.run(sweep_for(levels), sweep)
    return codes[:rows, :columns]
