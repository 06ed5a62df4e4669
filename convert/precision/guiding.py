"""--rounding auto: giving guides to the weights whose inputs we know. docs/guided-rounding.md has the method."""

import functools
import zlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from convert.options import NEAREST, Options
from convert.precision.choice import Chosen
from convert.precision.curves import Curve, TimeFedLayers
from convert.precision.planned import Planned
from convert.remarks import Note, Remark
from convert.weights import Weight
from readers.tensors.dtypes import FP8, Array
from readers.tensors.tensor import CHUNK_VALUES, TensorStorage
from readers.text import counted
from writers.encodings.decoding import floats_of
from writers.encodings.directions import Directions
from writers.encodings.guide import Guide
from writers.encodings.meter import sampled_rows

CHANGE_RUN_ROWS = 20  # which finds ranks up to 128, with rows to spare for a test


def _change_in(weight: Weight, rows: range) -> Array:
    """What the LoRAs added to these rows."""
    assert weight.unpatched
    span = rows.start * weight.shape[-1], len(rows) * weight.shape[-1]
    after, before = (floats_of(each, *span, compiled=False) for each in (weight.values, weight.unpatched))
    return np.asarray(after - before).reshape(len(rows), -1)


def _lora_directions(weight: Weight, curve: Curve | None) -> Directions | None:
    """The rows of a change span what its down factors do, however it was stored, stacked and fused."""
    runs = sampled_rows(weight.values.count // weight.shape[-1], CHANGE_RUN_ROWS)
    with np.errstate(all="ignore"):
        own = Directions.spanning(np.concatenate([_change_in(weight, run) for run in runs]))
    of_time = curve.directions if curve else None
    return of_time | own if of_time and own else of_time or own


def was_quantized(weight: Weight) -> bool:
    """Then its values lie on levels, and a small change would be rounded back to them."""
    return weight.was_packed or any(origin.dtype.is_quantized or origin.dtype in FP8 for origin in weight.origins)


def _for_its_lora(planned: Planned) -> Planned:
    weight = planned.weight
    has_rows = len(weight.shape) > 1 and 0 < weight.shape[-1] <= CHUNK_VALUES and weight.values.count
    if not (weight.has_lora and was_quantized(weight) and has_rows):
        return planned
    find = functools.partial(_lora_directions, weight, planned.curve if planned.follows_its_curve else None)
    seed = zlib.crc32(weight.source_name.encode()) | 1
    return planned._replace(guide=replace(planned.guide or Guide(), find_directions=find, seed=seed))


def _as_held(planned: Planned) -> TensorStorage:
    values = replace(planned.weight.values, name=planned.weight.name)
    assert planned.encoding
    return planned.encoding.decode(planned.encoding.encode(values, compiled=False, guide=planned.guide))


@dataclass(frozen=True)
class Guiding:
    """The pass. `curves` keeps each for all the choices and outputs that hold its embedder alike."""

    options: Options
    time_fed: Sequence[TimeFedLayers]
    curves: dict[Hashable, Curve] = field(default_factory=dict)

    def _curves(self, planned: Sequence[Planned]) -> dict[Weight, Curve]:
        by_weight = {each.weight: each for each in planned}
        fed = {weight for layers in self.time_fed for weight in layers.weights}
        found: dict[Weight, Curve] = {}
        for layers in self.time_fed:
            if layers.obstacle:
                continue
            # One that is time-fed itself will give nearly what it gives now.
            rounded = {w: by_weight[w] for w in layers.embedder.values() if w not in fed and not by_weight[w].is_exact}
            key = layers.identity, *((w.source_name, each.encoding) for w, each in rounded.items())
            if key not in self.curves:
                held = {weight: _as_held(self._guided(each, None)) for weight, each in rounded.items()}
                self.curves[key] = layers.curve(held, self.options.threads)
                self.curves[key].takes_importance = any(each.takes_importance for each in rounded.values())
            found |= dict.fromkeys(layers.weights, self.curves[key])
        return found

    def _guided(self, planned: Planned, curve: Curve | None) -> Planned:
        if not (planned.encoding and planned.encoding.levels):
            return planned
        planned = planned._replace(curve=curve)
        if self.options.rounding == NEAREST:
            return planned
        if curve and planned.takes_importance:
            guide = replace(planned.guide or Guide(), find_directions=curve.find_directions, needs_exact_inputs=True)
            planned = planned._replace(guide=guide)
        return _for_its_lora(planned)

    def _remarks(self, planned: Sequence[Planned]) -> Iterator[Remark]:
        if count := sum(each.follows_its_curve for each in planned):
            layers = counted(count, "modulation layer")
            yield Note(f"{layers} rounded so that the errors cancel at every timestep; --rounding nearest does not")
        searched = {each.weight for each in planned if each.takes_importance}
        obstacles = (each.obstacle for each in self.time_fed if not searched.isdisjoint(each.weights))
        if self.options.rounding != NEAREST and (obstacle := next(filter(None, obstacles), None)):
            yield Note(f"modulation layers are rounded to nearest, as {obstacle}")

    def __call__(self, chosen: Chosen) -> Chosen:
        curves = self._curves(chosen.planned)
        planned = tuple(self._guided(each, curves.get(each.weight)) for each in chosen.planned)
        return Chosen(planned, (*chosen.remarks, *self._remarks(planned)))
