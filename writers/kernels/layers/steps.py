"""What several of these kernels do."""

from readers.tensors.dtypes import DType
from writers.kernels.floats import rounding, widening
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Ints,
    Pointer,
    advance,
    bits_of,
    inline,
    ints,
    lane,
    largest,
    load,
    maximum,
    minimum,
    store,
    swap_1,
    swap_2,
    swap_3,
    swap_4,
    swap_8,
    swap_12,
)

RUN = WIDTH * WIDTH
LARGEST_E4M3, LARGEST_E4M3_CODE = 448.0, 0x7E

to_e4m3, from_e4m3 = rounding(DType.F8_E4M3), widening(DType.F8_E4M3)


@inline
def size_bits(x: Floats) -> Ints:
    """These compare as the sizes do, and NaN is the largest."""
    return bits_of(x) & 0x7FFFFFFF


@inline
def peak_bits(source: Pointer, count: int) -> int:
    peak = ints(0)
    for at in range(0, count, WIDTH):
        peak = maximum(peak, size_bits(load(source, at)))
    return largest(peak)  # type: ignore[no-any-return]


@inline
def clamp(x: Floats, low: float, high: float) -> Floats:
    return minimum(maximum(x, low), high)


@inline
def total(x: Floats) -> float:
    """In a fixed order, so that it rounds alike everywhere."""
    found = lane(x, 0)
    for index in range(1, WIDTH):
        found += lane(x, index)
    return found  # type: ignore[no-any-return]


@inline
def pack_nibbles(codes: Pointer, out: Pointer, count: int, first_shift: int) -> None:
    for at in range(count // 2):
        out[at] = ((codes[2 * at] & 15) << first_shift) | ((codes[2 * at + 1] & 15) << (4 - first_shift))


@inline
def _mix_lanes(x: Floats) -> Floats:
    """The two butterflies of `_mix_rows`, between the lanes of one row."""
    pairs = x + swap_1(x)
    x = (pairs + swap_2(pairs)) * 0.5 - swap_3(x)
    pairs = x + swap_4(x)
    return (pairs + swap_8(pairs)) * 0.5 - swap_12(x)


@inline
def _butterfly(rows: Pointer, first: int, stride: int) -> None:
    at, step = first * WIDTH, stride * WIDTH
    a, b, c, d = load(rows, at), load(rows, at + step), load(rows, at + 2 * step), load(rows, at + 3 * step)
    half_sum = ((a + b) + (c + d)) * 0.5
    store(rows, at, half_sum - d)
    store(rows, at + step, half_sum - c)
    store(rows, at + 2 * step, half_sum - b)
    store(rows, at + 3 * step, half_sum - a)


@inline
def _mix_rows(rows: Pointer) -> None:
    for first in range(4):
        _butterfly(rows, 4 * first, 1)
    for first in range(4):
        _butterfly(rows, first, 4)


@inline
def rotate(source: Pointer, count: int) -> None:
    """ConvRot, in place. Seen as 16 by 16, a run is mixed along its rows and then down its columns."""
    for first in range(0, count, RUN):
        run = advance(source, first)
        for at in range(0, RUN, WIDTH):
            store(run, at, _mix_lanes(load(run, at)))
        _mix_rows(run)
