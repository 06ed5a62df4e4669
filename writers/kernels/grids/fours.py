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
    inverse, minus_scale, base, even, odd = sums
    x = load(tile.x, i * WIDTH) - base
    miss = fma(nearest(x * inverse), minus_scale, x)
    return inverse, minus_scale, base, odd, fma(weigh(tile, i, miss), miss, even)


@inline
def four_errors(tile: Tile, nearest: Nearest, scales: Four, bases: Four, limit: Floats) -> Four:
    """Stops half way if all are past `limit` by then, as most wrong scales are on a grid."""
    a, b = _start(scales[0], bases[0]), _start(scales[1], bases[1])
    c, d = _start(scales[2], bases[2]), _start(scales[3], bases[3])
    half = tile.length // 2
    for first in (0, half):
        for i in range(first, first + half):
            a, b = _add(a, tile, nearest, i), _add(b, tile, nearest, i)
            c, d = _add(c, tile, nearest, i), _add(d, tile, nearest, i)
        errors = a[3] + a[4], b[3] + b[4], c[3] + c[4], d[3] + d[4]
        if not mask_bits(minimum(minimum(errors[0], errors[1]), minimum(errors[2], errors[3])) < limit):
            break
    return errors
