"""The saved object as plain Python: dicts, lists, tuples, tensors and inert records; and its names."""

import re
from abc import ABC
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from readers import limits
from readers.blobs.blob import Blob
from readers.tensors.tensor import TensorStorage

Children: TypeAlias = list[tuple[str, Any]]
MODULE_PARTS = ("_parameters", "_buffers", "_modules")

_ARRAY_CLASS = re.compile(r"array|tensor|matrix|^_(ma)?reconstruct$|frombuffer", re.IGNORECASE)
_LAYOUT_KEYS = ("shape", "dtype", b"shape", b"dtype")
# A file within the file: a zip as torch and numpy write them, .npy, a pickle of arrays, safetensors.
_FILE_OF_ARRAYS = re.compile(rb'PK\x03\x04|\x93NUMPY|\x80[\x02-\x05].*(numpy|torch)|.{5}\0\0\0\{"', re.DOTALL)


@dataclass(eq=False, slots=True)
class Record:
    """An object that was not built: the `name` of its class or function, and what it was to be given.

    `args` is None for the class or function itself. `items` and `entries` are the content of a
    list-like or dict-like object, and `state` is usually its attributes.
    """

    name: str
    args: tuple[Any, ...] | None = None
    state: Any = None
    items: list[Any] = field(default_factory=list)
    entries: dict[Any, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<record {self.name}>"


@dataclass(frozen=True, slots=True, eq=False)
class Unreadable:
    """Stands where a tensor should be. An error only if it is selected."""

    cause: str


@dataclass(frozen=True, slots=True, eq=False)
class LongString:
    """Bytes or text too long to hold without need."""

    blob: Blob
    is_text: bool = False


class _ArrayLike(ABC):  # noqa: B024
    """numpy arrays and torch tensors, told without importing torch."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return hasattr(other, "__dlpack__") and not issubclass(other, np.generic)


TENSOR_TYPES = (TensorStorage, Unreadable, _ArrayLike)
CONTAINER_TYPES = (dict, list, tuple, Record)
_LEAF_TYPES = frozenset({int, float, str, bool, type(None)})


def attributes(record: Record) -> dict[Any, Any] | None:
    match record.state:
        case dict(state):
            return state
        case (dict() | None as state, dict(slots)):
            return {**(state or {}), **slots}
    return None


def is_module(node: Any) -> bool:
    state = attributes(node) if type(node) is Record else None
    return state is not None and "_parameters" in state and "_modules" in state


def is_mapping(node: Any) -> bool:
    return isinstance(node, dict) or (type(node) is Record and bool(node.entries or attributes(node)))


def label(key: Any, position: int) -> str:
    """A key's part in a name. A key with no text of its own goes by its position."""
    if isinstance(key, str | int | float | None):
        return str(key)
    if isinstance(key, bytes):
        return key.decode("utf-8", "backslashreplace")
    if isinstance(key, tuple):
        return ".".join(label(part, position) for part in key)
    return key.name if type(key) is Record and key.args is None else str(position)


def _labelled(mapping: dict[Any, Any]) -> Children:
    return [(key if type(key) is str else label(key, i), v) for i, (key, v) in enumerate(mapping.items())]


def module_members(module: Record) -> tuple[Children, Children]:
    """What `state_dict()` would visit, and the module's other attributes."""
    state = attributes(module) or {}
    transient = state.get("_non_persistent_buffers_set")
    transient = transient if isinstance(transient, set | frozenset) else ()
    members: Children = []
    others = _labelled({key: value for key, value in state.items() if key not in MODULE_PARTS})
    for part in MODULE_PARTS:
        for name, value in children(state.get(part), modules=False):
            if value is None:
                continue
            if part != "_modules" and not isinstance(value, TENSOR_TYPES):
                value = undecoded(value)
            (others if part == "_buffers" and name in transient else members).append((name, value))
    return members, others


def undecoded(value: Any) -> Unreadable:
    kind = value.name if type(value) is Record else type(value).__name__
    return Unreadable(f"it is a {kind}, which only its own code can decode")


def children(node: Any, *, modules: bool = True) -> Children:
    """Everything directly inside a node, each with its part in a name."""
    if isinstance(node, dict):
        return _labelled(node)
    if isinstance(node, list | tuple):
        return [(str(index), item) for index, item in enumerate(node)]
    if type(node) is not Record:
        return []
    if modules and is_module(node):
        members, others = module_members(node)
        return members + others
    state = attributes(node)
    loose = [*(node.args or ()), *node.items]
    if state is None and node.state is not None:
        loose += node.state if isinstance(node.state, list | tuple) else [node.state]
    # Attribute dicts such as EasyDict hold each entry twice.
    extra = {key: value for key, value in (state or {}).items() if key not in node.entries}
    return _labelled(node.entries) + _labelled(extra) + children(loose)


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Tree:
    """Walks over one saved object, which may share nodes and hold cycles, within the limits."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self._steps = 0
        self._holders, self._encoded_holders = _holders(root)

    def holds_tensors(self, node: Any) -> bool:
        return isinstance(node, TENSOR_TYPES) or id(node) in self._holders

    def holds_arrays(self, node: Any) -> bool:
        """Tensors, or the bytes of arrays that we cannot decode."""
        return self.holds_tensors(node) or id(node) in self._encoded_holders or _is_payload(node)

    def encoded_arrays(self, node: Any, above: tuple[Any, ...] = ()) -> list[int]:
        """The size of each array under a node that we have only as bytes."""
        if _is_payload(node):
            return [_size(node)]
        seen, sizes, todo = {id(ancestor) for ancestor in above}, [], [node]
        while todo:
            node = todo.pop()
            if id(node) in self._encoded_holders and id(node) not in seen:
                seen.add(id(node))
                inside = [child for _, child in children(node)]
                self.spend(len(inside))
                sizes += _payloads(node, inside)
                todo += inside
        return sizes

    def children(self, node: Any) -> Children:
        if isinstance(node, dict | list | tuple):  # counted first, since the list itself costs memory
            limits.check(len(node), 2 * limits.TENSORS, "items in a container that holds tensors")
        found = children(node)
        self.spend(len(found) + 1)
        return found

    def adopt(self, mapping: dict[str, Any]) -> dict[str, Any]:
        """Make a new mapping of the tree's nodes walkable."""
        if any(map(self.holds_tensors, mapping.values())):
            self._holders.add(id(mapping))
        return mapping

    def spend(self, steps: int) -> None:
        self._steps += steps
        limits.check(self._steps, limits.WALK_STEPS, "steps through shared references")

    def distinct(self, node: Any, above: tuple[Any, ...] = (), skip: Any = None) -> list[Any]:
        """Each tensor under a node, once. Neither `above` nor a node that `skip` picks is entered."""
        seen, found, todo = {id(ancestor) for ancestor in above}, [], [node]
        while todo:
            node = todo.pop()
            if id(node) not in seen and self.holds_tensors(node):
                seen.add(id(node))
                if isinstance(node, TENSOR_TYPES):
                    found.append(node)
                elif not (skip and skip(node)):
                    todo += [child for _, child in self.children(node)]
        return found

    def walk(self, node: Any, expand: Any = None, above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
        """Every path to a tensor, depth first. `expand(path, node)` may choose a node's children."""
        on_path = {id(ancestor) for ancestor in above if ancestor is not node}
        stack: list[tuple[str, int, Iterator[tuple[str, Any]]]] = [("", 0, iter([("", node)]))]
        count = name_bytes = 0
        while stack:
            prefix, identity, rest = stack[-1]
            for name, child in rest:
                if not self.holds_tensors(child) or id(child) in on_path:
                    continue
                path = join(prefix, name)
                name_bytes += len(path)
                limits.check(name_bytes, limits.HEADER_BYTES, "bytes of tensor names")
                if isinstance(child, TENSOR_TYPES):
                    count += 1
                    limits.check(count, limits.TENSORS, "tensors")
                    yield (path if len(stack) > 1 else "tensor"), child
                    continue
                limits.check(len(stack), limits.NESTING, "levels of nesting")
                on_path.add(id(child))
                stack.append((path, id(child), iter(expand(path, child) if expand else self.children(child))))
                break
            else:
                on_path.discard(identity)
                stack.pop()


def _is_payload(value: Any) -> bool:
    """Bytes that are taken for arrays wherever they stand: very many, or a whole file of arrays."""
    if type(value) is LongString:
        return not value.is_text
    return type(value) is bytes and _FILE_OF_ARRAYS.match(value[:4096]) is not None


def _size(value: bytes | LongString) -> int:
    return value.blob.size if isinstance(value, LongString) else len(value)


def _payloads(node: Any, inside: Collection[Any]) -> list[int]:
    """The sizes of the arrays whose bytes lie directly in a node. Its class, or a dtype or shape beside them, tells."""
    keys = node if isinstance(node, dict) else (attributes(node) or ()) if type(node) is Record else ()
    class_name = node.name.rpartition(".")[2] if type(node) is Record else ""
    has_dtype = class_name != "scalar" and any(
        type(child) is Record and child.name == "numpy.dtype" for child in inside
    )
    strings = [child for child in inside if type(child) in (bytes, LongString)]
    if strings and (has_dtype or _ARRAY_CLASS.search(class_name) or any(key in keys for key in _LAYOUT_KEYS)):
        return [max(map(_size, strings))]
    return [_size(string) for string in strings if _is_payload(string)]


def _holders(root: Any) -> tuple[set[int], set[int]]:
    """The ids of the containers from which a tensor can be reached, and of those that lead to an encoded array."""
    parents: dict[int, list[int]] = {id(root): []}
    holders: list[int] = []
    encoded: list[int] = []
    todo = [root]
    steps = 0
    while todo:
        node = todo.pop()
        inside: Collection[Any]
        if isinstance(node, dict | list | tuple):
            inside = node.values() if isinstance(node, dict) else node
        else:
            inside = [child for _, child in children(node)]
        steps += len(inside)
        limits.check(steps, limits.PICKLE_OPCODES, "steps through shared references")
        has_bytes = False
        for child in inside:
            if type(child) in _LEAF_TYPES:
                continue
            if isinstance(child, TENSOR_TYPES):
                holders.append(id(node))
            elif isinstance(child, CONTAINER_TYPES) and child:
                if id(child) not in parents:
                    parents[id(child)] = []
                    todo.append(child)
                parents[id(child)].append(id(node))
            else:
                has_bytes |= type(child) in (bytes, LongString)
        if has_bytes and _payloads(node, inside):
            encoded.append(id(node))
    return _with_ancestors(holders, parents), _with_ancestors(encoded, parents)


def _with_ancestors(todo: list[int], parents: dict[int, list[int]]) -> set[int]:
    found: set[int] = set()
    while todo:
        if (holder := todo.pop()) not in found:
            found.add(holder)
            todo += parents[holder]
    return found
