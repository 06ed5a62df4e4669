"""The sixteen levels, and finding the nearest."""

import itertools
from collections.abc import Sequence

from writers.kernels.compiler.instructions import permute_width
from writers.kernels.lanes import Floats, floats, fma, inline, look_up, truncate, where
from writers.kernels.layouts import IQ4
from writers.kernels.search import Nearest, uniform

LEVELS = IQ4.table
EDGES = tuple((low + high) / 2 for low, high in itertools.pairwise(LEVELS))
# Fifteen even buckets of this width hold one edge each. The outer two have no outer end.
BUCKET, MIDDLE_OF_FIRST = 13.5, -101.75
_bucket_of = uniform(0.0, 14.0)


def _staircase(results: Sequence[float], edges: Sequence[float]) -> Nearest:
    """A tree of comparisons, with no branch and no table to look up."""
    half = len(results) // 2
    edge, low, high = edges[half - 1], float(results[0]), float(results[-1])
    if half == 1:
        return inline(lambda t: where(t > edge, floats(high), low))
    below, above = _staircase(results[:half], edges[: half - 1]), _staircase(results[half:], edges[half:])
    return inline(lambda t: where(t > edge, above(t), below(t)))


def _from_tables() -> tuple[Nearest, Nearest]:
    """The same results in a third of the steps: a value's bucket says which one edge to compare it with."""
    edge_of, level_of = look_up((*EDGES, 0.0)), look_up(LEVELS)

    @inline
    def code_of(t: Floats) -> Floats:
        bucket = _bucket_of(fma(t, 1 / BUCKET, -MIDDLE_OF_FIRST / BUCKET))
        return where(t > edge_of(truncate(bucket)), bucket + 1.0, bucket)

    return inline(lambda t: level_of(truncate(code_of(t)))), code_of


def _from_staircases() -> tuple[Nearest, Nearest]:
    return _staircase(LEVELS, EDGES), _staircase(range(16), EDGES)


nearest, code_of = _from_tables() if permute_width() else _from_staircases()
