"""How far one tensor's values are from another's, a chunk at a time, and one figure for many tensors."""

import math
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convert.weights import Weight
from readers.errors import blame
from readers.monitor import Phase
from readers.tensors.dtypes import Array
from readers.tensors.values import values
from writers.workers import for_each_chunk

DIGITS = 6  # the later ones depend on the order in which threads add


def _rounded(number: float) -> float:
    return float(f"{number:.{DIGITS}g}")


@dataclass
class Distance:
    """The sums are of squares, over the places where both values are finite. `not_finite` counts others that differ."""

    error: float = 0.0
    signal: float = 0.0
    largest: float = 0.0
    differing: int = 0
    not_finite: int = 0

    def add(self, other: "Distance") -> None:
        self.error += other.error
        self.signal += other.signal
        self.largest = max(self.largest, other.largest)
        self.differing += other.differing
        self.not_finite += other.not_finite

    @property
    def relative_rmse(self) -> float:
        """1 where there is no ratio to take: from all zeros, or to NaN or infinity."""
        if not self.differing:
            return 0.0
        ratio = self.error / self.signal if self.signal and not self.not_finite else math.nan
        return _rounded(math.sqrt(ratio)) if math.isfinite(ratio) else 1.0


def _squares(numbers: Array) -> float:
    return float(np.einsum("i,i", numbers, numbers))


def _between(true: Array, found: Array) -> Distance:
    differs = true != found
    wide = np.result_type(true, found, np.float64)
    true, found = true.astype(wide), found.astype(wide)
    not_finite = 0
    if not (is_finite := np.isfinite(true) & np.isfinite(found)).all():
        differs &= ~(np.isnan(true) & np.isnan(found))
        not_finite = int(np.count_nonzero(differs & ~is_finite))
        true, found = true[is_finite], found[is_finite]
    errors = np.abs(found - true)
    largest = min(float(errors.max(initial=0)), np.finfo(np.float64).max)
    return Distance(_squares(errors), _squares(np.abs(true)), largest, int(np.count_nonzero(differs)), not_finite)


def distances(pairs: Sequence[tuple[Weight, Weight]], threads: int | None, phase: Phase) -> list[Distance]:
    """From the first of each pair to the second, which has as many values."""
    totals, lock = [Distance() for _ in pairs], threading.Lock()

    def read(weight: Weight, start: int, count: int) -> Array:
        with blame(weight.path, weight.source_name):
            found = values(weight.values, start, count)
        return found.astype(np.float32) if found.dtype == np.float16 else found  # numpy is slow at float16

    def work(index: int, start: int, count: int) -> None:
        first, second = pairs[index]
        with np.errstate(all="ignore"):
            distance = _between(read(first, start, count), read(second, start, count))
        with lock:
            totals[index].add(distance)

    for_each_chunk([replace(first.values, name=first.name) for first, _ in pairs], work, threads, phase)
    return totals


def overall(errors: Iterable[tuple[float, int]]) -> float | None:
    """The root mean square of tensors' relative RMSEs, each given with its number of values, and weighed by that.

    Pooling the values would let a tensor's scale decide: T5's embedding table would be nearly all of the figure.
    An error counts as 1 at most, or a bias that was nearly zero could outweigh the whole model.
    """
    counted = [(min(error, 1.0), count) for error, count in errors if count]
    if not counted:
        return None
    mean = math.fsum(count * error**2 for error, count in counted) / sum(count for _, count in counted)
    return _rounded(math.sqrt(mean))
