"""Tables of tensors, whole or with repeated layers folded."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from readers.text import listed, printable, shorten, size_text

MOST_LINES = 70
_NUMBER = re.compile(r"(?<![^._])\d{1,9}(?![^._])")


def table(rows: Sequence[Sequence[str]], alignments: str, widest: int = 90) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(widest, max(map(len, column))) for column in zip(*cells, strict=True)]
    return [
        "  "
        + "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=True)).rstrip()
        for row in cells
    ]


def wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(printable(text), 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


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


def folded(tensors: list[dict[str, Any]]) -> list[str]:
    """Names that differ only in numbers share a line; then the deepest levels do, until it all fits."""
    patterns: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for tensor in tensors:
        name = printable(tensor["name"])
        patterns[_NUMBER.sub("\0", name) if len(tensors) > 20 else name].append(tensor)
    depth = min(16, max(pattern.count(".") for pattern in patterns))
    while len(patterns) > MOST_LINES and depth:
        merged: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for pattern, members in patterns.items():
            parts = pattern.split(".")
            merged[".".join([*parts[:depth], "*"]) if len(parts) > depth else pattern] += members
        patterns, depth = merged, depth - 1
    rows = [_row(pattern, members) for pattern, members in list(patterns.items())[: 2 * MOST_LINES]]
    more = [f"  ({len(tensors):,} tensors in all; --tensors lists each)"] * (len(rows) < len(tensors))
    return table(rows, "<><<>") + more
