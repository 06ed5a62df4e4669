"""How Python's own types are pickled, and the byte strings that arrays are made from."""

import bisect
import threading
from collections import OrderedDict
from dataclasses import replace
from typing import Any

import numpy as np

from readers.blobs.blob import Blob, MemoryBlob
from readers.errors import damaged
from readers.pickles.data import Call, Dict, Global, Span
from readers.pickles.rebuild import Handler, Rebuilder
from readers.tree import LongString

_STEP = 1 << 18


class _Latin1Blob(Blob):
    """Bytes as protocol 2 stores them: one character each, in UTF-8, so one or two bytes each."""

    __slots__ = ("_ends", "_lock", "_text")

    def __init__(self, text: Blob, size: int | None) -> None:
        super().__init__(text.session, text.name, size or 0)
        self._text = text
        self._lock = threading.Lock()
        self._ends: list[int] = []
        if size is None:
            self.size = self._index()[-1]
        elif not size <= text.size <= 2 * size:
            raise damaged(f"{text.size:,} bytes of text cannot hold {size:,} bytes of data")

    def _index(self) -> list[int]:
        """How many characters have begun by the end of each step."""
        with self._lock:
            if not self._ends:
                steps = (self._text.read(at, _STEP) for at in range(0, self._text.size, _STEP))
                counts = [np.count_nonzero(np.frombuffer(step, np.int8) >= -64) for step in steps]
                self._ends = np.cumsum(counts).tolist()
        return self._ends

    def read_into(self, offset: int, out: memoryview) -> None:
        ends = self._index()
        if ends[-1] != self.size:
            raise damaged(f"an array of {self.size:,} bytes has {ends[-1]:,}")
        while out:
            step = bisect.bisect_right(ends, offset)
            text = np.frombuffer(self._text.read(step * _STEP, _STEP + 1) + b"\0", np.uint8)
            if text.max() > 0xC3:
                raise damaged("pickled bytes hold a character that is no byte")
            first = np.flatnonzero(text[: min(_STEP, len(text) - 1)].view(np.int8) >= -64)
            first = first[offset - (ends[step - 1] if step else 0) :][: len(out)]
            lead = text[first]
            out[: len(first)] = np.where(lead < 0x80, lead, (lead << 6) | (text[first + 1] & 0x3F)).data
            out, offset = out[len(first) :], offset + len(first)


def binary(builder: Rebuilder, node: Any, nbytes: int | None = None) -> Blob | None:
    """A pickled byte string in any of its forms, unread. `nbytes` is its size, if the caller knows."""
    match node:
        case bytes():
            return MemoryBlob(builder.blob, node)
        case Span("bytes" | "py2", offset, size):
            return builder.blob.window(offset, size, "a string")
        case Span("text", offset, size):
            return _Latin1Blob(builder.blob.window(offset, size, "a string"), nbytes)
        case str() if max(node, default="") <= "\xff":
            return MemoryBlob(builder.blob, node.encode("latin1"))
        case Call(Global("_codecs", "encode"), (text, _)):
            return binary(builder, text, nbytes) if type(text) in (str, Span) else None
        case Call(Global("builtins" | "__builtin__", "bytes" | "bytearray"), args):
            return binary(builder, args[0] if args else b"", nbytes)
    return None


def _bytes(builder: Rebuilder, call: Call) -> Any:
    blob = binary(builder, call)
    if blob is None:
        return NotImplemented
    if blob.size > 1 << 16:
        return LongString(blob)
    builder.budget.spend(memory=blob.size)
    return blob.read(0, blob.size)


def _mapping(kind: type[dict[Any, Any]], takes_items: bool = True) -> Handler:
    def handler(builder: Rebuilder, call: Call) -> Any:
        pairs = call.pairs or []
        match call.args if takes_items else ():
            case ():
                pass
            case (Dict(given),):
                pairs = given + pairs
            case (list(items),) if all(type(i) in (list, tuple) and len(i) == 2 for i in items):
                pairs = [part for item in items for part in item] + pairs  # Python 2
            case _:
                return NotImplemented
        return builder.later(kind(), Dict(pairs)) if pairs else kind()

    return handler


def _set(frozen: bool) -> Handler:
    def handler(builder: Rebuilder, call: Call) -> Any:
        match call.args:
            case ():
                return builder.make_set([], frozen)
            case (list() | tuple() as items,):
                return builder.make_set(list(builder.filled(builder.value(items))), frozen)
        return NotImplemented

    return handler


def _complex(builder: Rebuilder, call: Call) -> Any:
    match call.args:
        case (float(real), float(imaginary)):
            return complex(real, imaginary)
    return NotImplemented


def _reconstructor(builder: Rebuilder, call: Call) -> Any:
    """Protocols 0 and 1: (class, built-in base, the base's content)."""
    match call.args:
        case (cls, _, Dict(pairs)):
            return builder.call(replace(call, callee=cls, args=(), pairs=pairs + (call.pairs or [])))
        case (cls, _, list(items)):
            return builder.call(replace(call, callee=cls, args=(), items=items + (call.items or [])))
        case (cls, _, content):
            args = () if content is None else content if type(content) is tuple else (content,)
            return builder.call(replace(call, callee=cls, args=args))
    return NotImplemented


def _new_object(builder: Rebuilder, call: Call) -> Any:
    return builder.call(replace(call, callee=call.args[0], args=call.args[1:])) if call.args else NotImplemented


def _user_dict(builder: Rebuilder, call: Call) -> Any:
    match call.state:
        case Dict(["data", Dict() as data]):
            return builder.value(data)
    return NotImplemented


HANDLERS: dict[str, Handler] = {
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "builtins.complex": _complex,
    "builtins.dict": _mapping(dict),
    "builtins.set": _set(frozen=False),
    "builtins.frozenset": _set(frozen=True),
    "collections.OrderedDict": _mapping(OrderedDict),
    "collections.Counter": _mapping(dict),
    "collections.defaultdict": _mapping(dict, takes_items=False),
    "collections.UserDict": _user_dict,
    "flax.core.frozen_dict.FrozenDict": _mapping(dict),
    "copyreg._reconstructor": _reconstructor,
    "copyreg.__newobj__": _new_object,
}
_TYPES = ("bool", "float", "int", "list", "long", "object", "range", "slice", "str", "tuple", "unicode")
ORDINARY = {f"builtins.{name}" for name in _TYPES}
