"""Products of float32 matrices whose bytes depend on neither the CPU nor the threads."""

import numpy as np

from readers.tensors.dtypes import Array, DType
from writers.kernels import cache

KERNEL_PRODUCTS = 1 << 28  # a job with fewer multiplications is done in numpy before a kernel could be compiled

_RECIPE = cache.Recipe("linear.product.multiplier", DType.F32, DType.F32, weighted=False)
_STRIP, _ROWS = 32, 4  # what the kernel takes at a time


def _rounded_up(count: int, step: int) -> int:
    return count + -count % step


class RightFactor:
    """A matrix [depth, columns], laid out once for many products. `compiled` allows the kernel."""

    def __init__(self, matrix: Array, compiled: bool) -> None:
        self._depth, self._columns = matrix.shape
        self._compiled = compiled
        padded = np.zeros((self._depth, _rounded_up(self._columns, _STRIP)), np.float32)
        padded[:, : self._columns] = matrix
        self._matrix = (
            np.ascontiguousarray(padded.reshape(self._depth, -1, _STRIP).swapaxes(0, 1)) if compiled else padded
        )

    def multiplied_by(self, left: Array) -> Array:
        """`left @ self`"""
        product = self._by_kernel(left) if self._compiled else self._by_numpy(left)
        return product[: len(left), : self._columns]

    def _by_numpy(self, left: Array) -> Array:
        out = np.zeros((len(left), self._matrix.shape[1]), np.float32)
        for column, row in zip(left.T.astype(np.float32), self._matrix, strict=True):
            out += column[:, None] * row
        return out

    def _by_kernel(self, left: Array) -> Array:
        rows, strips = _rounded_up(len(left), _ROWS), len(self._matrix)
        operand = np.zeros(2 + rows * self._depth, np.float32)
        operand[:2] = self._depth, strips
        operand[2 : 2 + left.size] = left.reshape(-1)
        out = np.empty((rows, strips * _STRIP), np.float32)
        cache.kernel(_RECIPE)(self._matrix.ctypes.data, out.ctypes.data, operand.ctypes.data, rows)
        return out
