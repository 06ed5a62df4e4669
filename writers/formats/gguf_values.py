"""GGUF's typed metadata values, and how a text from `--metadata` takes the type of the value that it replaces."""

import json
import math
import re
import struct
from typing import Any

from readers.errors import UsageError
from readers.formats.gguf_file import ARRAY, NUMBERS, STRING
from readers.text import shorten

_WHOLE = re.compile(r"[-+]?[0-9]{1,30}")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}


def string(text: str) -> bytes:
    try:
        data = text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        data = text.encode("utf-8", "backslashreplace")
    return struct.pack("<Q", len(data)) + data


def in_type_of(stored: bytes, key: str, text: str) -> bytes:
    """The type and value to store for `text`, given those that the key had."""
    kinds = _kinds(stored)
    try:
        return struct.pack("<I", kinds[0]) + _packed(kinds, _parsed(kinds[0], text))
    except (ValueError, OverflowError, RecursionError, struct.error):
        raise UsageError(
            f"--metadata {shorten(key)}={shorten(text, 40)}: the key keeps its type in the input; give {_wanted(kinds)}"
        ) from None


def _kinds(stored: bytes) -> list[int]:
    """A value's type, then its items' type, and so on inwards. Inner arrays go by the first of them."""
    kinds, at = [int.from_bytes(stored[:4], "little")], 4
    while kinds[-1] == ARRAY and at < len(stored):
        kind, count = struct.unpack_from("<IQ", stored, at)
        kinds.append(kind)
        at = at + 12 if count else len(stored)
    return kinds


def _parsed(kind: int, text: str) -> Any:
    if kind == STRING:
        return text
    if kind == ARRAY:
        return json.loads(text)
    text = text.strip()
    if NUMBERS[kind] == "?":
        return _TRUTHS.get(text.lower())
    if _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else None


def _packed(kinds: list[int], value: Any) -> bytes:
    kind, *inner = kinds
    if kind == ARRAY and inner and isinstance(value, list):
        return struct.pack("<IQ", inner[0], len(value)) + b"".join(_packed(inner, item) for item in value)
    if kind == STRING and isinstance(value, str):
        return string(value)
    code = NUMBERS.get(kind)
    if code is None or type(value) not in ((bool,) if code == "?" else (int, float) if code in "fd" else (int,)):
        raise ValueError("of another type")
    data = struct.pack(f"<{code}", value)
    if not math.isfinite(value) or (value and not struct.unpack(f"<{code}", data)[0]):
        raise ValueError("too large or too small")
    return data


def _wanted(kinds: list[int]) -> str:
    kind, *inner = kinds
    if kind == ARRAY:
        return "a JSON array" + (f", each item {_wanted(inner)}" if inner else "")
    if kind == STRING:
        return "a string"
    code = NUMBERS[kind]
    bits = 8 * struct.calcsize(f"<{code}")
    if code == "?":
        return "true or false"
    if code in "fd":
        return f"a number that fits f{bits}"
    if code.isupper():
        return f"a whole number from 0 to {(1 << bits) - 1} (u{bits})"
    return f"a whole number from {-(1 << (bits - 1))} to {(1 << (bits - 1)) - 1} (i{bits})"
