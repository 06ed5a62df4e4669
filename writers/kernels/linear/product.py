"""Adds a matrix product with a short inner axis to `out`. Each sum runs from first to last, each step rounded.

`right` is in strips of 32 columns, [strips, depth, 32], so that one strip stays in the nearest cache while four
rows at a time pass it. `left` is three floats and then [rows, depth], padded to a multiple of four rows.
The floats are the depth, the number of strips, and how many strips of the first row lie before `out`.
`count` is the length of `out`, a multiple of 32.
"""

from readers.tensors.dtypes import DType
from writers.kernels.casts import Kernel
from writers.kernels.lanes import WIDTH, Floats, Pointer, advance, floats, inline, load, store, to_int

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


def multiplier(dtype: DType, weighted: bool) -> Kernel:
    def kernel(right: Pointer, out: Pointer, left: Pointer, count: int) -> bool:
        depth, strips = to_int(left[0]), to_int(left[1])
        pitch, skipped = strips * STRIP, to_int(left[2]) * STRIP
        rows = (skipped + count + pitch - 1) // pitch
        for number in range(strips):
            strip = advance(right, number * depth * STRIP)
            for row in range(0, rows, 4):
                factors = advance(left, 3 + row * depth)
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
