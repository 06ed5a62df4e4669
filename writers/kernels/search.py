"""The search that every quantizer shares.

A tile is sixteen groups of 16 or 32 values that each get one scale. Each group lies in one lane, so a
sum over a group is a sum of rows, and all sixteen searches advance together. A search tries a few
ways to lay the levels over the group's range, refits each by least squares, and keeps the best.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from writers.kernels.floats import from_half, to_half
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Ints,
    Pointer,
    advance,
    bits_of,
    float_rows,
    floats,
    fma,
    group_maximum,
    inline,
    ints,
    lane,
    largest,
    load,
    mask_bits,
    maximum,
    minimum,
    rint,
    store,
    transpose,
    truncate,
    where,
)

Nearest = Callable[[Floats], Floats]  # from a value in units of the scale to the nearest level
Extent = tuple[Floats, Floats]  # the lowest and the highest value of each group
Line = tuple[Floats, Floats, Floats]  # scale, base, mean level
Moments = tuple[Floats, Floats, Floats]  # the sum of a group's weights, its reciprocal, and the mean value
Margins = tuple[tuple[float, float], ...]
_Trial = tuple[Floats, Floats, Floats, Floats, Floats]  # q = x * inverse + shift, and the sums of q, x * q and q * q

TINY = 1e-30
HALF_STEP = 2.0**-24
HALF_LARGEST = 0x477FE000  # 65504 as float32 bits
INPUT_LARGEST = 0x53800000  # 2**40: past every type's range, and its square is still finite
HALF_LIMIT = 65504.0
WEIGHT_FLOOR = 1e-4  # below this share of a group's largest weight, the fit's sums would cancel


class Tile(NamedTuple):
    x: Pointer
    w: Pointer
    length: int
    weighted: bool


@functools.cache  # kernels that share a function share what was compiled for it
def uniform(lowest: float, highest: float) -> Nearest:
    floor = lowest - 0.25  # rounds to the same. LLVM makes two instructions of a maximum with zero
    return inline(lambda t: rint(minimum(maximum(t, floor), highest)))


def nearest_within(margins: Margins, top: float) -> Nearest:
    """For `fit_line`. What overhangs the levels by less than half a step rounds to one of them with no clamp."""
    return rint if max(map(max, margins)) < 0.45 else uniform(0.0, top)


@inline
def fill(tile: Tile, source: Pointer, importance: Pointer) -> bool:
    """Lay sixteen groups side by side. False if a value is not finite, or absurdly large."""
    for at in range(0, tile.length, WIDTH):
        transpose(advance(source, at), tile.length, advance(tile.x, at * WIDTH))
    peak = ints(0)
    for i in range(tile.length):
        peak = maximum(peak, bits_of(abs(load(tile.x, i * WIDTH))))
    if tile.weighted:
        for at in range(0, tile.length, WIDTH):
            transpose(advance(importance, at), tile.length, advance(tile.w, at * WIDTH))
        unit = 1.0 / maximum(range_of(tile.w, tile.length)[1], TINY)
        for i in range(tile.length):
            store(tile.w, i * WIDTH, maximum(load(tile.w, i * WIDTH) * unit, WEIGHT_FLOOR))
    return largest(peak) < INPUT_LARGEST  # type: ignore[no-any-return]


@inline
def range_of(rows: Pointer, length: int) -> Extent:
    low = high = load(rows, 0)
    for i in range(1, length):
        row = load(rows, i * WIDTH)
        low, high = minimum(low, row), maximum(high, row)
    return low, high


@inline
def weigh(tile: Tile, i: int, row: Floats) -> Floats:
    return load(tile.w, i * WIDTH) * row if tile.weighted else row


@inline
def reciprocal(x: Floats) -> Floats:
    return where(abs(x) > TINY, 1.0 / x, 0.0)


@inline
def signed_peak(low: Floats, high: Floats) -> Floats:
    return where(high > -low, high, low)


@inline
def fit_scale(tile: Tile, nearest: Nearest, extent: Extent, reaches: tuple[float, ...]) -> Floats:
    """For x = scale * level. Each of `reaches` is where the value of largest size is put, in levels."""
    low, high = extent
    unit = reciprocal(signed_peak(low, high))
    best, best_gain = floats(0.0), floats(0.0)
    for reach in reaches:
        inverse, xq, qq = unit * reach, floats(0.0), floats(0.0)
        for i in range(tile.length):
            x = load(tile.x, i * WIDTH)
            q = nearest(x * inverse)
            wq = weigh(tile, i, q)
            xq, qq = fma(wq, x, xq), fma(wq, q, qq)
        scale = xq / maximum(qq, TINY)
        gain = scale * xq  # what this fit takes off the squared error
        best, best_gain = where(gain > best_gain, scale, best), maximum(gain, best_gain)
    return best


@inline
def _start(margins: Margins, number: int, top: float, unit: Floats, mean_over_low: Floats) -> _Trial:
    """Past the end it is the last again, which cannot beat itself."""
    under, over = margins[number if number < len(margins) else len(margins) - 1]
    inverse = unit * (top + under + over)
    return inverse, mean_over_low * inverse - under, floats(0.0), floats(0.0), floats(0.0)


@inline
def _add(trial: _Trial, tile: Tile, nearest: Nearest, i: int, x: Floats) -> _Trial:
    inverse, shift, sq, xq, qq = trial
    q = nearest(fma(x, inverse, shift))
    wq = weigh(tile, i, q)
    return inverse, shift, sq + wq, fma(wq, x, xq), fma(wq, q, qq)


@inline
def centre(tile: Tile, centred: Pointer) -> Moments:
    total, mean = floats(0.0), floats(0.0)
    for i in range(tile.length):
        total += weigh(tile, i, floats(1.0))
        mean += weigh(tile, i, load(tile.x, i * WIDTH))
    share = 1.0 / total
    mean *= share
    for i in range(tile.length):
        store(centred, i * WIDTH, load(tile.x, i * WIDTH) - mean)
    return total, share, mean


@inline
def three_trials(
    tile: Tile, nearest: Nearest, centred: Pointer, margins: Margins, first: int, top: float, unit: Floats, lift: Floats
) -> tuple[_Trial, _Trial, _Trial]:
    """Together, since each one's sums must wait for their own last step. `lift` is the mean over the lowest value."""
    a = _start(margins, first, top, unit, lift)
    b = _start(margins, first + 1, top, unit, lift)
    c = _start(margins, first + 2, top, unit, lift)
    for i in range(tile.length):
        x = load(centred, i * WIDTH)
        a, b, c = _add(a, tile, nearest, i, x), _add(b, tile, nearest, i, x), _add(c, tile, nearest, i, x)
    return a, b, c


