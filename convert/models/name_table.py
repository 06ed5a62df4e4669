"""Tables that translate one spelling of a model's names to another, and back.

A row's names are the starts of tensors' names, up to a dot. `{}` stands for the first number, a block's.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from readers.tensors.tensor import Shape

_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass(frozen=True)
class Rename:
    old: str
    new: str


@dataclass(frozen=True)
class Swap:
    """A renaming under which the first and second half of the rows trade places."""

    old: str
    new: str


@dataclass(frozen=True)
class Transpose:
    """A renaming of a matrix that one side multiplies from the left, and the other from the right."""

    old: str
    new: str


@dataclass(frozen=True)
class Reshape:
    """A renaming under which the values stay in order. In each shape, -1 stands for their number."""

    old: str
    new: str
    old_shape: Shape
    new_shape: Shape


@dataclass(frozen=True)
class Fuse:
    """The pieces' rows, end to end. `shares` are their proportions where they differ, for the way back."""

    pieces: tuple[str, ...]
    whole: str
    shares: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Split:
    whole: str
    pieces: tuple[str, ...]
    shares: tuple[int, ...] | None = None


Row: TypeAlias = Rename | Swap | Transpose | Reshape | Fuse | Split


def _sides(row: Row) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names that a row takes, and those that it gives."""
    match row:
        case Fuse():
            return row.pieces, (row.whole,)
        case Split():
            return (row.whole,), row.pieces
    return (row.old,), (row.new,)


def _made(like: Row, taken: tuple[str, ...], given: tuple[str, ...]) -> Row:
    if not isinstance(like, Fuse | Split):
        return replace(like, old=taken[0], new=given[0])
    return Fuse(taken, given[0], like.shares) if len(taken) > 1 else Split(taken[0], given, like.shares)


def _reversed(row: Row) -> Row:
    if isinstance(row, Reshape):
        return Reshape(row.new, row.old, row.new_shape, row.old_shape)
    taken, given = _sides(row)
    return _made(row, given, taken)


def within(old: str, new: str, *rows: Row) -> list[Row]:
    """Rows for the layers inside a module that is called `old`, and then `new`."""
    found = []
    for row in rows:
        taken, given = _sides(row)
        found.append(_made(row, tuple(f"{old}.{name}" for name in taken), tuple(f"{new}.{name}" for name in given)))
    return found


def kept(*names: str) -> list[Row]:
    """Rows for what both spellings call the same."""
    return [Rename(name, name) for name in names]


class Match(NamedTuple):
    row: Row
    piece: int  # which of a fused tensor's pieces it is
    names: tuple[str, ...]  # several only for a split


class Table:
    """The row with the longest name decides, and a block's own row goes before that of every block."""

    def __init__(self, *rows: Row) -> None:
        self.rows = rows
        self._by_start = {start: (row, piece) for row in rows for piece, start in enumerate(_sides(row)[0])}

    @property
    def words(self) -> set[str]:
        """Every part of a name that it knows, on either side."""
        return {word for row in self.rows for names in _sides(row) for name in names for word in name.split(".")}

    def reversed(self) -> "Table":
        return Table(*map(_reversed, self.rows))

    def match(self, name: str) -> Match | None:
        start = name
        while start:
            number = _NUMBER.search(start)
            found = self._by_start.get(start) or self._by_start.get(_NUMBER.sub("{}", start, 1))
            if found:
                row, piece = found
                starts = (new.replace("{}", number[0]) if number else new for new in _sides(row)[1])
                return Match(row, piece, tuple(new + name[len(start) :] for new in starts))
            start = start.rpartition(".")[0]
        return None

    def new_name(self, name: str) -> str:
        """Of the tensor that gets this one's first row. A name without a row stays as it is."""
        found = self.match(name)
        return found.names[0] if found else name

    def uncovered(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.match(name) is None]


# Some tables depend on a model's depth or width, so each is made from its names and shapes, in either spelling.
Translation: TypeAlias = Callable[[Mapping[str, Shape]], Table]
