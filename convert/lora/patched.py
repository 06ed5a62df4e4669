"""Weights with patches applied, computed in float32 as they are read.

A weight holds its patches as a list, so that reading it goes no deeper with each further LoRA.
"""

import functools
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from convert.lora.adapter import Patch, PatchKind
from convert.lora.deltas import Delta, add_delta, finite_values, load_delta
from convert.lora.keys import Slot
from convert.lora.sites import PatchSite
from convert.weights import Weight
from readers.blobs.scratch import Scratch
from readers.errors import InputError, TensorError
from readers.tensors.dtypes import Array, DType
from readers.tensors.rows import rows_of, stacked
from readers.tensors.tensor import CHUNK_VALUES, TensorStorage, chunks
from readers.tensors.values import values
from writers.encodings.known import encoding_of

_HELD_PATCHES = 8  # threads go through a weight's chunks together, so few weights are in flight
_EPSILON = np.finfo(np.float32).eps


def magnitude_is_per_row(patch: Patch) -> bool:
    """DoRA sets the length of each output's weights, or of each input's. Raises `InputError` if it fits neither."""
    shape = patch[Slot.MAGNITUDE].shape
    outputs, inputs = patch.shape[:: -1 if patch.is_transposed else 1]
    count = patch[Slot.MAGNITUDE].count
    # PEFT's is [outputs], or [1, outputs, 1, 1] for a convolution; LyCORIS tells the two by the first axis.
    is_pefts = not patch.tensors[Slot.MAGNITUDE].name.endswith(Slot.MAGNITUDE)
    is_per_output = is_pefts or len(shape) < 2 or shape[0] > 1 or count == 1
    fits = count == outputs if is_per_output else count > 0 and inputs % count == 0
    if not fits:
        raise InputError(
            "its magnitudes do not fit its weight; the LoRA is damaged, so get it again", tensor=patch.module
        )
    return is_per_output != patch.is_transposed


def _squares(rows: Array, axis: int) -> Array:
    sums: Array = np.square(rows, dtype=np.float64).sum(axis=axis)
    return sums


def _gains(magnitudes: Array, squares: Array) -> Array:
    gains: Array = magnitudes / (np.sqrt(squares).astype(np.float32) + _EPSILON)
    return gains


