"""Judging quantized blocks that any sound encoder may have written: ours, an earlier release's, or ggml's.

A block with the bytes that our encoder gives is sound. Another may have other scales, and under an importance
matrix that we were not given it may have almost any error. But no encoder gives a larger value a lower level, and
nearly all take the nearest level that the block's scales allow. Those tests need no matrix, and they are sharp.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

import numpy as np

from readers.tensors.decode import decode
from readers.tensors.dtypes import Array, DType
from writers.encodings.distance import Distance
from writers.encodings.encoding import Leeway
from writers.encodings.known import encoding_of
from writers.encodings.levels import nearest_levels

ROOM = 6.0  # times our error. ggml's plain rounding reaches 3.7 on sparse blocks
BLIND_ROOM = 2.0  # times the values themselves, where an unknown matrix may have given up all but one of them
SCALE_ROUNDING = 2.0**-9  # codes may have been chosen before the scales were rounded to float16
SMALLEST_HALF = 2.0**-24
GROUP = 16  # the fewest values that share a scale
NEGLIGIBLE = 1e-9  # the matrix's reader makes the largest importance 1, and raises zeros a little
INFLATION = 1.1
MOST = 0.75  # of a tensor's blocks: one poor block may be a matrix's doing, and this many are not
FEWEST_VOTERS = 4
LONG_RUN = 8  # blocks. ggml under a matrix with spikes inflates one in thirty, each by itself


class Fault(Enum):
    EMPTY = "only zeros, where the source has values"
    MISPLACED = "codes that do not follow from the source's values"
    INACCURATE = "errors that are too large for the type"
    INFLATED = "scales that are too large"


@dataclass
class Findings:
    """Sums over blocks. `first` is a block's number. A suspicion becomes a fault if most `voters` share it."""

    faults: Counter[Fault] = field(default_factory=Counter)
    suspicions: Counter[Fault] = field(default_factory=Counter)
    first: dict[Fault, int] = field(default_factory=dict)
    voters: int = 0
    error: float = 0.0
    signal: float = 0.0
    allowed: float = 0.0
    largest: float = 0.0

    def add(self, other: "Findings", first_block: int) -> None:
        self.faults += other.faults
        self.suspicions += other.suspicions
        for fault, block in other.first.items():
            self.first[fault] = min(first_block + block, self.first.get(fault, first_block + block))
        self.voters += other.voters
        self.error += other.error
        self.signal += other.signal
        self.allowed += other.allowed
        self.largest = max(self.largest, other.largest)

    def problem(self, dtype: DType) -> str | None:
        for fault in Fault:
            if count := self.faults[fault]:
                blocks = f"{count:,} blocks have" if count > 1 else "1 block has"
                return f"{blocks} {fault.value}, first at element {self.first[fault] * dtype.block:,}"
        for fault, count in self.suspicions.most_common(1):
            if count >= max(FEWEST_VOTERS, MOST * self.voters):
                return f"{count:,} blocks have {fault.value}"
        return None


def _tiny(leeway: Leeway | None) -> float:
    """What a value may be off by because its scale is at the bottom of float16's range."""
    return SMALLEST_HALF * (leeway.largest_factor if leeway else 1 << 12)


def _dot(a: Array, b: Array) -> Array:
    products: Array = np.einsum("ij,ij->i", a, b)
    return products


