"""`convert pickle`: the inert object graph, laid out as `torch.utils.show_pickle` does."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from readers.blobs.blob import Blob
from readers.pickles.data import Call, Dict, Global, Persistent, Py2String, Set, Span
from readers.pickles.memo import Scalar
from readers.text import printable, utf8_text

WIDTH = 80
DEEPEST = 120
LONGEST_STRING = 2000
REPEATED_NODES = 200_000  # a shared object is written out again until this much has been repeated


@dataclass(slots=True)
class _Group:
    """Items between brackets. Each has a prefix, which for a dict is its key."""

    opening: str
    items: list[tuple[str, "_Node"]]
    closing: str
    as_saved: list[tuple[str, "_Node"]] | None = None  # torch sorts a dict, unless it is in an object on one line


@dataclass(slots=True)
class _Object:
    name: str
    args: "_Node"
    extras: list[tuple[str, "_Node"]] = field(default_factory=list)


_Node = str | _Group | _Object


def _flat(node: _Node, in_object: bool = False) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, _Group):
        yield node.opening
        for index, (prefix, item) in enumerate((in_object and node.as_saved) or node.items):
            yield ", " * bool(index) + prefix
            yield from _flat(item, in_object)
        yield node.closing
    else:
        yield node.name
        yield from _flat(node.args, True)
        for title, extra in node.extras:
            yield f"({title}="
            yield from _flat(extra, True)
            yield ")"


def _within(node: _Node, room: int) -> str | None:
    text = ""
    for piece in _flat(node):
        text += piece
        if len(text) > room:
            return None
    return text


def _laid_out(node: _Node, indent: int, after: int) -> Iterator[str]:
    """The node in pieces of text. `after` is the room that closing brackets will need on its last line."""
    if isinstance(node, str):
        yield node
    elif (text := _within(node, WIDTH - indent - after)) is not None:
        yield text
    elif isinstance(node, _Group):
        yield node.opening
        indent += len(node.opening)
        for index, (prefix, item) in enumerate(node.items):
            yield (",\n" + " " * indent) * bool(index) + prefix
            last = index == len(node.items) - 1
            yield from _laid_out(item, indent + len(prefix), after + len(node.closing) if last else 1)
        yield node.closing
    else:
        yield node.name
        yield from _laid_out(node.args, indent + 1, after + 1)
        for title, extra in node.extras:
            yield f"({title}=\n{' ' * (indent + 1)}"
            yield from _laid_out(extra, indent + 1, after + 1)
            yield ")"


class _Builder:
    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._open: set[int] = set()
        self._seen: set[int] = set()
        self._calls: list[Call] = []  # made here, and kept so that their ids stay their own
        self._repeating = self._repeated = 0

    def node(self, value: Any) -> _Node:
        self._repeated += bool(self._repeating)
        if isinstance(value, Scalar):
            self._calls.append(value := value.call())
        if isinstance(value, Global):
            return printable(f"{value.module}.{value.name}")
        if isinstance(value, Span | str | bytes):
            return self._string(value)
        if not isinstance(value, list | tuple | Dict | Set | Call | Persistent) or (type(value) is tuple and not value):
            return repr(value)
        again = id(value) in self._seen
        if id(value) in self._open:
            return "<an enclosing object>"
        if len(self._open) > DEEPEST or (again and self._repeated > REPEATED_NODES):
            return "<shown above>" if again else "<nested too deeply>"
        self._seen.add(id(value))
        self._open.add(id(value))
        self._repeating += again
        result = self._container(value)
        self._repeating -= again
        self._open.remove(id(value))
        return result

    def _string(self, value: Span | str | bytes) -> str:
        if isinstance(value, Span):
            size, kind = value.nbytes, value.kind
            value = self._blob.read(value.offset, size if size <= LONGEST_STRING else 64)
            value = utf8_text(value) if kind == "text" else Py2String(value) if kind == "py2" else value
        else:
            size, value = len(value), value if len(value) <= LONGEST_STRING else value[:64]
        if isinstance(value, Py2String):
            value = value.decode() if value.isascii() else bytes(value)
        return repr(value) if size <= LONGEST_STRING else f"{value!r}...<{size:,} bytes>"

    def _items(self, opening: str, items: Any, closing: str) -> _Group:
        return _Group(opening, [("", self.node(item)) for item in items], closing)

    def _pairs(self, flat: list[Any], sort: bool) -> _Group:
        keys = flat[::2]
        saved = [
            (f"{_within(self.node(key), LONGEST_STRING) or '<a long key>'}: ", self.node(value))
            for key, value in zip(keys, flat[1::2], strict=True)
        ]
        if sort and all(isinstance(key, str | bytes | int | float) for key in keys):
            with contextlib.suppress(TypeError):
                return _Group("{", [saved[i] for i in sorted(range(len(keys)), key=keys.__getitem__)], "}", saved)
        return _Group("{", saved, "}")

    def _container(self, value: Any) -> _Node:
        match value:
            case list():
                return self._items("[", value, "]")
            case tuple():
                return self._items("(", value, ",)" if len(value) == 1 else ")")
            case Dict(pairs):
                return self._pairs(pairs, sort=True)
            case Set(items, frozen):
                if not items:
                    return "frozenset()" if frozen else "set()"
                return self._items("frozenset({" if frozen else "{", items, "})" if frozen else "}")
            case Persistent(key):
                return _Object("pers.obj", self._items("(", [key], ",)"))
        callee = value.callee
        if isinstance(callee, Persistent) and isinstance(callee.id, tuple):  # an old class, with its source
            callee = next((part for part in callee.id[:2] if isinstance(part, Global)), callee)
        extras = {
            "kwargs": value.kwargs is not None and self.node(value.kwargs),
            "items": value.items and self._items("[", value.items, "]"),
            "entries": value.pairs and self._pairs(value.pairs, sort=False),
            "state": value.state is not None and self.node(value.state),
        }
        name = _within(self.node(callee), LONGEST_STRING) or "<a long callee>"
        return _Object(name, self.node(value.args), [(title, node) for title, node in extras.items() if node])


def lines(value: Any, blob: Blob) -> Iterator[str]:
    line = ""
    for piece in _laid_out(_Builder(blob).node(value), 0, 0):
        if "\n" in piece:
            end, piece = piece.split("\n", 1)
            yield line + end
            line = ""
        line += piece
    yield line
