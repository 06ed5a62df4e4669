"""The pickle reader's second step: recognising tensors, arrays and plain values in inert data.

A known name selects one of our own functions, which describes the result. Any other call stays a record.
"""

import struct
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from readers import limits
from readers.blobs.blob import Blob
from readers.contents import Contents, SourceText
from readers.errors import InputError, damaged
from readers.pickles.data import Budget, Call, Dict, Global, Persistent, Py2String, Set, Span, py2_text
from readers.pickles.memo import Form, Scalar
from readers.pickles.opcodes import Pickle, read_pickle
from readers.text import utf8_text
from readers.tree import LongString, Record, Unreadable

HELD_BYTES = 1 << 16
KEY_PARTS = 256
ROW_ITEMS = 64

_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg", "torch.tensor": "torch._tensor"}
_PLAIN = frozenset({int, float, str, bool, bytes, type(None)})
_IN_ROWS = _PLAIN | {Scalar}

# Gives what a call stands for, or NotImplemented if its arguments are not those that the handler knows.
Handler: TypeAlias = Callable[["Rebuilder", Call], Any]
Resolver: TypeAlias = Callable[[Any], Any]  # gives a persistent id its meaning


@dataclass(frozen=True)
class Vocabulary:
    """The names that mean something to us. `vocabulary.py` gathers them from the modules of handlers."""

    handlers: Mapping[str, Handler]
    tensor_makers: Collection[str]
    is_ordinary: Callable[[str], bool]
    makes_unknown_tensor: Callable[["Rebuilder", str, Call], bool]
    number_of: Callable[["Rebuilder", Scalar], float | None]


def dotted(name: Global) -> str:
    module = _OLD_MODULES.get(name.module, name.module).replace("numpy._core", "numpy.core")
    return f"{module}.{name.name}"


