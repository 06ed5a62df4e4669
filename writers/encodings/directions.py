"""The few directions that a weight's inputs mostly take, and how a sweep is to use them.

Every sum here has one order of operations, so the result has the same bits on every CPU and system.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from readers.schemes.arrays.rotation import USUAL_RUN, rotate
from readers.tensors.dtypes import Array
from writers.encodings.products import RightFactor, product
from writers.kernels import cache
from writers.kernels.arguments import Gains

RANK_STEP = 4  # what a sweep takes at a time
RANKS_TRIED = (32, 160)
LEFT_OVER = 3e-4  # the share of the inputs' energy that may lie outside the directions
# What any error costs, whatever its direction, beside an input's mean square. It bounds the weights' own error:
# for inputs that are known, for those that are partly guessed, and for a span.
KNOWN, GUESSED, SPAN_DAMPING = 0.004, 0.35, 0.001
# The search for scales favours the loud columns, within these bounds. Beyond them the quiet ones would be clipped.
LEAST_IMPORTANCE, MOST_IMPORTANCE = 0.1, 5.0
SPANNING_SHARE = 0.8  # of a sample's rows. That the others add nothing shows that no row will
_RIDGE = 1e-5
GAINS = cache.Recipe("sweep.gains", "guided rounding")


def _summed(arrays: Iterable[Array]) -> Array:
    return functools.reduce(np.add, arrays)


def _squares(rows: Array) -> Array:
    """Summed for each column."""
    return _summed(np.square(row, dtype=np.float64) for row in rows)


def _whitened(rows: Array) -> Array:
    """The same span, with each row made nearly orthogonal to those before it. One that repeats them dwindles."""
    gram = product(rows, rows.T).astype(np.float64)
    count, sizes = len(rows), np.sqrt(np.maximum(np.diag(gram), 1e-30))
    both = np.hstack([gram / sizes / sizes[:, None] + _RIDGE * np.eye(count), np.diag(1 / sizes)])
    for at in range(count):  # Cholesky's elimination, which leaves the inverse of its factor on the right
        both[at] /= np.sqrt(max(both[at, at], _RIDGE))
        both[at + 1 :] -= both[at, at + 1 : count, None] * both[at]
    return product(both[:, count:], rows)


def _leading(inputs: Array, rank: int) -> Array:
    """Rows whose outer products add up to most of those of the inputs, the largest first: a power iteration."""
    mixtures = np.random.RandomState(0).randint(-99, 100, (rank, inputs.shape[1]))
    to_mixtures = RightFactor(inputs, compiled=True)
    for _ in range(2):
        directions = _whitened(product(inputs, mixtures.T).T)
        mixtures = _whitened(_whitened(to_mixtures.multiplied_by(directions)))
    return product(inputs, mixtures.T).T


def _enough(inputs: Array, energy: float) -> Array:
    """As many leading directions as these inputs need, or the most that we take. `energy` is their sum of squares."""
    for tried in RANKS_TRIED:
        basis = _leading(inputs, min(tried, len(inputs) // 2))
        explained = np.cumsum(_squares(basis.T)) / energy
        if len(enough := np.flatnonzero(explained > 1 - LEFT_OVER)):
            return basis[: enough[0] // RANK_STEP * RANK_STEP + RANK_STEP]
    return basis


def _by_peaks(rows: Array) -> Array:
    scaled: Array = rows / np.maximum(np.abs(rows).max(axis=1, keepdims=True), np.float32(1e-30))
    return scaled


@dataclass(frozen=True, eq=False)
class Directions:
    """The inputs' second moment, as `basis.T @ basis + diag(rest)`. Columns are rounded in this `order`."""

    basis: Array
    rest: Array
    order: Array
    importances: Array | None = None  # of the columns, for the search for scales

    @classmethod
    def of_inputs(cls, inputs: Array, damping: float) -> Self | None:
        """From samples as columns, which it scales in place. It takes as many directions as they need."""
        length = len(inputs)
        squares = _squares(inputs.T)
        mean = math.fsum(squares) / length
        if not 0 < mean < math.inf or length < 2:
            return None
        inputs *= np.float32(1 / math.sqrt(mean))
        squares /= mean
        basis = _enough(inputs, length)
        rest = np.maximum(squares - _squares(basis), 0) + damping
        importances = (np.minimum(squares, MOST_IMPORTANCE) + LEAST_IMPORTANCE).astype(np.float32)
        return cls(basis, rest, np.argsort(-squares, kind="stable"), importances / importances.max())

    @classmethod
    def spanned_by(cls, rows: Array) -> Self:
        """Where all that matters is the weight's effect on inputs within the span of these."""
        length = rows.shape[1]
        return cls(_whitened(_by_peaks(rows)), np.full(length, SPAN_DAMPING), np.arange(length))

    @classmethod
    def spanning(cls, sample: Array) -> Self | None:
        """From some rows of a matrix, if they show it to have a low rank."""
        rows = _by_peaks(sample[sample.any(axis=1)])
        most = min(SPANNING_SHARE * len(rows), rows.shape[1] / 4)
        if most < RANK_STEP or not np.isfinite(rows).all():
            return None
        basis = _enough(rows.T, math.fsum(_squares(rows)))
        return cls.spanned_by(basis) if len(basis) <= most else None

    def __or__(self, other: "Directions") -> Self:
        """With the directions of another, which count beside this one's `rest` as they did beside their own."""
        weight = math.sqrt(self.rest.min() / other.rest.min())
        return replace(self, basis=np.vstack([self.basis, other.basis * np.float32(weight)]))

    @functools.cached_property
    def rotated(self) -> "Directions":
        """As a layer meets them that rotates its input."""
        length = len(self.rest)
        rest = np.full(length, math.fsum(self.rest) / length)
        return Directions(rotate(np.ascontiguousarray(self.basis), USUAL_RUN), rest, np.arange(length))

    @functools.cached_property
    def steps(self) -> Array:
        """As `Sweep` has them."""
        length, rank = len(self.rest), len(self.basis) + -len(self.basis) % RANK_STEP
        directions, gains = np.zeros((length, rank)), np.empty((length, rank + 1), np.float32)
        directions[:, : len(self.basis)] = self.basis.T[self.order]
        given = Gains(directions, self.rest[self.order], length, rank, np.eye(rank + 1, rank), gains)
        cache.run(GAINS, given)
        return np.hstack([np.roll(directions, 2, axis=0), gains], dtype=np.float32)
