"""The vector that a family's modulation layers multiply, as the timestep runs. docs/guided-rounding.md says why.

Arrays are [features, samples]. Only additions, products, quotients and square roots are used, each on its own: those
give the same bits on every system, and a library's sine or exponential does not.
"""

import functools
import math
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from readers.tensors.dtypes import Array
from readers.tensors.tensor import TensorStorage, chunks
from readers.tensors.values import values

END_SHARE = 0.02  # of the samples, for each end: references are at exactly 0, and sampling starts at 1
POOLED_SCALES = (0.0, 0.25, 0.5, 1.0, 1.0, 2.0)  # CLIP's values are about 1, and no text at all is zeros
_AT_ONCE = 1 << 15  # values, which then stay in the cache through a formula's many steps
_COSINE = [(-1) ** power / math.factorial(2 * power) for power in reversed(range(11))]
_SINE = [(-1) ** power / math.factorial(2 * power + 1) for power in reversed(range(11))]


class EmbedderError(Exception):
    """The file's layers are not those of the formula."""


def silu(x: Array) -> Array:
    """In place."""
    flat = x.reshape(-1)
    for start, count in chunks(flat.size, _AT_ONCE):
        part = flat[start : start + count]
        small = np.clip(part, -64, 64, dtype=np.float64) / -1024
        exponential = 1 + small * (1 + small * (1 / 2 + small / 6))
        for _ in range(10):
            exponential *= exponential
        part /= 1 + exponential
    return flat.reshape(x.shape)


@functools.cache
def frequencies(count: int, period: int = 10_000, shift: int = 0) -> Array:
    return np.array([float(Decimal(period) ** (Decimal(-at) / (count - shift))) for at in range(count)])


def waves(rates: Array, positions: Array) -> tuple[Array, Array]:
    """The cosine and the sine of each product."""
    cosines, sines = np.empty((2, len(rates), len(positions)), np.float32)
    for first, count in chunks(len(rates), max(1, _AT_ONCE // max(1, len(positions)))):
        rows = slice(first, first + count)
        turns = rates[rows, None] * positions / math.tau
        angles = (turns - np.rint(turns)) * math.tau
        squares = angles * angles
        cosines[rows], sines[rows] = np.polyval(_COSINE, squares), np.polyval(_SINE, squares) * angles
    return cosines, sines


class Embedder:
    """A model's layers, by their original names, and `count` samples of what a sampler gives them.

    With no samples nothing is read, so that a formula only checks the shapes.
    """

    def __init__(
        self,
        find: Callable[[str], TensorStorage | None],
        multiply: Callable[[TensorStorage, Array], Array],
        count: int = 0,
        seed: int = 0,
    ) -> None:
        self._find, self._multiply, self.count = find, multiply, count
        self._random = np.random.RandomState(seed)
        self.is_guessed = False  # something besides scalars has entered
        evenly = (np.arange(count) + self.uniform()) / count
        self.sigma: Array = np.clip(evenly * (1 + 2 * END_SHARE) - END_SHARE, 0, 1)

    def uniform(self, low: float = 0, high: float = 1) -> Array:
        return low + (high - low) * self._random.random_sample(self.count)

    def next_sigma(self) -> Array:
        """Which is 0 at the last step."""
        following: Array = self.sigma * np.maximum(self.uniform(-0.1, 1), 0)
        return following

    def guidance(self) -> Array:
        """Mostly 1 to 10. Inpainting models take 30 or more."""
        return np.asarray((1 + 9 * np.square(self.uniform())) * np.where(self.uniform() < 0.05, 10, 1))

    def pooled(self, features: int) -> Array:
        """A guess at a text encoder's pooled vector."""
        self.is_guessed = True
        scales = np.resize(POOLED_SCALES, self.count) * math.sqrt(12)
        return np.asarray((self._random.random_sample((features, self.count)) - 0.5) * scales, np.float32)

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def _tensor(self, name: str, dimensions: int, last_size: int | None = None) -> TensorStorage:
        if (tensor := self._find(name)) is None:
            raise EmbedderError(f"it has no readable {name}")
        if len(tensor.shape) != dimensions or not tensor.count or last_size not in (None, tensor.shape[-1]):
            raise EmbedderError(f"{name} has the unexpected shape {list(tensor.shape)}")
        return tensor

    def columns(self, layer: str) -> int:
        return self._tensor(f"{layer}.weight", 2).shape[1]

    def vector(self, name: str, features: int) -> Array:
        tensor = self._tensor(name, 1, features)
        return values(tensor).astype(np.float32)[:, None] if self.count else np.empty((features, 0), np.float32)

    def any_row(self, name: str, features: int | None = None) -> Array:
        """Of a table."""
        table = self._tensor(name, 2, features)
        height, width = table.shape
        rows = (values(table, int(row) * width, width) for row in self.uniform(0, height))
        return np.array(list(rows), np.float32).reshape(self.count, width).T.copy()

    def linear(self, layer: str, x: Array) -> Array:
        weight = self._tensor(f"{layer}.weight", 2, len(x))
        y = self._multiply(weight, x) if self.count else np.empty((weight.shape[0], 0), np.float32)
        if self.has(f"{layer}.bias"):
            y += self.vector(f"{layer}.bias", len(y))
        return y

    def mlp(self, layers: tuple[str, ...], x: Array) -> Array:
        first, second = layers
        return self.linear(second, silu(self.linear(first, x)))

    def of_scalar(self, layers: tuple[str, ...], positions: Array, period: int = 10_000) -> Array:
        """The usual embedding: cosines, then sines, and two layers."""
        return self.mlp(layers, np.vstack(waves(frequencies(self.columns(layers[0]) // 2, period), positions)))

    def of_text(self, layers: tuple[str, ...]) -> Array:
        return self.mlp(layers, self.pooled(self.columns(layers[0])))


def added(total: Array, more: Array) -> Array:
    """In place."""
    if total.shape != more.shape:
        raise EmbedderError(f"its embedders give {len(total)} and {len(more)} values")
    total += more
    return total


class TimeFed(NamedTuple):
    """The layers whose whole names match a pattern, and the formula of their input."""

    layers: str
    inputs: Callable[..., Array]  # of an `Embedder`, and of the pattern's named groups
    samples: int = 1536  # the fastest of the usual waves turns 160 times
