"""ConvRot: each run of a row times a regular Hadamard matrix, which is symmetric and its own inverse."""

import numpy as np

from readers.schemes.arrays.lazy import by_rows, rows
from readers.schemes.scheme import require
from readers.tensors.dtypes import Array
from readers.tensors.steps import Rotation
from readers.tensors.tensor import TensorStorage

USUAL_RUN = 256
_RUNS = tuple(4**power for power in range(1, 9))


def rotate(matrix: Array, run: int) -> Array:
    """By butterflies. A matrix product would round differently from one CPU to the next."""
    columns = np.ascontiguousarray(matrix.reshape(-1, run).T)  # so that every step works on long runs of memory
    stride = 1
    while stride < run:
        x = columns.reshape(run // (4 * stride), 4, -1)
        half_sum = ((x[:, 0] + x[:, 1]) + (x[:, 2] + x[:, 3])) * np.float32(0.5)
        columns = half_sum[:, None] - x[:, ::-1]
        stride *= 4
    return columns.reshape(run, -1).T.reshape(matrix.shape)


def rotated(weight: TensorStorage, run: int) -> TensorStorage:
    fits = run in _RUNS and len(weight.shape) > 1 and weight.shape[-1] % run == 0
    require(fits, f"a rotation of {run} values does not fit {list(weight.shape)}")
    return by_rows(
        weight.shape, lambda first, count: rotate(rows(weight, first, count), run), step=Rotation(weight, run)
    )
