"""The saved nesting as JSON, with names in place of tensors. docs/api.md describes the format."""

import base64
import math
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from readers import limits
from readers.contents import Contents
from readers.errors import InputError, TensorError
from readers.json_text import parse_json
from readers.text import utf8_text
from readers.tree import TENSOR_TYPES, LongString, Record

KEY = "ckpt_convert.structure"
VERSION = 1
LONGEST_STRING = 1 << 24

_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


def held(string: LongString) -> str | bytes:
    data = string.blob.read(0, string.blob.size)
    return utf8_text(data) if string.is_text else data


def describe(root: Any, names: Mapping[int, str], omitted: list[str] | None = None) -> dict[str, Any]:
    """`names` maps a tensor's id to its name; one without is None. So is a huge string, given `omitted`."""
    nodes: list[Any] = []
    places: dict[int, int] = {}

    def value(node: Any) -> Any:
        if isinstance(node, np.generic):
            node = node.item()
        if isinstance(node, LongString) and omitted is not None and node.blob.size > LONGEST_STRING:
            omitted.append(f"a string of {node.blob.size:,} bytes")
            return None
        if isinstance(node, float) and not math.isfinite(node):
            return {"float": repr(node)}
        if isinstance(node, complex):
            return {"complex": [repr(node.real), repr(node.imag)]}
        if isinstance(node, int | float | None) or (isinstance(node, str) and len(node) <= 64):
            return node
        if isinstance(node, TENSOR_TYPES):
            return {"tensor": names[id(node)]} if id(node) in names else None
        if id(node) not in places:
            places[id(node)] = len(nodes)
            nodes.append(node)
        return {"node": places[id(node)]}

    def pairs(mapping: Mapping[Any, Any]) -> list[Any]:
        return [[value(k), value(v)] for k, v in mapping.items()]

    def expand(node: Any) -> Any:
        node = held(node) if isinstance(node, LongString) else node
        match node:
            case str():
                return {"str": node}
            case bytes() | bytearray():
                return {"bytes": base64.b64encode(node).decode()}
            case dict():
                return {"ordered_dict" if isinstance(node, OrderedDict) else "dict": pairs(node)}
            case list() | tuple():
                return {"list" if isinstance(node, list) else "tuple": list(map(value, node))}
            case set() | frozenset():
                return {type(node).__name__: [value(item) for item in sorted(node, key=repr)]}
            case Record(name, args, state, items, entries):
                parts = {"args": value(args), "state": value(state), "items": list(map(value, items))}
                return {"record": {"name": name, **parts, "entries": pairs(entries)}}
        raise TensorError(f"cannot flatten a {type(node).__name__}; use dicts, lists, tuples, arrays and plain values")

    top, described = value(root), []
    for node in nodes:  # grows while it is walked, and keeps each node alive so that ids stay unique
        described.append(expand(node))
    return {"version": VERSION, "root": top, "nodes": described}


def saved_object(contents: Contents) -> Any:
    """The nesting that was saved, also for a file that `--all` flattened."""
    if described := contents.metadata.get(KEY):
        return restore(parse_json(str(described), "its saved structure"), contents.root)
    return contents.root


def restore(descriptor: Any, tensors: Mapping[str, Any]) -> Any:
    version = descriptor.get("version") if isinstance(descriptor, dict) else None
    if type(version) is int and version > VERSION:
        raise InputError(f"its saved structure has version {version}; upgrade ckpt-convert to read it")
    try:
        if version != VERSION:
            raise ValueError("no version")
        return _restore(descriptor["root"], descriptor["nodes"], tensors)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"its saved structure is damaged ({error!r}); convert the original again") from None


def _restore(root: Any, nodes: list[Any], tensors: Mapping[str, Any]) -> Any:
    made: dict[int, Any] = {}
    parts: dict[int, int] = {}  # of each tuple, nested ones included: what hashing it costs
    unfilled: list[tuple[Any, Any]] = []

    def value(item: Any) -> Any:
        match item:
            case {"node": int(index)}:
                if index not in made:
                    made[index] = make(*next(iter(nodes[index].items())))
                return made[index]
            case {"tensor": name}:
                return tensors[name]
            case {"float": text}:
                return float(text)
            case {"complex": [real, imaginary]}:
                return complex(float(real), float(imaginary))
            case dict() | list():
                raise ValueError("unknown value")
        return item

    def key(item: Any) -> Any:
        found = value(item)
        limits.check(parts.get(id(found), 0), limits.NESTING, "parts in one key")
        try:
            hash(found)
        except TypeError:  # it holds an array
            return Record("key", (found,))
        return found

    def make(kind: str, content: Any) -> Any:
        if kind in ("str", "bytes"):
            return str(content) if kind == "str" else base64.b64decode(content)
        if kind in _SEQUENCES:
            result = _SEQUENCES[kind](map(value if kind == "tuple" else key, content))
            parts[id(result)] = sum(parts.get(id(item), 1) for item in result)
            return result
        shells: dict[str, Any] = {"list": list, "dict": dict, "ordered_dict": OrderedDict}
        unfilled.append((Record(content["name"]) if kind == "record" else shells[kind](), content))
        return unfilled[-1][0]

    result = value(root)
    while unfilled:
        shell, content = unfilled.pop()
        if isinstance(shell, Record):
            shell.args, shell.state = value(content["args"]), value(content["state"])
            unfilled += [(shell.items, content["items"]), (shell.entries, content["entries"])]
        elif isinstance(shell, list):
            shell += map(value, content)
        else:
            shell.update((key(k), value(v)) for k, v in content)
    return result
