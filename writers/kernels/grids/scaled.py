"""The second search of Q3_K and Q6_K."""

from readers.tensors.dtypes import DType
from writers.kernels import scaled_blocks
from writers.kernels.grids.detect import block_error, group_weights, refitted_unit
from writers.kernels.grids.fours import four_errors
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Pointer,
    floats,
    fma,
    group_maximum,
    inline,
    load,
    mask_bits,
    maximum,
    minimum,
    rint,
    where,
)
from writers.kernels.scaled_blocks import FORMATS, Parameters
from writers.kernels.search import (
    HALF_LIMIT,
    TINY,
    Nearest,
    Tile,
    as_half,
    error_of,
    range_of,
    reciprocal,
    signed_peak,
    uniform,
    weigh,
)
from writers.kernels.tiles import Kernel
from writers.kernels.tuning import EDGE, LARGEST_MULTIPLES, STEPS, grid_reaches

ROUNDING = 1.000006  # the most that it can raise a gain over the group's sum of squares
_Sums = tuple[Floats, Floats, Floats]  # q = x * inverse, and the sums of x * q and q * q


def _in_fours(candidates: tuple[float, ...]) -> tuple[tuple[float, ...], ...]:
    """Filled up with the last, which cannot beat itself."""
    filled = candidates + candidates[-1:] * (-len(candidates) % 4)
    return tuple(filled[at : at + 4] for at in range(0, len(filled), 4))


@inline
def _add(sums: _Sums, tile: Tile, nearest: Nearest, i: int) -> _Sums:
    (inverse, xq, qq), x = sums, load(tile.x, i * WIDTH)
    q = nearest(x * inverse)
    wq = weigh(tile, i, q)
    return inverse, fma(wq, x, xq), fma(wq, q, qq)


@inline
def _first_of_the_best(tile: Tile, nearest: Nearest, unit: Floats, order: tuple[tuple[float, ...], ...]) -> Floats:
    """As `fit_scale`, but a later reach must gain `EDGE` times as much. None can after an exact fit."""
    best = best_gain = most_gain = zero = floats(0.0)
    for i in range(tile.length):
        x = load(tile.x, i * WIDTH)
        most_gain = fma(weigh(tile, i, x), x, most_gain)
    for reaches in order:
        a, b = (unit * reaches[0], zero, zero), (unit * reaches[1], zero, zero)
        c, d = (unit * reaches[2], zero, zero), (unit * reaches[3], zero, zero)
        for i in range(tile.length):
            a, b = _add(a, tile, nearest, i), _add(b, tile, nearest, i)
            c, d = _add(c, tile, nearest, i), _add(d, tile, nearest, i)
        for _, xq, qq in (a, b, c, d):
            scale = xq / maximum(qq, TINY)
            gain = scale * xq
            best, best_gain = where(gain > best_gain * EDGE, scale, best), maximum(gain, best_gain)
        if not mask_bits(best_gain * EDGE < most_gain * ROUNDING):
            break
    return best


def encoder(dtype: DType, weighted: bool) -> Kernel:
    length, middle, lowest, _ = FORMATS[dtype]
    groups, nearest = 256 // length, uniform(-middle, middle - 1)
    steps = _in_fours(STEPS[dtype, True])  # the wider choice
    orders, largest_multiples = tuple(map(_in_fours, grid_reaches(dtype, weighted, middle))), LARGEST_MULTIPLES[dtype]

    @inline
    def within(multiple: Floats) -> Floats:
        return minimum(maximum(multiple, lowest), -1.0 - lowest)

    @inline
    def best_multiple(tile: Tile, scale: Floats, unit: Floats) -> tuple[Floats, Floats]:
        """As `fit_multiple`, and its error."""
        ideal = scale * reciprocal(unit)
        outward, whole = where(ideal < 0.0, floats(-1.0), 1.0), rint(ideal)
        best, least, zero = floats(0.0), floats(3e38), floats(0.0)
        for four in steps:
            a, b = within(fma(outward, four[0], whole)), within(fma(outward, four[1], whole))
            c, d = within(fma(outward, four[2], whole)), within(fma(outward, four[3], whole))
            errors = four_errors(
                tile, nearest, (a * unit, b * unit, c * unit, d * unit), (zero, zero, zero, zero), least
            )
            for multiple, error in ((a, errors[0]), (b, errors[1]), (c, errors[2]), (d, errors[3])):
                best, least = where(error < least, multiple, best), minimum(error, least)
        return best, least

    @inline
    def search_again(tile: Tile, importance: Pointer, gridded: Floats, found: Parameters) -> Parameters:
        d, multiple = found
        weights, (low, high) = group_weights(tile, importance, groups), range_of(tile.x, length)
        least = block_error(error_of(tile, nearest, multiple * d, floats(0.0)), weights, groups) * gridded
        for order in orders:
            scale = _first_of_the_best(tile, nearest, reciprocal(signed_peak(low, high)), order)
            scale = minimum(maximum(scale, -HALF_LIMIT), HALF_LIMIT)
            peak = signed_peak(-group_maximum(-scale, groups), group_maximum(scale, groups))
            for largest_multiple in largest_multiples:
                new_d = as_half(peak / largest_multiple)[0]  # not `as_unit`, which moves a tiny one off the grid
                new_multiple, errors = best_multiple(tile, scale, new_d)
                error = block_error(errors, weights, groups)
                better = error < least
                d, multiple = where(better, new_d, d), where(better, new_multiple, multiple)
                least = minimum(error, least)
            new_d = refitted_unit(multiple, scale, weights, groups)
            error = block_error(error_of(tile, nearest, multiple * new_d, floats(0.0)), weights, groups)
            d, least = where(error < least, new_d, d), minimum(error, least)
        return d, multiple

    return scaled_blocks.encoder(dtype, weighted, search_again)
