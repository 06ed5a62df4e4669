"""Tables that translate one spelling of a model's names to another, and back.

A row's names are the starts of tensors' names, up to a dot. `{}` stands for the first number, a block's.
"""

import copy
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

from convert.models.anatomy import Names, Shapes, under
from readers.tensors.tensor import Shape

_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


class Row:
    """Takes the tensors called `old`, and gives those called `new`.

    Where a side has several, they are pieces, and `shares` are the proportions of their rows.
    """

    def __init__(self, old: str | Names, new: str | Names, shares: tuple[int, ...] | None = None) -> None:
        self.old = (old,) if isinstance(old, str) else old
        self.new = (new,) if isinstance(new, str) else new
        self.shares = shares or (1,) * max(len(self.old), len(self.new))

    def reversed(self) -> "Row":
        return type(self)(self.new, self.old)


class Rename(Row):
    """The values stay as they are."""


class Swap(Row):
    """A renaming under which the first and second half of the rows trade places."""


class Transpose(Row):
    """A renaming of a matrix that one side multiplies from the left, and the other from the right."""


class Reshape(Row):
    """A renaming under which the values stay in order. In each shape, -1 stands for the size that is left."""

    def __init__(self, old: str | Names, new: str | Names, old_shape: Shape, new_shape: Shape) -> None:
        super().__init__(old, new)
        self.old_shape, self.new_shape = old_shape, new_shape

    def reversed(self) -> Row:
        return Reshape(self.new, self.old, self.new_shape, self.old_shape)


class Fuse(Row):
    """The pieces' rows, end to end."""

    def reversed(self) -> Row:
        return Split(self.new, self.old, self.shares)


class Split(Row):
    """One tensor's rows, cut into pieces."""

    def reversed(self) -> Row:
        return Fuse(self.new, self.old, self.shares)


def within(old: str, new: str, *rows: Row) -> list[Row]:
    """Rows for the layers inside a module that is called `old`, and then `new`."""
    inner = list(map(copy.copy, rows))
    for row in inner:
        row.old, row.new = under(old, *row.old), under(new, *row.new)
    return inner


def kept(*names: str) -> list[Row]:
    """Rows for what both spellings call the same."""
    return [Rename(name, name) for name in names]


class Match(NamedTuple):
    """The row that takes a tensor, and the names that it gives it."""

    row: Row
    piece: int  # which of a fused tensor's pieces it is
    names: tuple[str, ...]  # several only for a split


class NameTable:
    """Rows that translate a model's names.

    The row with the longest name decides, and a block's own row goes before that of every block.
    """

    def __init__(self, *rows: Row) -> None:
        self.rows = rows
        self._by_start = {start: (row, piece) for row in rows for piece, start in enumerate(row.old)}

    @property
    def words(self) -> set[str]:
        """Every part of a name that it knows, on either side."""
        return {word for row in self.rows for name in row.old + row.new for word in name.split(".")}

    def reversed(self) -> "NameTable":
        return NameTable(*(row.reversed() for row in self.rows))

    def match(self, name: str) -> Match | None:
        start = name
        while start:
            number = _NUMBER.search(start)
            found = self._by_start.get(start) or self._by_start.get(_NUMBER.sub("{}", start, 1))
            if found:
                row, piece = found
                starts = (new.replace("{}", number[0]) if number else new for new in row.new)
                return Match(row, piece, tuple(new + name[len(start) :] for new in starts))
            start = start.rpartition(".")[0]
        return None

    def new_name(self, name: str) -> str:
        """The name of the tensor that gets this one's first values. A name without a row stays as it is."""
        found = self.match(name)
        return found.names[0] if found else name

    def uncovered(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.match(name) is None]


# Some tables depend on a model's depth or width, so each is made from its names and shapes, in either spelling.
Translation: TypeAlias = Callable[[Shapes], NameTable]
