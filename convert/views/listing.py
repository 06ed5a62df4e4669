"""Tables of tensors, whole or with repeated layers folded."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from readers.text import listed, printable, shorten, size_text

MOST_LINES = 70
_NUMBER = re.compile(r"(?<![^._])\d{1,9}(?![^._])")


@dataclass(frozen=True, eq=False)
class Table:
    rows: list[list[str]]
    alignments: str  # `<` or `>` for each column


class TableLine(str):
    """A row as a pipe gets it. It knows its table, so that a terminal that is too narrow can lay that out again."""

    table: Table


def aligned(cells: Sequence[str], alignments: str, widths: Sequence[int]) -> str:
    padded = (f"{cell:{side}{width}}" for cell, side, width in zip(cells, alignments, widths, strict=True))
    return f"  {'  '.join(padded)}".rstrip()


def table(rows: Sequence[Sequence[str]], alignments: str, widest: int = 90) -> list[str]:
    whole = Table([list(map(printable, row)) for row in rows], alignments)
    widths = [min(widest, max(map(len, column))) for column in zip(*whole.rows, strict=True)]
    lines = [TableLine(aligned(cells, alignments, widths)) for cells in whole.rows]
    for line in lines:
        line.table = whole
    return list(lines)


def each(tensors: list[dict[str, Any]]) -> list[str]:
    return table([(t["name"], t["type"], str(list(t["shape"])), size_text(t["nbytes"])) for t in tensors], "<<<>")


def _numbers(found: Iterable[str]) -> str:
    numbers = sorted(set(map(int, found)))
    if len(numbers) == 1:
        return str(numbers[0])
    return f"{{{numbers[0]}..{numbers[-1]}}}" if len(numbers) > 2 else f"{{{numbers[0]},{numbers[1]}}}"


def _row(pattern: str, members: list[dict[str, Any]]) -> tuple[str, ...]:
    columns = iter(zip(*(_NUMBER.findall(tensor["name"]) for tensor in members), strict=False))
    name = re.sub("\0", lambda _: _numbers(next(columns, "0")), pattern)
    shapes = dict.fromkeys(str(list(tensor["shape"])) for tensor in members)
    shape = " ".join(shapes) if len(shapes) < 3 else f"{len(shapes)} shapes"
    types = listed(dict.fromkeys(tensor["type"] for tensor in members), 3)
    count = f"{len(members):,} x" if len(members) > 1 else ""
    return shorten(name), count, types, shape, size_text(sum(tensor["nbytes"] for tensor in members))


def folded_rows(tensors: list[dict[str, Any]], most_lines: int = MOST_LINES) -> list[tuple[str, ...]]:
    """Rows that names share if they differ only in numbers; then if only in their deepest levels, until all fit."""
    patterns: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for tensor in tensors:
        name = printable(tensor["name"])
        patterns[_NUMBER.sub("\0", name) if len(tensors) > min(20, most_lines) else name].append(tensor)
    depth = min(16, max(pattern.count(".") for pattern in patterns))
    while len(patterns) > most_lines and depth:
        merged: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for pattern, members in patterns.items():
            parts = pattern.split(".")
            merged[".".join([*parts[:depth], "*"]) if len(parts) > depth else pattern] += members
        patterns, depth = merged, depth - 1
    return [_row(pattern, members) for pattern, members in list(patterns.items())[: 2 * most_lines]]


def folded(tensors: list[dict[str, Any]]) -> list[str]:
    rows = folded_rows(tensors)
    more = [f"  ({len(tensors):,} tensors in all; --tensors lists each)"] * (len(rows) < len(tensors))
    return table(rows, "<><<>") + more
