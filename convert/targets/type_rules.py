"""Rules by which a loader keeps a weight from the type that `--type` asks for."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from convert.models.family import Family, Fragments
from convert.reasons import Choice, Reason
from convert.weights import Weight
from readers.tensors.dtypes import DType


@functools.cache
def _pattern(fragments: Fragments) -> str:
    return "|".join(fragment.replace(".", r"\.") for fragment in fragments)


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
        return bool(fragments) and self.matches(_pattern(fragments))


class Rule(NamedTuple):
    reason: str
    applies: Callable[[Candidate], object]
    type_for: Callable[[Candidate], DType]


def first_that_applies(rules: tuple[Rule, ...], candidate: Candidate) -> Choice | None:
    for rule in rules:
        if rule.applies(candidate):
            return Choice(rule.type_for(candidate), Reason(rule.reason))
    return None
