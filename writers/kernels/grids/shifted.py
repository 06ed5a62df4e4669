"""The second search of Q2_K, Q4_K and Q5_K."""

from readers.tensors.dtypes import DType
from writers.kernels import shifted_blocks
from writers.kernels.grids.detect import any_lane, block_error, group_weights, refitted_unit
from writers.kernels.grids.fours import four_errors
from writers.kernels.lanes import (
    MANY_ROWS,
    WIDTH,
    Floats,
    Pointer,
    advance,
    float_rows,
    floats,
    group_maximum,
    inline,
    load,
    many_float_rows,
    maximum,
    minimum,
    rint,
    store,
    where,
)
from writers.kernels.search import (
    HALF_LIMIT,
    Line,
    Tile,
    as_unit,
    centre,
    error_of,
    nearest_within,
    range_of,
    reciprocal,
    refitted,
    three_trials,
    uniform,
)
from writers.kernels.shifted_blocks import FORMATS, Parameters, pair_near
from writers.kernels.tiles import Kernel
from writers.kernels.tuning import EDGE, GRID_PAIR_STEPS, LARGEST_MULTIPLES, grid_margins

FIELDS = 4  # rows that a trial leaves: its gain and its line


@inline
def _first_of_the_best(trials: Pointer, order: tuple[int, ...], unfitted: Line) -> Line:
    (scale, base, level), best_gain = unfitted, floats(0.0)
    for place in order:
        trial = advance(trials, place * FIELDS * WIDTH)
        gain = load(trial, 0)
        better = gain > best_gain * EDGE
        scale, base = where(better, load(trial, WIDTH), scale), where(better, load(trial, 2 * WIDTH), base)
        level, best_gain = where(better, load(trial, 3 * WIDTH), level), maximum(gain, best_gain)
    return scale, base, level


@inline
def _differ(one: Line, other: Line) -> bool:
    return any_lane(abs(one[0] - other[0]) + abs(one[1] - other[1]) + abs(one[2] - other[2]))


def encoder(dtype: DType, weighted: bool) -> Kernel:
    length, top, most, _ = FORMATS[dtype]
    groups, nearest = 256 // length, uniform(0.0, top)
    orders, largest_multiples = grid_margins(dtype, weighted, top), LARGEST_MULTIPLES[dtype]
    margins = orders[0]  # each is tried once, for both orders
    places = tuple(tuple(map(margins.index, order)) for order in orders)
    # How many of the first margins keep every value within the levels.
    unclamped = sum(nearest_within(margins[:count], top) is rint for count in range(1, len(margins) + 1))
    assert FIELDS * (len(margins) + 2) <= MANY_ROWS

    @inline
    def try_all(tile: Tile, low: Floats, high: Floats, trials: Pointer) -> Line:
        """As `fit_line`, but for its choice. Gives the line for a group that no trial fits."""
        centred = float_rows(32)
        moments = centre(tile, centred)
        unit, lift = reciprocal(high - low), moments[2] - low
        for first in range(0, len(margins), 3):
            if first + 3 <= unclamped:
                three = three_trials(tile, rint, centred, margins, first, top, unit, lift)
            else:
                three = three_trials(tile, nearest, centred, margins, first, top, unit, lift)
            for trial in three:
                for field in refitted(trial, moments, True):
                    store(trials, 0, field)
                    trials = advance(trials, WIDTH)
        return (high - low) / top, low, lift * unit * top

    @inline
    def best_pair(tile: Tile, line: Line, d: Floats, m: Floats) -> tuple[Floats, Floats, Floats]:
        """As `fit_pair`, and its error."""
        p, q = pair_near(line, d, m, most, GRID_PAIR_STEPS[0]), pair_near(line, d, m, most, GRID_PAIR_STEPS[1])
        r, s = pair_near(line, d, m, most, GRID_PAIR_STEPS[2]), pair_near(line, d, m, most, GRID_PAIR_STEPS[3])
        scales, bases = (p[0] * d, q[0] * d, r[0] * d, s[0] * d), (-(p[1] * m), -(q[1] * m), -(r[1] * m), -(s[1] * m))
        best_a, best_b, least = floats(0.0), floats(0.0), floats(3e38)
        errors = four_errors(tile, nearest, scales, bases, least)
        for (a, b), error in ((p, errors[0]), (q, errors[1]), (r, errors[2]), (s, errors[3])):
            better = error < least
            best_a, best_b, least = where(better, a, best_a), where(better, b, best_b), minimum(error, least)
        return best_a, best_b, least

    @inline
    def search_again(tile: Tile, importance: Pointer, gridded: Floats, found: Parameters) -> Parameters:
        d, m, a, b = found
        low, high = range_of(tile.x, length)
        weights = group_weights(tile, importance, groups)
        least = block_error(error_of(tile, nearest, a * d, -(b * m)), weights, groups) * gridded
        trials = many_float_rows(MANY_ROWS)
        unfitted = try_all(tile, minimum(low, 0.0), high, trials)
        tried = floats(-1.0), floats(0.0), floats(0.0)
        for order in places:
            line = _first_of_the_best(trials, order, unfitted)
            if not _differ(line, tried):  # both orders agree, as they do where no trial fits exactly
                break
            tried = line
            scale, drop = group_maximum(line[0], groups), group_maximum(-line[1], groups)
            # A grid that holds zero has every base at a whole number of steps, which such an m reaches exactly.
            parts = rint(most * scale * reciprocal(drop) - 0.49)
            for largest_multiple in largest_multiples:
                new_d = as_unit(minimum(scale / largest_multiple, HALF_LIMIT))[0]
                for unit in (drop / largest_multiple, scale * reciprocal(parts)):
                    new_m = as_unit(minimum(unit, HALF_LIMIT))[0]
                    new_a, new_b, errors = best_pair(tile, line, new_d, new_m)
                    error = block_error(errors, weights, groups)
                    better = error < least
                    d, m = where(better, new_d, d), where(better, new_m, m)
                    a, b = where(better, new_a, a), where(better, new_b, b)
                    least = minimum(error, least)
            new_d, new_m = refitted_unit(a, line[0], weights, groups), refitted_unit(b, -line[1], weights, groups)
            error = block_error(error_of(tile, nearest, a * new_d, -(b * new_m)), weights, groups)
            d, m, least = where(error < least, new_d, d), where(error < least, new_m, m), minimum(error, least)
        return d, m, a, b

    return shifted_blocks.encoder(dtype, weighted, search_again)
