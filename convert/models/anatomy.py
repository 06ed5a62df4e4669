"""Which tensors a whole model has: the evidence behind a verdict of `yes`."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from readers.tensors.tensor import Shape

Names = tuple[str, ...]
Shapes = Mapping[str, Shape]
Expected = Iterator[str]  # the names that a model must have
Respellings = tuple[tuple[str, str], ...]  # patterns and their replacements, applied in order


def plain(*layers: str) -> Names:
    return tuple(f"{layer}.weight" for layer in layers)


def biased(*layers: str) -> Names:
    return tuple(f"{layer}.{leaf}" for layer in layers for leaf in ("weight", "bias"))


def under(modules: str | Iterable[str], *names: str) -> Names:
    """These names in each of the modules."""
    modules = [modules] if isinstance(modules, str) else modules
    return tuple(f"{module}.{name}" for module in modules for name in names)


def respelled(name: str, respellings: Respellings) -> str:
    for pattern, replacement in respellings:
        name = re.sub(pattern, replacement, name)
    return name


class Census:
    """The names and shapes that a file has."""

    def __init__(self, shapes: Shapes) -> None:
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
        """A stack's blocks: as many as there are, numbered from 0. So one that is missing in the middle is listed."""
        children = {name[len(stack) + 1 :].partition(".")[0] for name in self.starting(f"{stack}.")}
        return [f"{stack}.{number}" for number in range(max(least, sum(map(str.isdigit, children))))]

    def modules(self, pattern: str) -> list[str]:
        """The different starts of names that match."""
        return list(dict.fromkeys(found[0] for name in self._ordered if (found := re.match(pattern, name))))

    def widens(self, convolution: str) -> bool:
        """Whether it changes the number of channels, so that its residual block has another on its short cut."""
        return len(set(self.shapes.get(convolution, ())[:2])) == 2

    def all_or_none(self, *names: str) -> Names:
        """These names, if the file has any of them: for a piece that only some models of a family have."""
        return names if any(name in self.shapes for name in names) else ()


@dataclass(frozen=True)
class Anatomy:
    """The tensors of a family's whole model, under its original names."""

    expected: Callable[[Census], Expected]  # for the depth and the optional pieces that a file has
    width: str  # a tensor whose first size is the model's width
    block: str  # a pattern for the blocks that count as its depth
    extras: Names = ()  # first parts of other names that are no cause for doubt
    respellings: Respellings = ()  # from its other spellings
    is_exhaustive: bool = False  # it has every name; else some models have more inside its modules

    def census(self, shapes: Shapes) -> Census:
        return Census({respelled(name, self.respellings): shape for name, shape in shapes.items()})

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
        shape = found.shapes.get(self.width)
        return shape[0] if shape else 0, len(found.modules(self.block))
