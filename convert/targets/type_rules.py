"""Rules by which a loader keeps a weight from the type that `--type` asks for."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from convert.models.family import Family, Fragments, is_among
from convert.reasons import Choice, Reason
from convert.weights import Weight
from readers.tensors.dtypes import DType


@dataclass(frozen=True, slots=True)
class Candidate:
    """A weight that `--type` would give the type `wanted`. `name` is the weight's within its component."""

    name: str
    weight: Weight
    part: str | None
    family: Family | None
    wanted: DType

    @property
    def rank(self) -> int:
        return len(self.weight.shape)

    @property
    def count(self) -> int:
        return self.weight.values.count

    def matches(self, pattern: str) -> bool:
        return re.search(pattern, self.name) is not None

    def is_among(self, fragments: Fragments) -> bool:
        return is_among(self.name, fragments)


class Rule(NamedTuple):
    """The type of the weights that it applies to, and why."""

    reason: str
    applies: Callable[[Candidate], object]
    dtype: DType | Callable[[Candidate], DType]


def first_that_applies(rules: tuple[Rule, ...], candidate: Candidate) -> Choice | None:
    for rule in rules:
        if rule.applies(candidate):
            return Choice(rule.dtype(candidate) if callable(rule.dtype) else rule.dtype, Reason(rule.reason))
    return None
