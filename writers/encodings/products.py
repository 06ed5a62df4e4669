"""Products of float32 matrices whose bytes depend on neither the CPU nor the threads."""

import numpy as np

from readers.tensors.dtypes import Array
from writers.kernels import cache
from writers.kernels.arguments import Product

KERNEL_PRODUCTS = 1 << 28  # a job with fewer multiplications is done in numpy before a kernel could be compiled

_RECIPE = cache.Recipe("product.multiplier", "matrix product")
_STRIP, _ROWS = 32, 4  # what the kernel takes at a time


class RightFactor:
    """A matrix [depth, columns], laid out once for many products. `compiled` allows the kernel."""

    def __init__(self, matrix: Array, compiled: bool) -> None:
        self._depth, self._columns = matrix.shape
        self._compiled = compiled
        if self._columns % _STRIP:
            matrix = np.pad(matrix, ((0, 0), (0, -self._columns % _STRIP)))
        strips = matrix.reshape(self._depth, -1, _STRIP).swapaxes(0, 1)
        self._matrix = np.ascontiguousarray(strips if compiled else matrix, np.float32)

    def multiplied_by(self, left: Array) -> Array:
        """`left @ self`"""
        product = self._by_kernel(left) if self._compiled else self._by_numpy(left)
        return product[:, : self._columns]

    def add_product(self, left: Array, skip: int, out: Array) -> None:
        """Adds `left @ self`, flattened and from value `skip` of its first row on, to as many values as `out` has."""
        if self._compiled and not any(size % _STRIP for size in (self._columns, skip, len(out))):
            self._add_by_kernel(left, skip, out)
        else:
            out += self.multiplied_by(left).reshape(-1)[skip : skip + len(out)]

    def _by_numpy(self, left: Array) -> Array:
        out = np.zeros((len(left), self._matrix.shape[1]), np.float32)
        for column, row in zip(left.T.astype(np.float32), self._matrix, strict=True):
            out += column[:, None] * row
        return out

    def _by_kernel(self, left: Array) -> Array:
        out = np.zeros((len(left), len(self._matrix) * _STRIP), np.float32)
        self._add_by_kernel(left, 0, out)
        return out

    def _add_by_kernel(self, left: Array, skip: int, out: Array) -> None:
        rows = np.pad(left, ((0, -len(left) % _ROWS), (0, 0))) if len(left) % _ROWS else left
        rows = np.ascontiguousarray(rows, np.float32)
        if out.size:  # the kernel divides by the length of a row
            cache.run(_RECIPE, Product(rows, self._matrix, self._depth, len(self._matrix), out, skip, out.size))


def product(left: Array, right: Array) -> Array:
    return RightFactor(right, compiled=True).multiplied_by(left)
