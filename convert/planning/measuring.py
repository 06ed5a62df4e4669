"""What a pass over a plan's tensors finds out on its way: errors, values that became zeros, and what LoRAs kept."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from convert.planning.layout import Entry
from convert.precision.curves import CurveError
from convert.precision.guiding import was_quantized
from convert.precision.planned import Planned
from convert.remarks import Caution, Note, Remark
from convert.weights import Weight
from readers.tensors.dtypes import Array
from readers.tensors.tensor import TensorStorage
from writers.encodings.decoding import floats_of
from writers.encodings.distance import rounded
from writers.encodings.meter import Meter, about_zeros, metered

LEAST_KEPT = 0.9


@dataclass
class _KeptChange:
    """How much of a weight's change is still there, along the change itself."""

    unpatched: TensorStorage
    by_run: dict[int, tuple[float, float]] = field(default_factory=dict)

    def add(self, first: int, true: Array, found: Array) -> None:
        before = floats_of(self.unpatched, first * true.shape[1], true.size, compiled=False).astype(np.float64)
        with np.errstate(all="ignore"):
            wanted, made = true.reshape(-1) - before, found.reshape(-1) - before
            self.by_run[first] = float((made * wanted).sum()), float(np.square(wanted).sum())


def _may_lose_its_change(planned: Planned) -> bool:
    """From a wider type, rounding goes up as often as down."""
    weight = planned.weight
    return was_quantized(weight) or bool(planned.encoding and planned.encoding.dtype is weight.source_type)


def overall(errors: Iterable[tuple[float, int]]) -> float | None:
    """The root mean square of tensors' relative RMSEs, each given with its number of values, and weighed by that.

    Pooling the values would let a tensor's scale decide: T5's embedding table would be nearly all of the figure.
    An error counts as 1 at most, or a bias that was nearly zero could outweigh the whole model.
    """
    counted = [(min(error, 1.0), count) for error, count in errors if count]
    if not counted:
        return None
    mean = math.fsum(count * error**2 for error, count in counted) / sum(count for _, count in counted)
    return rounded(math.sqrt(mean))


class Measures:
    """Complete once every tensor has been read."""

    def __init__(self, entries: Sequence[Entry], meters: dict[TensorStorage, Meter], sums_error: bool) -> None:
        self._meters, self._sums_error = meters, sums_error
        self._weights = dict.fromkeys(entry.planned.weight for entry in entries)
        metered_entries = [entry for entry in entries if entry.tensor in meters]
        self._by_weight = {entry.planned.weight: meters[entry.tensor] for entry in metered_entries}
        self._along_curves: dict[Weight, CurveError] = {}
        self._changes: list[_KeptChange] = []
        for entry in metered_entries:
            planned, listeners = entry.planned, meters[entry.tensor].listeners
            # Q8_0 and the like are never guided by a curve, and are quick enough for its cost to show.
            if planned.curve and (planned.takes_importance or sums_error):
                planned.curve.prepare(planned.follows_its_curve)
                listeners.append(self._along_curves.setdefault(planned.weight, CurveError(planned.curve)).add)
            if planned.weight.unpatched and _may_lose_its_change(planned):
                self._changes.append(_KeptChange(planned.weight.unpatched))
                listeners.append(self._changes[-1].add)

    def meter(self, weight: Weight) -> Meter | None:
        return self._by_weight.get(weight)

    def rmse(self, weight: Weight) -> float | None:
        """Where errors were summed, for a weight that was rounded."""
        meter = self.meter(weight)
        return distance.relative_rmse if meter and (distance := meter.distance) else None

    def guided_rmse(self, weight: Weight) -> float | None:
        return error.relative_rmse if (error := self._along_curves.get(weight)) else None

    @property
    def overall_rmse(self) -> float | None:
        errors = ((self.rmse(weight) or 0.0, weight.values.count) for weight in self._weights if weight.has_numbers)
        return overall(errors) if self._sums_error else None

    @property
    def overall_guided_rmse(self) -> float | None:
        errors = ((self.guided_rmse(weight), weight.values.count) for weight in self._along_curves)
        return overall((error, count) for error, count in errors if error is not None)

    @property
    def lora_kept(self) -> float | None:
        sums = [pair for change in self._changes for pair in change.by_run.values() if math.isfinite(sum(pair))]
        made, wanted = (math.fsum(pair[side] for pair in sums) for side in (0, 1))
        return rounded(made / wanted, 3) if wanted else None

    def remarks(self) -> Iterator[Remark]:
        yield from map(Caution, about_zeros(self._meters))
        if (kept := self.lora_kept) is None:
            return
        text = f"the rounded weights keep {min(max(kept, 0), 1):.0%} of what was merged into them"
        if kept >= LEAST_KEPT:
            yield Note(text)
        else:
            yield Caution(f"{text}; give a wider --type, or start from the unquantized model")


@contextlib.contextmanager
def measuring(entries: Sequence[Entry], sums_error: bool = False, is_read_back: bool = False) -> Iterator[Measures]:
    with metered([entry.tensor for entry in entries], sums_error) as meters:
        for tensor, meter in meters.items():
            meter.keeps_checksums = is_read_back and tensor.dtype.is_quantized
        yield Measures(entries, meters, sums_error)
