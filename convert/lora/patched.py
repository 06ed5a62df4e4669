"""A tensor with a patch applied, computed in float32 as it is read."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convert.lora.adapter import Patch
from convert.lora.deltas import Delta, add_delta, finite_values, load_delta
from convert.lora.keys import Slot
from readers.blobs.scratch import Scratch
from readers.errors import InputError
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import CHUNK_VALUES, TensorStorage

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


def _read_rows(base: TensorStorage, columns: int, first: int, last: int, buffer: memoryview) -> Array:
    base.source.read_into(first * columns, buffer)
    return np.frombuffer(buffer, np.float32).reshape(last - first, columns)


def _squares(rows: Array, axis: int) -> Array:
    sums: Array = np.square(rows, dtype=np.float64).sum(axis=axis)
    return sums


def _gains(magnitudes: Array, squares: Array) -> Array:
    gains: Array = magnitudes / (np.sqrt(squares).astype(np.float32) + _EPSILON)
    return gains


class _Loaded(NamedTuple):
    delta: Delta
    row_magnitudes: Array | None = None
    column_gains: Array | None = None


@dataclass(frozen=True, eq=False)
class _Patched:
    base: TensorStorage  # of float32
    patch: Patch
    strength: float
    load: Callable[["_Patched"], _Loaded]

    @functools.cached_property
    def columns(self) -> int:
        return self.patch.shape[1]

    def read_into(self, start: int, out: memoryview) -> None:
        target = np.frombuffer(out, np.float32)
        first, skip = divmod(start, self.columns)
        last = (start + len(target) - 1) // self.columns + 1
        delta, row_magnitudes, column_gains = self.load(self)
        with np.errstate(all="ignore"):
            if row_magnitudes is None and column_gains is None:
                self.base.source.read_into(start, out)
                add_delta(delta, first, last, skip, target)
                return
            with Scratch(4 * (last - first) * self.columns) as buffer:
                before = _read_rows(self.base, self.columns, first, last, buffer)
                after = before + delta(first, last)
                if row_magnitudes is None:
                    after *= column_gains
                else:
                    after *= _gains(row_magnitudes[first:last], _squares(after, axis=1))[:, None]
                if self.strength != 1:
                    after = before + np.float32(self.strength) * (after - before)
                target[:] = after.reshape(-1)[skip : skip + len(target)]

    def column_squares(self, delta: Delta) -> Array:
        """Of the weight with the change added: one pass over it."""
        rows, step = self.patch.shape[0], max(1, CHUNK_VALUES // self.columns)
        squares = np.zeros(self.columns)
        for first in range(0, rows, step):
            last = min(rows, first + step)
            with Scratch(4 * (last - first) * self.columns) as buffer:
                squares += _squares(_read_rows(self.base, self.columns, first, last, buffer) + delta(first, last), 0)
        return squares


class Patcher:
    """Applies the patches of one job, and holds the factors of those that were read last."""

    def __init__(self, compiled: bool) -> None:
        self._compiled = compiled
        self._loaded = functools.lru_cache(_HELD_PATCHES)(self._load)

    def _load(self, source: _Patched) -> _Loaded:
        patch = source.patch
        if Slot.MAGNITUDE not in patch:
            return _Loaded(load_delta(patch, patch.scale * source.strength, self._compiled))
        # DoRA is not linear in its strength, which blends the base with the whole result.
        delta = load_delta(patch, patch.scale, self._compiled)
        magnitudes = finite_values(patch, Slot.MAGNITUDE).reshape(-1)
        if magnitude_is_per_row(patch):
            return _Loaded(delta, row_magnitudes=magnitudes)
        squares = source.column_squares(delta).reshape(len(magnitudes), -1)  # a convolution's taps share one
        return _Loaded(delta, column_gains=_gains(magnitudes, squares.sum(axis=1)).repeat(squares.shape[1]))

    def patched(self, base: TensorStorage, patch: Patch, strength: float) -> TensorStorage:
        assert base.dtype is DType.F32
        if Slot.MAGNITUDE in patch:
            magnitude_is_per_row(patch)
        return replace(base, source=_Patched(base, patch, strength, self._loaded))