@dataclass(frozen=True)
class Blocks:
    """Each array has a row for each block. `ours` has our encoder's bytes, for a type that it writes.

    A guided weight's codes are not the nearest, and `steered` has those that its guide gives under its scales.
    """

    dtype: DType
    true: Array
    stored: Array
    ours: Array | None
    importance: Array | None = None
    has_unknown_matrix: bool = False
    steered: Array | None = None

    @property
    def leeway(self) -> Leeway | None:
        return encoding_of(self.dtype).leeway

    def _decoded(self, data: Array) -> Array:
        return decode(self.dtype, data).reshape(-1, self.dtype.block)

    @cached_property
    def found(self) -> Array:
        return self._decoded(self.stored)

    @cached_property
    def miss(self) -> Array:
        difference: Array = self.found - self.true
        return difference

    @cached_property
    def error(self) -> Array:
        return _dot(self.miss, self.miss)

    @cached_property
    def signal(self) -> Array:
        return _dot(self.true, self.true)

    @cached_property
    def peak(self) -> Array:
        peaks: Array = np.abs(self.true).max(axis=1)
        return peaks

    @cached_property
    def is_loud(self) -> Array:
        """Whether each value is large enough, beside its block's largest, to get a level other than zero."""
        return np.asarray(np.abs(self.true) > self.peak[:, None] * (encoding_of(self.dtype).step / 2))

    @cached_property
    def is_sparse(self) -> Array:
        return np.asarray(self.is_loud.mean(axis=1) <= 1 / 4)

    @cached_property
    def is_same(self) -> Array:
        if self.ours is None:
            return np.zeros(len(self.stored), bool)
        return np.asarray((self.stored == self.ours).all(axis=1))

    @cached_property
    def our_miss(self) -> Array:
        if self.ours is None:
            return self.true  # that of writing zeros
        return self.miss if self.is_same.all() else self._decoded(self.ours) - self.true

    @cached_property
    def our_error(self) -> Array:
        return _dot(self.our_miss, self.our_miss)

    @property
    def tiny(self) -> float:
        return _tiny(self.leeway)

    @cached_property
    def usual_error(self) -> Array:
        """The type's error on bell-shaped values. On a grid one encoder is exact, and another has this."""
        return self.signal * (encoding_of(self.dtype).step / 2) ** 2

    @cached_property
    def is_by_our_encoder(self) -> bool:
        """Whether most blocks have our very bytes, of those on which two encoders would hardly agree."""
        is_telling = (self.our_error > self.usual_error / 10) & (self.peak > 256 * SMALLEST_HALF)
        agreeing = int((is_telling & self.is_same).sum())
        return not self.has_unknown_matrix and agreeing >= max(FEWEST_VOTERS - 1, MOST * int(is_telling.sum()))

    @cached_property
    def allowed(self) -> Array:
        """The squared error that each block may have, if its importances are known."""
        most: Array = ROOM**2 * (np.maximum(self.our_error, self.usual_error) + self.dtype.block * self.tiny**2)
        return most

    def exceeds(self, most: Array) -> Array:
        """Whether the error is above this, also if each value counts by its importance."""
        over: Array = ~(self.error <= most)
        if self.importance is None or not over.any():
            return over
        weighted_error = _dot(self.miss * self.importance, self.miss)
        ours = _dot(self.our_miss * self.importance, self.our_miss) * ~self.is_same
        over &= ~(weighted_error <= np.maximum(most * self.importance.mean(axis=1), ROOM**2 * ours))
        return over


def _empty(blocks: Blocks) -> Array:
    is_empty: Array = ~blocks.found.any(axis=1) & (blocks.peak > 0)
    if not is_empty.any():
        return is_empty
    is_lost = is_empty & (blocks.peak > blocks.tiny)
    if blocks.is_by_our_encoder:
        return np.asarray(is_lost | (is_empty & (blocks.our_error < blocks.signal / 4)))
    # ggml gives a scale of zero where only values of no importance at all reach a level.
    if blocks.importance is not None:
        matters = blocks.importance > NEGLIGIBLE
        return np.asarray(is_lost & (blocks.is_loud & matters).any(axis=1))
    could_be_ggmls = blocks.is_sparse & blocks.stored.any(axis=1)
    return np.asarray(is_lost & ~could_be_ggmls)


def _out_of_order(true: Array, found: Array) -> Array:
    order = np.argsort(true.reshape(-1, GROUP), axis=1)
    true_rise, rise = (np.diff(np.take_along_axis(each.reshape(-1, GROUP), order, axis=1)) for each in (true, found))
    is_wrong = np.where(true_rise > 0, rise < 0, rise != 0)
    return np.asarray(is_wrong.reshape(len(true), -1).any(axis=1))


def _one_sided(true: Array, found: Array) -> Array:
    """A fit by least squares passes between the values, whatever their importances."""
    has_one_sign = (true >= 0).all(axis=1) | (true <= 0).all(axis=1)
    margin = np.abs(found).max(axis=1, keepdims=True) * SCALE_ROUNDING + 32 * SMALLEST_HALF
    return np.asarray(has_one_sign & ((found > true + margin).all(axis=1) | (found < true - margin).all(axis=1)))