@dataclass(eq=False)
class _Change:
    """A patch at a strength. `before` is what it applies to, for a DoRA that sets the lengths of columns."""

    patch: Patch
    strength: float
    columns: int
    load: Callable[[Patch, float], Delta]
    before: TensorStorage | None
    _column_gains: Array | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @functools.cached_property
    def _magnitudes(self) -> Array:
        return finite_values(self.patch, Slot.MAGNITUDE).reshape(-1)

    def apply(self, start: int, target: Array) -> None:
        """To the patch's values from `start` on. For a DoRA, those are whole rows."""
        first, skip = divmod(start, self.columns)
        last = (start + len(target) - 1) // self.columns + 1
        if self.patch.kind is PatchKind.REPLACEMENT:
            target[:] = values(self.patch[Slot.REPLACEMENT], start, len(target))
        elif Slot.MAGNITUDE in self.patch:
            self._apply_dora(first, last, target.reshape(-1, self.columns))
        else:
            add_delta(self.load(self.patch, self.patch.scale * self.strength), first, last, skip, target)

    def _apply_dora(self, first: int, last: int, rows: Array) -> None:
        """It is not linear in its strength, which blends the base with the whole result."""
        delta = self.load(self.patch, self.patch.scale)
        after = rows + delta(first, last)
        if self.before:
            after *= self._gains_of_columns(self.before, delta)
        else:
            after *= _gains(self._magnitudes[first:last], _squares(after, axis=1))[:, None]
        rows[:] = after if self.strength == 1 else rows + np.float32(self.strength) * (after - rows)

    def _gains_of_columns(self, before: TensorStorage, delta: Delta) -> Array:
        """They take a pass over the weight, and so are kept."""
        with self._lock:
            if self._column_gains is None:
                squares = np.zeros(self.columns)
                for first, count in chunks(before.shape[0], max(1, CHUNK_VALUES // self.columns)):
                    rows = values(before, first * self.columns, count * self.columns).reshape(count, -1)
                    squares += _squares(rows + delta(first, first + count), axis=0)
                by_input = squares.reshape(len(self._magnitudes), -1)  # a convolution's taps share one
                self._column_gains = _gains(self._magnitudes, by_input.sum(axis=1)).repeat(by_input.shape[1])
            return self._column_gains


class _Step(NamedTuple):
    """The weight's values from `start` to `end` are the patch's from `offset` on."""

    change: _Change
    start: int
    end: int
    offset: int


@dataclass(frozen=True, eq=False)
class _Patched:
    name: str
    base: TensorStorage  # of float32
    steps: tuple[_Step, ...] = ()
    unit: int = 1  # how many values must be computed together

    def read_into(self, start: int, out: memoryview) -> None:
        skip, rest = start % self.unit, -(start + len(out) // 4) % self.unit
        if not (skip or rest):
            self._fill(start, out)
            return
        with Scratch(len(out) + 4 * (skip + rest)) as rows:
            self._fill(start - skip, rows)
            out[:] = rows[4 * skip :][: len(out)]

    def _fill(self, start: int, out: memoryview) -> None:
        self.base.source.read_into(start, out)
        target = np.frombuffer(out, np.float32)
        with np.errstate(all="ignore"):
            for step in self.steps:
                low, high = max(start, step.start), min(start + len(target), step.end)
                if low < high:
                    step.change.apply(step.offset + low - step.start, target[low - start : high - start])
        is_finite = np.isfinite(target)
        if not is_finite.all() and np.isfinite(values(self.base, start, len(target))[~is_finite]).any():
            cause = "merging makes it infinite or NaN; lower the strength of --lora, or check the LoRA's values"
            raise TensorError(cause, tensor=self.name)


class Patcher:
    """Applies the patches of one job's `loras`, and holds the factors of those that were read last."""

    def __init__(self, loras: int, compiled: bool) -> None:
        self._compiled = compiled
        held = _HELD_PATCHES + 2 * (loras - 1)  # each chunk needs all the patches of its weight
        self._load = functools.lru_cache(held)(functools.partial(load_delta, compiled=compiled))

    def _so_far(self, weight: Weight) -> _Patched:
        if isinstance(weight.values.source, _Patched):
            return weight.values.source
        weight.require_values("get the unquantized model to merge a LoRA into")
        if not weight.values.dtype.is_real:
            cause = f"a LoRA cannot change {weight.values.dtype} values"
            raise TensorError(cause, path=weight.path, tensor=weight.name)
        (base,) = encoding_of(DType.F32).encode(weight.values, self._compiled)
        return _Patched(weight.source_name, base)

    def _before(self, site: PatchSite, weights: Mapping[str, Weight]) -> TensorStorage:
        pieces = ((self._so_far(weights[rows.name]), rows) for rows in site)
        return stacked([rows_of(replace(old.base, source=old), rows.first, rows.length) for old, rows in pieces])

    def apply(self, patch: Patch, strength: float, site: PatchSite, weights: dict[str, Weight]) -> None:
        """Puts the patched weights in place of the site's."""
        if patch.kind is PatchKind.REPLACEMENT:
            patch.tensors[Slot.REPLACEMENT].require_values("save the adapter from the unquantized model")
        is_dora, columns = Slot.MAGNITUDE in patch, patch.shape[1]
        before = self._before(site, weights) if is_dora and not magnitude_is_per_row(patch) else None
        change, offset = _Change(patch, strength, columns, self._load, before), 0
        for name, first, length in site:
            weight, old = weights[name], self._so_far(weights[name])
            step = _Step(change, first * columns, (first + length) * columns, offset)
            new = replace(old, steps=(*old.steps, step), unit=columns if is_dora else old.unit)
            patched = replace(old.base, source=new)
            weights[name] = replace(weight, values=patched, stored=None, unpatched=weight.unpatched or old.base)
            offset += length * columns
