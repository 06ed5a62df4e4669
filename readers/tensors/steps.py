"""The steps that most schemes are made of. A computed tensor names its last one, so that a kernel can take it over."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from readers.tensors.dtypes import Array
from readers.tensors.tensor import TensorStorage


class Pairs(NamedTuple):
    """Each byte of `packed` gives two values, from a float32 table [256, 2]."""

    packed: TensorStorage
    table: Callable[[], Array]


class Factors(NamedTuple):
    """(level - zero) * scale, where each `run` of values has the next scale and zero.

    With `groups`, a run has `per_run` of those, and each place in it takes the one that is named there.
    """

    levels: TensorStorage
    scales: TensorStorage
    zeros: TensorStorage | None
    run: int
    groups: Callable[[], Array] | None = None
    per_run: int = 1


class Rounding(NamedTuple):
    """To the nearest whole number that an int8 holds with either sign."""

    exact: TensorStorage


class Rotation(NamedTuple):
    """ConvRot."""

    unrotated: TensorStorage
    run: int


Step: TypeAlias = Pairs | Factors | Rounding | Rotation
