"""`error_of` for four candidates at once, which share the loads and the waits of the second search."""

from writers.kernels.lanes import WIDTH, Floats, floats, fma, inline, load, mask_bits, minimum
from writers.kernels.search import Nearest, Tile, reciprocal, weigh

Four = tuple[Floats, Floats, Floats, Floats]
_Sums = tuple[Floats, Floats, Floats, Floats, Floats]  # the inverse, minus the scale, the base, and two sums


@inline
def _start(scale: Floats, base: Floats) -> _Sums:
    return reciprocal(scale), -scale, base, floats(0.0), floats(0.0)


@inline
def _add(sums: _Sums, tile: Tile, nearest: Nearest, i: int) -> _Sums:
    inverse, minus_scale, base, this, other = sums
    x = load(tile.x, i * WIDTH) - base
    miss = fma(nearest(x * inverse), minus_scale, x)
    return inverse, minus_scale, base, fma(weigh(tile, i, miss), miss, this), other


@inline
def _swapped(sums: _Sums) -> _Sums:
    return sums[0], sums[1], sums[2], sums[4], sums[3]


@inline
def four_errors(tile: Tile, nearest: Nearest, scales: Four, bases: Four, limit: Floats) -> Four:
    """Stops half way if all are past `limit` by then, as most wrong scales are on a grid."""
    a, b = _start(scales[0], bases[0]), _start(scales[1], bases[1])
    c, d = _start(scales[2], bases[2]), _start(scales[3], bases[3])
    half = tile.length // 2
    for first in (0, half):
        for parity in range(2):  # even rows apart from odd ones, since AVX2 has no registers for all eight sums
            for pair in range(half // 2):
                i = first + 2 * pair + parity
                a, b = _add(a, tile, nearest, i), _add(b, tile, nearest, i)
                c, d = _add(c, tile, nearest, i), _add(d, tile, nearest, i)
            a, b, c, d = _swapped(a), _swapped(b), _swapped(c), _swapped(d)
        errors = a[3] + a[4], b[3] + b[4], c[3] + c[4], d[3] + d[4]
        if not mask_bits(minimum(minimum(errors[0], errors[1]), minimum(errors[2], errors[3])) < limit):
            break
    return errors
