"""Fitting lines to a terminal's width, without breaking a word, a name or anything that is there to be pasted."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from convert.views.listing import Table, TableLine, aligned

_QUOTED = r"""(?<!\w)"[^"]*"|\$?(?<!\w)'[^']*'"""  # for the shells of Windows, or for the others
_VALUE = rf"""(?:{_QUOTED}|[^\s'"-])+"""
# What stays on one line. If that is too long, the terminal wraps it, and it can still be copied whole.
_COMMAND = r"sd-cli .*|`[^`]*`\S*"
_FLAGS = rf"--[\w-]+(?:(?: {_VALUE})? --[\w-]+)*(?: {_VALUE})?\S*"
_SIZE = r"\(?[\d.]+ (?:[kMGT]|Gi)?B\b\S*"
_WORD = re.compile(rf"{_COMMAND}|{_FLAGS}|{_SIZE}|(?:{_QUOTED}|\S)+")
_NAME_PART = re.compile(r"(?:\{[^{}]*\}|[^./])*[./]*")  # a range of numbers has dots of its own
_NARROWEST = 24  # of a column of names or of prose
_ELIDED = "..."


def _filled(words: Iterable[str], width: int, separator: str) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1]) + len(separator) + len(word) <= width:
            lines[-1] += separator + word
        else:
            lines.append(word)
    return lines


def _prose(line: str, width: int) -> Iterator[str]:
    if len(line) <= width:
        yield line
        return
    indent = line[: len(line) - len(line.lstrip())]
    first, *rest = _filled(_WORD.findall(line), width - len(indent) - 2, " ")
    yield indent + first
    yield from (f"{indent}  {more}" for more in rest)


def _without_repeats(name: str, above: str, width: int) -> str:
    """The start of a name gives way where it repeats the one above, as little of it as will do."""
    for part in _NAME_PART.finditer(name):
        if len(name) <= width or not above.startswith(name[: part.end()]):
            break
        if len(_ELIDED) + len(name) - part.end() <= width:
            return _ELIDED + name[part.end() :]
    return name


def _narrowed(widths: list[int], alignments: str, room: int) -> list[int]:
    """The widest columns of text give up their room first."""
    widths = list(widths)
    texts = [index for index, side in enumerate(alignments) if side == "<"]
    while sum(widths) > room and texts and widths[widest := max(texts, key=widths.__getitem__)] > _NARROWEST:
        widths[widest] -= 1
    return widths


def _cell_lines(cell: str, above: str, width: int) -> list[str]:
    if len(cell) <= width:
        return [cell]
    if " " in cell:
        return _filled(_WORD.findall(cell), width, " ")
    first, *rest = _filled(_NAME_PART.findall(_without_repeats(cell, above, width)), width, "")
    return [first, *(f" {more}" for more in _filled(rest, width - 1, "") if more)]


def _table(table: Table, width: int) -> Iterator[str]:
    natural = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
    widths = _narrowed(natural, table.alignments, width - 2 * len(natural))
    above: Sequence[str] = [""] * len(widths)
    for row in table.rows:
        cells = map(_cell_lines, row, above, widths)
        for parts in itertools.zip_longest(*cells, fillvalue=""):
            yield aligned(parts, table.alignments, widths)
        above = row


def fitted(lines: Iterable[str], width: int) -> Iterator[str]:
    for table, group in itertools.groupby(lines, lambda line: line.table if isinstance(line, TableLine) else None):
        shown = list(group)
        if table is None:
            yield from (part for line in shown for part in _prose(line, width))
        elif max(map(len, shown)) <= width:
            yield from shown
        else:
            yield from _table(Table(table.rows[: len(shown)], table.alignments), width)
