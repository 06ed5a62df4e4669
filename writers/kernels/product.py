"""A matrix product with a short inner axis, in one order of operations, which a system's BLAS does not promise.

Each sum runs from first to last, and each step is rounded.
"""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.arguments import Product
from writers.kernels.lanes import WIDTH, Floats, Pointer, advance, floats, inline, load, store

STRIP = 2 * WIDTH


@inline
def _step(sums: tuple[Floats, Floats], factor: float, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    # Not fused: numpy then gives the same bytes, and so does a CPU without FMA, at full speed.
    return sums[0] + low * factor, sums[1] + high * factor


@inline
def _add(out: Pointer, count: int, at: int, sums: tuple[Floats, Floats]) -> None:
    if 0 <= at < count:
        store(out, at, load(out, at) + sums[0])
        store(out, at + WIDTH, load(out, at + WIDTH) + sums[1])


def multiplier(dtype: DType, weighted: bool) -> Callable[[Product], bool]:
    def kernel(product: Product) -> bool:
        left, right, depth, strips, out, skipped, count = product
        pitch = strips * STRIP
        rows = (skipped + count + pitch - 1) // pitch
        for number in range(strips):
            strip = advance(right, number * depth * STRIP)
            for row in range(0, rows, 4):
                factors = advance(left, row * depth)
                first = second = third = fourth = (floats(0.0), floats(0.0))
                for j in range(depth):
                    low, high = load(strip, j * STRIP), load(strip, j * STRIP + WIDTH)
                    first = _step(first, factors[j], low, high)
                    second = _step(second, factors[depth + j], low, high)
                    third = _step(third, factors[2 * depth + j], low, high)
                    fourth = _step(fourth, factors[3 * depth + j], low, high)
                at = row * pitch + number * STRIP - skipped
                _add(out, count, at, first)
                _add(out, count, at + pitch, second)
                _add(out, count, at + 2 * pitch, third)
                _add(out, count, at + 3 * pitch, fourth)
        return True

    return kernel