@inline
def refitted(trial: _Trial, moments: Moments, reach_zero: bool) -> tuple[Floats, Floats, Floats, Floats]:
    """What its best line takes off the squared error, and that line."""
    (_, _, sq, xq, qq), (total, share, mean) = trial, moments
    level = sq * share
    spread = qq - sq * level
    scale = where(spread > qq * 1e-6, xq / spread, 0.0)
    gain, base = scale * xq, mean - scale * level
    if reach_zero and mask_bits(base > 0.0):  # where the line starts above zero, take the best through zero
        moment = fma(mean, sq, xq)
        through = moment / maximum(qq, TINY)
        above = base > 0.0
        gain = where(above, through * moment - mean * mean * total, gain)
        scale, base = where(above, through, scale), minimum(base, 0.0)
    return gain, scale, base, level


@inline
def fit_line(
    tile: Tile, nearest: Nearest, extent: Extent, top: float, margins: Margins, reach_zero: bool, edge: float
) -> Line:
    """For x = scale * level + base, with levels 0 to `top`; also gives the mean level.

    Each of `margins` is how far the group's range overhangs the lowest and the highest level.
    `reach_zero` keeps the base at or below zero, where `extent` must begin too.
    A later candidate must gain `edge` times as much as an earlier one.
    """
    (low, high), centred = extent, float_rows(32)
    moments = centre(tile, centred)
    unit, lift = reciprocal(high - low), moments[2] - low
    best, best_base, best_level, best_gain = (high - low) / top, low, lift * unit * top, floats(0.0)
    for first in range(0, len(margins), 3):
        for trial in three_trials(tile, nearest, centred, margins, first, top, unit, lift):
            gain, scale, base, level = refitted(trial, moments, reach_zero)
            better = gain > best_gain * edge
            best, best_base = where(better, scale, best), where(better, base, best_base)
            best_level, best_gain = where(better, level, best_level), maximum(gain, best_gain)
    return best, best_base, best_level


@inline
def error_of(tile: Tile, nearest: Nearest, scale: Floats, base: Floats) -> Floats:
    """The squared error that a decoder would see."""
    inverse, even, odd = reciprocal(scale), floats(0.0), floats(0.0)
    for i in range(tile.length):
        x = load(tile.x, i * WIDTH) - base
        miss = fma(nearest(x * inverse), -scale, x)
        even, odd = odd, fma(weigh(tile, i, miss), miss, even)  # two sums hide each other's latency
    return even + odd


@inline
def as_half(x: Floats) -> tuple[Floats, Ints, bool]:
    """The nearest float16, as value and bits, and whether every lane is in range."""
    code = to_half(x)
    return from_half(code), code, largest(bits_of(abs(x))) <= HALF_LARGEST


@inline
def as_unit(x: Floats) -> tuple[Floats, Ints, bool]:
    """Likewise for a block's unit of scale. Tiny ones round away from zero, or every scale would be cut short."""
    nudge = where(abs(x) < 64 * HALF_STEP, where(abs(x) > TINY, floats(0.501 * HALF_STEP), 0.0), 0.0)
    return as_half(where(x < 0.0, x - nudge, x + nudge))


@inline
def scale_unit(scale: Floats, groups: int, lowest: float) -> tuple[Floats, Ints, bool]:
    """The float16 of which a block's signed scales are multiples: the largest takes the multiple `lowest`."""
    return as_unit(signed_peak(-group_maximum(-scale, groups), group_maximum(scale, groups)) / lowest)


@inline
def fit_multiple(
    tile: Tile, nearest: Nearest, scale: Floats, unit: Floats, lowest: float, steps: tuple[float, ...]
) -> Floats:
    """The best whole multiple of `unit` among those `steps` from the nearest to `scale`, away from zero."""
    ideal = scale * reciprocal(unit)
    outward = where(ideal < 0.0, floats(-1.0), 1.0)
    best, least = floats(0.0), floats(3e38)
    for step in steps:
        multiple = minimum(maximum(fma(outward, step, rint(ideal)), lowest), -1.0 - lowest)
        error = error_of(tile, nearest, multiple * unit, floats(0.0))
        best, least = where(error < least, multiple, best), minimum(error, least)
    return best


@inline
def write_codes(codes: Pointer, source: Pointer, length: int, code_of: Nearest, scale: Floats, base: Floats) -> None:
    """Each value's code, back in the order of the source."""
    inverse = reciprocal(scale)
    for group in range(WIDTH):
        for at in range(group * length, (group + 1) * length, WIDTH):
            store(codes, at, truncate(code_of((load(source, at) - lane(base, group)) * lane(inverse, group))))
