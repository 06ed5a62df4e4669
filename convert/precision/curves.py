"""A model's time-fed layers, and the curve that each one's input runs along."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from convert.models.inventory import Component, components_of
from convert.models.parts import DIFFUSION
from convert.models.time_curve import Embedder, EmbedderError
from convert.weights import Draft, Weight
from readers.errors import blame
from readers.tensors.dtypes import Array
from readers.tensors.tensor import CHUNK_VALUES, TensorStorage
from readers.text import listed
from writers.encodings.decoding import floats_of
from writers.encodings.directions import GUESSED, KNOWN, Directions
from writers.encodings.products import RightFactor
from writers.workers import for_each_chunk

HELD_OUT = 32  # timesteps at which errors are measured, and which no rounding has seen
DISTURBANCE = 0.05  # of the embedder's weights: more than BF16 does to them, and as much as a strong LoRA

Multiply = Callable[[Array], Array]


def _quickly_by(right: Array) -> Multiply:
    """For figures that decide no byte, and so need no kernel."""
    columns = np.ascontiguousarray(right.T)
    return lambda left: np.einsum("ik,jk->ij", left, columns)


def _exactly_by(right: Array) -> Multiply:
    return RightFactor(right, compiled=True).multiplied_by


def _disturbed_by(right: Array) -> Multiply:
    multiply = _exactly_by(right)

    def disturbed(left: Array) -> Array:
        size = DISTURBANCE * math.sqrt(3 * math.fsum(np.square(left[0], dtype=np.float64)) / left.shape[1])
        seed = int(left.view(np.uint32).sum(dtype=np.uint32))
        return multiply(left + np.random.RandomState(seed).uniform(-size, size, left.shape))

    return disturbed


@dataclass(eq=False)
class Curve:
    """A formula on one model's layers. Each of its figures is computed when it is first needed."""

    formula: Callable[[Embedder], Array]
    samples: int
    layers: dict[str, TensorStorage]
    is_guessed: bool
    threads: int | None = None
    takes_importance: bool = False  # its embedder is quantized, and a matrix would change how

    def _inputs(self, count: int, seed: int, by: Callable[[Array], Multiply]) -> Array:
        def multiply(weight: TensorStorage, x: Array) -> Array:
            (height, length), by_x = weight.shape, by(x)
            y = np.empty((height, count), np.float32)

            def work(_: int, start: int, total: int) -> None:
                with blame(tensor=weight.name):
                    rows = floats_of(weight, start, total, compiled=False).reshape(-1, length)
                with np.errstate(all="ignore"):
                    y[start // length :][: len(rows)] = by_x(rows)

            for_each_chunk([weight], work, self.threads, "measure", lambda _: max(1, CHUNK_VALUES // length) * length)
            return y

        with np.errstate(all="ignore"):
            return np.ascontiguousarray(self.formula(Embedder(self.layers.get, multiply, count, seed)), np.float32)

    @functools.cached_property
    def directions(self) -> Directions | None:
        """None if the embedder gives zeros, or NaN."""
        return Directions.of_inputs(self._inputs(self.samples, 0, _exactly_by), GUESSED if self.is_guessed else KNOWN)

    def find_directions(self) -> Directions | None:
        return self.directions

    def prepare(self, guides: bool) -> None:
        """Before a pass, so that its threads share this work and none waits for it."""
        _ = self.outputs, guides and self.directions

    @functools.cached_property
    def outputs(self) -> Multiply:
        """From some rows of a layer, to what they give at the held-out timesteps."""
        return _quickly_by(self._inputs(HELD_OUT, 1, _quickly_by))

    @functools.cached_property
    def disturbed_outputs(self) -> Multiply:
        """The same where the embedder is not quite the one that was rounded for."""
        return _exactly_by(self._inputs(HELD_OUT, 1, _disturbed_by))


@dataclass
class CurveError:
    """Of a time-fed layer along its curve, from some of its rows."""

    curve: Curve
    _by_run: dict[int, tuple[float, float]] = field(default_factory=dict)

    def add(self, first: int, true: Array, found: Array) -> None:
        with np.errstate(all="ignore"):
            error, signal = (np.square(self.curve.outputs(each), dtype=float).sum() for each in (found - true, true))
        self._by_run[first] = error, signal

    @property
    def relative_rmse(self) -> float | None:
        error, signal = (math.fsum(sums[side] for sums in self._by_run.values()) for side in (0, 1))
        return float(f"{math.sqrt(error / signal):.3g}") if 0 < signal < math.inf and math.isfinite(error) else None


def _is_real(weight: Weight) -> bool:
    return weight.has_numbers and weight.values.dtype.is_real


class DiffusionModel(NamedTuple):
    component: Component
    named: list[tuple[str, Weight]]  # by their original names, which a fused weight's pieces share


def diffusion_model(draft: Draft) -> DiffusionModel | None:
    if draft.model is None or draft.model.kind != DIFFUSION:
        return None
    component = components_of(draft.model, draft.shapes)[0]
    weights = {weight.name: weight for weight in draft.weights}
    named = [(component.original_name(name), weights[component.prefix + name]) for name in component.shapes]
    return DiffusionModel(component, named)


@dataclass(frozen=True)
class TimeFedLayers:
    """Layers that share their input, and the `embedder` that makes it. Or else why that cannot be computed."""

    weights: Sequence[Weight]
    formula: Callable[[Embedder], Array]
    samples: int
    identity: Hashable
    embedder: dict[str, Weight] = field(default_factory=dict)
    is_guessed: bool = False
    obstacle: str | None = None

    def curve(self, rounded: Mapping[Weight, TensorStorage], threads: int | None = None) -> Curve:
        """`rounded` has those of the embedder that will not be as they are."""
        layers = {
            name: replace(rounded.get(weight, weight.values), name=weight.source_name)
            for name, weight in self.embedder.items()
        }
        return Curve(self.formula, self.samples, layers, self.is_guessed, threads)


def _tried(layers: TimeFedLayers, named: dict[str, Weight], strangers: Sequence[str]) -> TimeFedLayers:
    used: dict[str, Weight] = {}

    def find(name: str) -> TensorStorage | None:
        if name not in named or not _is_real(named[name]):
            return None
        return used.setdefault(name, named[name]).values

    model = Embedder(find, lambda weight, x: x)
    try:
        if strangers:  # they may well add to the vector
            raise EmbedderError(f"it has modules that its family does not: {listed(strangers, 3)}")
        length = len(layers.formula(model))
        if odd := next((weight for weight in layers.weights if weight.shape[1] != length), None):
            raise EmbedderError(f"its embedder gives {length} values, and {odd.name} takes {odd.shape[1]}")
    except EmbedderError as error:
        return replace(layers, obstacle=str(error))
    return replace(layers, embedder=used, is_guessed=model.is_guessed)


def time_fed_layers(draft: Draft) -> Iterator[TimeFedLayers]:
    """Reads no weight."""
    if not (found := diffusion_model(draft)):
        return
    component, named = found.component, dict(found.named)
    if not (family := component.family) or not family.time_fed:
        return
    strangers = family.anatomy.strangers(component.census) if family.anatomy else []
    matrices = {name: weight for name, weight in named.items() if len(weight.shape) == 2 and weight.values.count}
    for time_fed in family.time_fed:
        pattern, groups = re.compile(rf"(?:{time_fed.layers})\.weight"), defaultdict(list)
        for name, weight in matrices.items():
            if (match := pattern.fullmatch(name)) and _is_real(weight):
                groups[tuple(match.groupdict().items())].append(weight)
        for arguments, weights in groups.items():
            formula = functools.partial(time_fed.inputs, **dict(arguments))
            yield _tried(TimeFedLayers(weights, formula, time_fed.samples, (time_fed, arguments)), named, strangers)
