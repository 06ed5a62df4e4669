"""Telling a block on a grid from an ordinary one, and weighing two encodings of a block."""

from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Pointer,
    bits_of,
    float_rows,
    floats,
    group_maximum,
    group_sum,
    inline,
    largest,
    load,
    maximum,
    minimum,
    where,
)
from writers.kernels.search import HALF_LIMIT, TINY, Tile, as_half, reciprocal

# On a grid that a type can hold, two values are equal but for noise, or at least a step apart. None is this near.
HOLE_MIDDLE, HOLE_RADIUS = 0.48, 0.24  # in steps
ROWS_AT_ONCE = 4
LAGS = 4
RUN = 16  # values are compared within runs of this many, since an earlier quantizer may have scaled each apart


@inline
def any_lane(flags: Floats) -> bool:
    return largest(bits_of(flags)) > 0  # type: ignore[no-any-return]


@inline
def on_grid(tile: Tile, step: Floats, groups: int) -> Floats:
    """1 in the lanes of such blocks, else 0. `step` is about the finest that each group could be given.

    One pair of values rules a block out, so an ordinary tile costs only a few rows.
    """
    per_step = reciprocal(step)
    found = where(group_maximum(per_step, groups) > 0.0, floats(1.0), 0.0)
    nearest_miss = floats(1.0)
    for lag in range(1, LAGS + 1):
        for first in range(0, tile.length, ROWS_AT_ONCE):
            for i in range(ROWS_AT_ONCE):
                other = (first & ~(RUN - 1)) + ((first + i + lag) & (RUN - 1))
                apart = abs(load(tile.x, (first + i) * WIDTH) - load(tile.x, other * WIDTH)) * per_step
                nearest_miss = minimum(nearest_miss, abs(apart - HOLE_MIDDLE))
            found = where(group_maximum(-nearest_miss, groups) > -HOLE_RADIUS, 0.0, found)
            if not any_lane(found):
                return found
    return found


@inline
def group_weights(tile: Tile, importance: Pointer, groups: int) -> Floats:
    """What each group's error counts for in its block. A tile's own weights are relative to their group."""
    if not tile.weighted:
        return floats(1.0)
    peaks = float_rows(1)
    for group in range(WIDTH):
        peaks[group] = TINY
        for at in range(group * tile.length, (group + 1) * tile.length):
            peaks[group] = importance[at] if importance[at] > peaks[group] else peaks[group]
    return load(peaks, 0) / group_maximum(load(peaks, 0), groups)


@inline
def block_error(error: Floats, weights: Floats, groups: int) -> Floats:
    return group_sum(error * weights, groups)


@inline
def refitted_unit(multiple: Floats, ideal: Floats, weights: Floats, groups: int) -> Floats:
    """The float16 whose multiples come nearest to the groups' ideal values, by least squares."""
    weighted = multiple * weights
    unit = group_sum(weighted * ideal, groups) * reciprocal(group_sum(weighted * multiple, groups))
    return as_half(minimum(maximum(unit, -HALF_LIMIT), HALF_LIMIT))[0]
