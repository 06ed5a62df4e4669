"""Which tensors a whole model has: the evidence behind a verdict of `yes`."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from readers.tensors.tensor import Shape

Names = tuple[str, ...]
Shapes = Mapping[str, Shape]


def plain(*layers: str) -> Names:
    return tuple(f"{layer}.weight" for layer in layers)


def biased(*layers: str) -> Names:
    return tuple(f"{layer}.{leaf}" for layer in layers for leaf in ("weight", "bias"))


def under(modules: str | Iterable[str], *names: str) -> Names:
    """These names in each of the modules."""
    modules = [modules] if isinstance(modules, str) else modules
    return tuple(f"{module}.{name}" for module in modules for name in names)


class Census:
    """The names that are there."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = shapes
        self._ordered = sorted(shapes)

    def starting(self, start: str) -> Iterable[str]:
        later = range(bisect.bisect_left(self._ordered, start), len(self._ordered))
        return itertools.takewhile(lambda name: name.startswith(start), map(self._ordered.__getitem__, later))

    def has(self, start: str) -> bool:
        return any(True for _ in self.starting(start))

    def columns(self, prefix: str, ending: str) -> list[int]:
        return [size for name in self.starting(prefix) if name.endswith(ending) for size in self.shapes[name][1:2]]

    def blocks(self, stack: str, least: int = 1) -> list[str]:
        """As many as there are, numbered from 0. So if one in the middle is missing, it is among these."""
        children = {name[len(stack) + 1 :].partition(".")[0] for name in self.starting(f"{stack}.")}
        return [f"{stack}.{number}" for number in range(max(least, sum(map(str.isdigit, children))))]

    def modules(self, pattern: str) -> list[str]:
        """The different starts of names that match."""
        return list(dict.fromkeys(found[0] for name in self._ordered if (found := re.match(pattern, name))))

    def all_or_none(self, *names: str) -> Names:
        """For a piece that only some models of a family have."""
        return names if any(name in self.shapes for name in names) else ()


@dataclass(frozen=True)
class Anatomy:
    """`expected` gives the names that a model must have, for its depth and its optional pieces."""

    expected: Callable[[Census], Iterable[str]]
    width: str  # a tensor whose first size is the model's width
    block: str  # a pattern for the blocks that count as its depth
    extras: Names = ()  # first parts of other names that are no cause for doubt
    respellings: tuple[tuple[str, str], ...] = ()  # patterns for spellings that both loaders take too, and ours
    is_exhaustive: bool = False  # it has every name; else some models have more inside its modules

    def census(self, shapes: Mapping[str, Shape]) -> Census:
        for pattern, replacement in self.respellings:
            shapes = {re.sub(pattern, replacement, name): shape for name, shape in shapes.items()}
        return Census(shapes)

    def missing(self, found: Census) -> list[str]:
        return [name for name in dict.fromkeys(self.expected(found)) if name not in found.shapes]

    def strangers(self, found: Census) -> list[str]:
        """What the family does not have: the modules of a variant, which a loader may ignore."""
        if self.is_exhaustive:
            others = found.shapes.keys() - set(self.expected(found))
            return sorted(name for name in others if name.partition(".")[0] not in self.extras)
        known = {name.partition(".")[0] for name in self.expected(found)} | set(self.extras)
        return sorted({name.partition(".")[0] for name in found.shapes} - known)

    def size(self, found: Census) -> tuple[int, int]:
        """The width and the depth."""
        return (*found.shapes.get(self.width, ()), 0)[0], len(found.modules(self.block))
