"""`convert inspect --tree`: the saved nesting with its plain values."""

from collections.abc import Iterator
from typing import Any

from readers.tensors.tensor import TensorStorage
from readers.text import counted, shorten
from readers.tree import CONTAINER_TYPES, LongString, Record, Unreadable, children, is_module, join, module_members

DEEPEST = 100
MOST_NODES = 1_000_000
LIST_LINES = 20


def outline(root: Any) -> dict[str, Any]:
    """The nesting as data: a node's `kind`, and its `value`, `children`, `type` and `shape`, or `same_as` a path."""
    seen: dict[int, tuple[str, Any]] = {}
    room = MOST_NODES

    def describe(node: Any, path: str, depth: int) -> dict[str, Any]:
        nonlocal room
        room -= 1
        match node:
            case TensorStorage():
                return {"kind": "tensor", "type": node.dtype.name, "shape": node.shape}
            case Unreadable(cause):
                return {"kind": "unreadable", "value": cause}
            case LongString(blob, is_text):
                return {"kind": "str" if is_text else "bytes", "value": f"<{blob.size:,} bytes>"}
            case Record(name, None):
                return {"kind": "global", "value": name}
            case str() if len(node) > 256:
                room -= len(node) // 64
                return {"kind": "str", "value": node if room > 0 else shorten(node)}
            case bool() | int() | float() | str() | None:
                return {"kind": type(node).__name__, "value": node}
            case set() | frozenset():
                node = sorted(node, key=repr) if room > len(node) else []
                return describe(node, path, depth) | {"kind": "set"}
        if not isinstance(node, CONTAINER_TYPES):
            start = node[:200] if isinstance(node, bytes) else node
            return {"kind": type(node).__name__, "value": shorten(repr(start))}
        kind = node.name if isinstance(node, Record) else type(node).__name__
        if id(node) in seen and node:
            return {"kind": kind, "same_as": seen[id(node)][0]}
        seen[id(node)] = path, node
        if depth > DEEPEST or (0 if isinstance(node, Record) else len(node)) > room:
            return {"kind": kind, "value": "<too large to show>"}
        inside = children(node)
        if isinstance(node, Record) and is_module(node):  # its hooks and the like are noise
            members, others = module_members(node)
            inside = [pair for pair in others if not pair[0].startswith("_") or pair[1]] + members
        described = [{"name": name} | describe(child, shorten(join(path, name)), depth + 1) for name, child in inside]
        return {"kind": kind, "children": described}

    return describe(root, "", 0)


def _inline(node: dict[str, Any]) -> str | None:
    if "shape" in node:
        return f"{node['type']} {list(node['shape'])}"
    if "same_as" in node:
        return f"the same {node['kind']} as {node['same_as'] or 'the top'}"
    if "value" in node:
        return shorten(repr(node["value"]) if node["kind"] == "str" else str(node["value"]), 120)
    inside = node["children"]
    if node["kind"] in ("list", "tuple", "set") and all("value" in child for child in inside):
        more = f", ... ({len(inside):,} items)" * (len(inside) > 10)
        opening, closing = tuple({"list": "[]", "tuple": "()", "set": "{}"}[node["kind"]])
        return f"{opening}{', '.join(str(_inline(child)) for child in inside[:10])}{more}{closing}"
    return None if inside else f"{node['kind']}, empty"


def lines(node: dict[str, Any], indent: str = "  ") -> Iterator[str]:
    head = indent + (f"{shorten(node['name'])}: " if "name" in node else "")
    if (text := _inline(node)) is not None:
        yield head + text
        return
    inside = node["children"]
    yield f"{head}{node['kind']}, {counted(len(inside), 'item')}"
    shown = inside[:LIST_LINES] if node["kind"] in ("list", "tuple") else inside
    for child in shown:
        yield from lines(child, indent + "  ")
    if len(shown) < len(inside):
        yield f"{indent}  and {len(inside) - len(shown):,} more; --json has all"
