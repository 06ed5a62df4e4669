"""The sixteen uneven levels of IQ4_NL and IQ4_XS."""

import itertools
from collections.abc import Sequence

from writers.kernels.compiler.instructions import permute_width
from writers.kernels.lanes import Floats, floats, fma, inline, look_up, maximum, minimum, truncate, where
from writers.kernels.search import Nearest

LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
EDGES = tuple((low + high) / 2 for low, high in itertools.pairwise(LEVELS))
# Fifteen even buckets, from here and this wide, hold one edge each. The outer two have no outer end.
FIRST_BUCKET, BUCKET = -108.5, 13.5


def _staircase(results: Sequence[int], edges: Sequence[float]) -> Nearest:
    """A tree of comparisons, with no branch and no table to look up."""
    half = len(results) // 2
    edge, low, high = edges[half - 1], float(results[0]), float(results[-1])
    if half == 1:
        return inline(lambda t: where(t > edge, floats(high), low))
    below, above = _staircase(results[:half], edges[: half - 1]), _staircase(results[half:], edges[half:])
    return inline(lambda t: where(t > edge, above(t), below(t)))


def _from_tables(results: Sequence[int], edges: Sequence[float]) -> Nearest:
    """The same results in a third of the steps: a value's bucket says which one edge to compare it with."""
    edge_of, below, above = look_up((*edges, 0.0)), look_up(results), look_up((*results[1:], 0))

    def nearest(t: Floats) -> Floats:
        bucket = truncate(minimum(maximum(fma(t, 1 / BUCKET, -FIRST_BUCKET / BUCKET), 0.0), 14.0))
        return where(t > edge_of(bucket), above(bucket), below(bucket))

    return inline(nearest)


_quickest = _from_tables if permute_width() else _staircase
nearest, code_of = _quickest(LEVELS, EDGES), _quickest(range(16), EDGES)
