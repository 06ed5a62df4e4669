"""The search for IQ4's scales.

Finding the nearest of uneven levels is slow. But a value's share of its group's peak settles its level in every
trial, so one row of a table gives all sixteen trials at once. While the sums are taken, a lane is thus a trial.
"""

import bisect
from typing import NamedTuple

from writers.kernels.iq4.levels import EDGES, LEVELS
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Pointer,
    constant_rows,
    float_rows,
    floats,
    fma,
    inline,
    int_rows,
    load,
    maximum,
    minimum,
    rint,
    store,
    transpose,
    truncate,
    where,
)
from writers.kernels.search import TINY, Tile, range_of, reciprocal, signed_peak
from writers.kernels.tuning import IQ4_REACHES

# Shares are rounded to this many steps each side of zero. Finer ones gain nothing, and outgrow the nearest cache.
FINENESS = 128

_levels_at = constant_rows(
    [
        LEVELS[bisect.bisect_left(EDGES, reach * step / FINENESS)]
        for step in range(-FINENESS, FINENESS + 1)
        for reach in IQ4_REACHES
    ]
)


class Trials(NamedTuple):
    """The weighted sums of x * q and of q * q: a row for each trial, and a lane for each group."""

    xq: Pointer
    qq: Pointer


@inline
def run_trials(tile: Tile, trials: Trials) -> None:
    low, high = range_of(tile.x, tile.length)
    unit, places = reciprocal(signed_peak(low, high)) * FINENESS, int_rows(32)
    for i in range(tile.length):
        row = fma(load(tile.x, i * WIDTH), unit, FINENESS + 0.5)
        row = minimum(maximum(row, 0.0), 2.0 * FINENESS)  # keeps NaN inside the table too
        store(places, i * WIDTH, truncate(row) * WIDTH)

    by_group = Trials(float_rows(WIDTH), float_rows(WIDTH))
    for group in range(WIDTH):
        xq = qq = other_xq = other_qq = floats(0.0)  # two of each sum hide each other's latency
        for i in range(tile.length):
            at = i * WIDTH + group
            q = _levels_at(places[at])
            wq = q * tile.w[at] if tile.weighted else q
            xq, other_xq = other_xq, fma(wq, tile.x[at], xq)
            qq, other_qq = other_qq, fma(wq, q, qq)
        store(by_group.xq, group * WIDTH, xq + other_xq)
        store(by_group.qq, group * WIDTH, qq + other_qq)
    transpose(by_group.xq, WIDTH, trials.xq)
    transpose(by_group.qq, WIDTH, trials.qq)


@inline
def best_scale(trials: Trials) -> Floats:
    best, best_gain = floats(0.0), floats(0.0)
    for trial in range(WIDTH):
        xq, qq = load(trials.xq, trial * WIDTH), load(trials.qq, trial * WIDTH)
        scale = xq / maximum(qq, TINY)
        gain = scale * xq  # what this fit takes off the squared error
        best, best_gain = where(gain > best_gain, scale, best), maximum(gain, best_gain)
    return best


@inline
def best_multiple(trials: Trials, unit: Floats, lowest: float) -> Floats:
    """Likewise, where a scale must be a whole multiple of `unit`."""
    best, best_gain, inverse = floats(0.0), floats(0.0), reciprocal(unit)
    for trial in range(WIDTH):
        xq, qq = load(trials.xq, trial * WIDTH), load(trials.qq, trial * WIDTH)
        multiple = minimum(maximum(rint(xq / maximum(qq, TINY) * inverse), lowest), -1.0 - lowest)
        scale = multiple * unit
        gain = scale * fma(-scale, qq, xq + xq)
        best, best_gain = where(gain > best_gain, multiple, best), maximum(gain, best_gain)
    return best