class Rebuilder:
    """Turns the pickles of one file into saved objects."""

    def __init__(
        self, blob: Blob, vocabulary: Vocabulary, resolve: Resolver | None = None, budget: Budget | None = None
    ) -> None:
        self.vocabulary = vocabulary
        self.blob = blob
        self.resolve = resolve
        self.budget = budget or Budget()
        self.globals: dict[str, bool] = {}
        self.sources: list[SourceText] = []
        self.records: list[Record] = []
        self._names: dict[Global, Record] = {}
        self._calls: list[Call] = []  # made here, and kept so that their ids stay their own
        self.scalar_layouts: dict[Form, struct.Struct | None] = {}
        self._depth = 0
        self._done: dict[int, Any] = {}
        self._unfilled: dict[int, tuple[Any, Any]] = {}

    def sibling(self, blob: Blob) -> "Rebuilder":
        """For other pickles of the same file, which count towards the same limits."""
        return Rebuilder(blob, self.vocabulary, budget=self.budget)

    def load(self, offset: int = 0) -> tuple[Any, int]:
        """The object pickled at `offset`, and the offset after it."""
        pickle = read_pickle(self.blob, offset, self.budget)
        return self.build(pickle), pickle.end

    def build(self, pickle: Pickle) -> Any:
        for name in map(dotted, pickle.globals):
            self.globals[name] = self.vocabulary.is_ordinary(name)
        root = self._whole(pickle.value)
        self._done.clear()  # ids mean nothing once the pickle is freed
        self.scalar_layouts.clear()
        return root

    def meet(self, pickle: Pickle) -> None:
        """Resolve every persistent id now, also those inside objects that the pickle drops."""
        self._whole(pickle.persistent)

    def _whole(self, node: Any) -> Any:
        try:
            root = self.value(node)
            while self._unfilled:
                self._fill(*self._unfilled.popitem()[1])
        except RecursionError:
            raise limits.past(limits.TUPLE_NESTING, "tuples or calls directly inside each other") from None
        return root

    def contents(self, format: str, root: Any, version: str | None = None) -> Contents:
        return Contents(format, root, version, globals=self.globals, sources=self.sources)

    def value(self, node: Any) -> Any:
        """Containers come back empty and are filled later, so that neither depth nor cycles recurse."""
        kind = type(node)
        if kind in _PLAIN:
            return node
        if kind is Global:
            return self._names.get(node) or self._names.setdefault(node, Record(dotted(node)))
        if kind is Py2String:
            return py2_text(node)
        if kind is Scalar and (number := self.vocabulary.number_of(self, node)) is not None:
            return number
        if id(node) not in self._done:
            self._depth += 1
            if self._depth > limits.TUPLE_NESTING:
                raise RecursionError
            try:
                self._done[id(node)] = self._make(node)
            finally:
                self._depth -= 1
        return self._done[id(node)]

    def filled(self, container: Any) -> Any:
        """A container with its direct content in place, for a handler that needs it now."""
        if id(container) in self._unfilled:
            self._fill(*self._unfilled.pop(id(container)))
        return container

    def later(self, container: Any, node: Any) -> Any:
        self._unfilled[id(container)] = container, node
        return container

    def record(self, name: str, call: Call) -> Record:
        self.records.append(Record(name, ()))
        record: Record = self.later(self.records[-1], call)
        return record

    def put(self, mapping: dict[Any, Any], pairs: list[Any]) -> None:
        self.budget.spend(memory=40 * len(pairs))
        for index in range(0, len(pairs), 2):
            mapping[self.key(self.value(pairs[index]))] = self.value(pairs[index + 1])

    def key(self, value: Any) -> Any:
        """The value if it can be hashed quickly, else a record that holds it."""
        if type(value) is str:
            return value
        todo = [value]
        for _ in range(KEY_PARTS):
            if not todo:
                return value
            part = todo.pop()
            if type(part) is tuple:
                todo += part[:KEY_PARTS]
                self.budget.spend(opcodes=min(len(part), KEY_PARTS))
            elif type(part) is int and abs(part) >> 61:
                self.budget.spend(opcodes=500)  # such numbers can be made to collide
            elif part.__hash__ is None:
                break
        return Record("key", (value,))

    def _make(self, node: Any) -> Any:
        match node:
            case tuple():
                return tuple([item if type(item) in _PLAIN else self.value(item) for item in node])
            case Call():
                self._done[id(node)] = Unreadable("it is defined in terms of itself")
                return self.call(node)
            case Scalar():
                self.budget.spend(memory=600)
                self._calls.append(node.call())
                return self.value(self._calls[-1])
            case Persistent():
                key = self.value(node.id)
                return self.resolve(key) if self.resolve else Record("persistent_id", (key,))
            case Dict(pairs):
                if (row := self._row(pairs)) is not None:
                    return row
                self.budget.spend(memory=140)
                return self.later({}, node)
            case Set():
                return self.make_set(list(map(self.value, node.items)), node.frozen)
            case Span(kind, offset, nbytes):
                if nbytes > HELD_BYTES:
                    return LongString(self.blob.window(offset, nbytes, "a string"), kind == "text")
                self.budget.spend(memory=nbytes)
                data = self.blob.read(offset, nbytes)
                return data if kind == "bytes" else utf8_text(data) if kind == "text" else py2_text(data)
        return self.later([], node)

    def _row(self, pairs: list[Any]) -> dict[str, Any] | None:
        """A small dict of numbers and text, as a history has one for each step. Its scalars are freed as it is made."""
        if len(pairs) > ROW_ITEMS or not set(map(type, pairs[::2])) <= {str} or not set(map(type, pairs)) <= _IN_ROWS:
            return None
        for index, item in enumerate(pairs):
            if type(item) is Scalar and (number := self.vocabulary.number_of(self, item)) is not None:
                pairs[index] = number
                self.budget.memory -= 96
        self.budget.spend(memory=100 + 8 * len(pairs))
        return dict(zip(pairs[::2], map(self.value, pairs[1::2]), strict=True))

    def make_set(self, items: list[Any], frozen: bool) -> Any:
        self.budget.spend(memory=80 * len(items))
        if all(type(item) in _PLAIN | {tuple, complex} and self.key(item) is item for item in items):
            return frozenset(items) if frozen else set(items)
        return Record("builtins.frozenset" if frozen else "builtins.set", (), items=items)

    def call(self, call: Call) -> Any:
        callee = self.value(call.callee)
        name = callee.name if type(callee) is Record else "object"
        if handler := self.vocabulary.handlers.get(name):
            try:
                result = handler(self, call)
            except limits.LimitError:
                raise
            except InputError as error:
                return Unreadable(error.args[0])
            if result is not NotImplemented:
                return result
            if name in self.vocabulary.tensor_makers:
                return Unreadable(damaged(f"{name} is given arguments that make no tensor").args[0])
        elif self.vocabulary.makes_unknown_tensor(self, name, call):
            return Unreadable(f"it is made by {name}, which only its own code can decode")
        return self.record(name, call)

    def _fill(self, container: Any, node: Any) -> None:
        if type(container) is list:
            container += map(self.value, node)
        elif type(container) in (dict, OrderedDict):
            self.put(container, node.pairs or [])
        else:
            container.args = tuple(map(self.value, node.args))
            if node.kwargs is not None:
                container.args += (self.value(node.kwargs),)
            container.state = self.value(node.state)
            container.items += map(self.value, node.items or ())
            self.put(container.entries, node.pairs or [])
