"""The sixteen uneven levels of IQ4_NL and IQ4_XS."""

import itertools
from collections.abc import Sequence

from writers.kernels.lanes import floats, inline, where
from writers.kernels.search import Nearest

LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
EDGES = tuple((low + high) / 2 for low, high in itertools.pairwise(LEVELS))


def _staircase(results: Sequence[int], edges: Sequence[float]) -> Nearest:
    """A tree of comparisons, with no branch and no table to look up."""
    half = len(results) // 2
    edge, low, high = edges[half - 1], float(results[0]), float(results[-1])
    if half == 1:
        return inline(lambda t: where(t > edge, floats(high), low))
    below, above = _staircase(results[:half], edges[: half - 1]), _staircase(results[half:], edges[half:])
    return inline(lambda t: where(t > edge, above(t), below(t)))


nearest, code_of = _staircase(LEVELS, EDGES), _staircase(range(16), EDGES)