def _misplaced(blocks: Blocks) -> Array:
    if blocks.steered is not None:
        return np.asarray((blocks.stored != blocks.steered).any(axis=1))
    misplaced, others = np.zeros(len(blocks.true), bool), np.flatnonzero(~blocks.is_same)
    if not len(others) or not blocks.leeway:
        return misplaced
    true = blocks.true[others]
    nearest, reach = nearest_levels(blocks.dtype, blocks.stored[others], true)
    slack = 0 if blocks.leeway.rounds_scales_first else blocks.tiny
    least = np.abs(nearest - true) + reach * SCALE_ROUNDING + slack
    strays = others[(np.abs(blocks.miss[others]) > least).any(axis=1)]
    if blocks.leeway.is_always_nearest or blocks.is_by_our_encoder:
        misplaced[strays] = True
    elif len(strays):
        true, found = blocks.true[strays], blocks.found[strays]
        misplaced[strays] = _out_of_order(true, found) | _one_sided(true, found)
    return misplaced


def _inflated(blocks: Blocks) -> Array:
    """Whether a smaller scale would take away most of the error. A matrix may shrink values, and seldom grows them."""

    def test(true: Array, found: Array) -> Array:
        signal, along = _dot(true, true), _dot(found, true)
        error_if_rescaled = signal - along * (along / _dot(found, found))
        return np.asarray((along > INFLATION * signal) & (error_if_rescaled < blocks.error / 2))

    inflated = test(blocks.true, blocks.found)
    if blocks.leeway and blocks.leeway.has_one_base:
        inflated |= test(*(each - each.mean(axis=1, keepdims=True) for each in (blocks.true, blocks.found)))
    return np.asarray(inflated & (blocks.error > blocks.signal * SCALE_ROUNDING**2))


def _in_long_runs(marked: Array) -> Array:
    window = np.ones(LONG_RUN, int)
    run_ends = np.convolve(marked, window) == LONG_RUN
    return np.convolve(run_ends, window, "valid") > 0


def as_encoded(dtype: DType, count: int, distance: Distance) -> Findings:
    """For `count` values that have our very bytes, of a tensor whose sample was sound."""
    encoding = encoding_of(dtype)
    usual = distance.signal * (encoding.step / 2) ** 2
    allowed = ROOM**2 * (max(distance.error, usual) + count * _tiny(encoding.leeway) ** 2)
    voters = count // dtype.block
    return Findings(
        voters=voters, error=distance.error, signal=distance.signal, allowed=allowed, largest=distance.largest
    )


def judge(blocks: Blocks) -> Findings:
    allowed = blocks.allowed
    if blocks.importance is None and not blocks.is_by_our_encoder:
        allowed = np.maximum(allowed, BLIND_ROOM**2 * blocks.signal)
    votes = blocks.peak > 8 * blocks.tiny
    # These two do not rest on our encoder, and so they check it too.
    worst_rounding = blocks.dtype.block * np.square(blocks.peak * encoding_of(blocks.dtype).step)
    is_coarse = blocks.exceeds(worst_rounding)
    if is_coarse.any():  # a matrix may give up the few loud values of every sparse block
        is_coarse &= ~blocks.is_sparse
    suspicions = {Fault.INFLATED: _inflated(blocks) & votes, Fault.INACCURATE: is_coarse & votes}
    faults = {
        Fault.EMPTY: _empty(blocks),
        Fault.MISPLACED: _misplaced(blocks),
        Fault.INACCURATE: blocks.exceeds(allowed),
        Fault.INFLATED: _in_long_runs(suspicions[Fault.INFLATED] & ~blocks.is_same),
    }
    is_any_fault = np.logical_or.reduce(list(faults.values()))
    return Findings(
        faults=Counter({fault: int(has.sum()) for fault, has in faults.items()}),
        suspicions=Counter({fault: int(has.sum()) for fault, has in suspicions.items()}),
        first={fault: int(has.argmax()) for fault, has in faults.items() if has.any()},
        voters=int(votes.sum()),
        error=float(blocks.error.sum(dtype=np.float64)),
        signal=float(blocks.signal.sum(dtype=np.float64)),
        allowed=float(np.where(is_any_fault, allowed, np.maximum(allowed, blocks.error)).sum(dtype=np.float64)),
        largest=float(np.abs(blocks.miss).max()),
    )
