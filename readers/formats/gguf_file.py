"""GGUF 2 and 3: counts, typed key-value pairs, a table of tensors, then aligned data.

Sizes are stored innermost first. https://github.com/ggml-org/ggml/blob/master/docs/gguf.md
"""

import math
import struct
from typing import Any, NamedTuple

from readers import limits
from readers.blobs.blob import Blob
from readers.contents import Contents, by_name
from readers.errors import InputError, blame, damaged
from readers.metadata import Metadata
from readers.tensors.dtypes import BY_GGUF_ID
from readers.tensors.strided import Contiguous
from readers.tensors.tensor import TensorStorage, checked_sizes

TRUE_SHAPE = "comfy.gguf.orig_shape."
STRING, ARRAY = 8, 9
NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


class _Cursor:
    def __init__(self, file: Blob) -> None:
        self.file = file
        self.data = b""
        self.at = 0
        self.items = 0

    def take(self, nbytes: int) -> bytes:
        start, self.at = self.at, self.at + nbytes
        if self.at > len(self.data):
            self.file.require(start, nbytes, "its header")
            limits.check(self.at, limits.HEADER_BYTES, "bytes in a header")
            self.data += self.file.read(len(self.data), max(nbytes, len(self.data), 1 << 16))
        return self.data[start : self.at]

    def number(self, nbytes: int) -> int:
        return int.from_bytes(self.take(nbytes), "little")

    def string(self) -> str:
        return self.take(self.number(8)).decode("utf-8", "surrogateescape")

    def values(self, kind: int, count: int, depth: int = 0) -> list[Any]:
        self.items += count
        self.file.require(self.at, count, "its header")
        limits.check(self.items, limits.JSON_ITEMS, "items in a header")
        if kind in NUMBERS:
            layout = struct.Struct(f"<{count}{NUMBERS[kind]}")
            return list(layout.unpack(self.take(layout.size)))
        if kind == STRING:
            return [self.string() for _ in range(count)]
        if kind != ARRAY or depth > 8:
            raise damaged(f"a metadata value has the unknown type {kind}")
        return [self.values(self.number(4), self.number(8), depth + 1) for _ in range(count)]


def probe(file: Blob) -> bool:
    return file.read(0, 4) == b"GGUF"


def _metadata(cursor: _Cursor, key_count: int) -> Metadata:
    values, stored = {}, {}
    for _ in range(key_count):
        key = cursor.string()
        start = cursor.at
        (values[key],) = cursor.values(cursor.number(4), 1)
        stored[key] = cursor.data[start : cursor.at]
    return Metadata(values, stored)


class _Entry(NamedTuple):
    name: str
    sizes: list[int]
    type_id: int
    offset: int


def _entry(cursor: _Cursor) -> _Entry:
    name, rank = cursor.string(), cursor.number(4)
    limits.check(rank, limits.RANK, "axes")
    innermost_first = [cursor.number(8) for _ in range(rank)]
    return _Entry(name, innermost_first[::-1], type_id=cursor.number(4), offset=cursor.number(8))


def read(file: Blob) -> Contents:
    cursor = _Cursor(file)
    _, version = cursor.take(4), cursor.number(4)
    if version not in (2, 3):
        if version and not version & 0xFFFF:
            raise InputError("a big-endian GGUF file, which is not read; use gguf-convert-endian first")
        raise InputError(f"GGUF version {version} is not read; get the model in version 2 or 3")
    tensor_count, key_count = cursor.number(8), cursor.number(8)
    limits.check(max(tensor_count, key_count), limits.TENSORS, "tensors or keys")
    metadata = _metadata(cursor, key_count)
    table = [_entry(cursor) for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1:
        raise damaged("its alignment is not a positive number")
    start, end, tensors = cursor.at + -cursor.at % alignment, 0, []
    for name, sizes, type_id, offset in sorted(table, key=lambda entry: entry.offset):
        with blame(tensor=name):
            if type_id not in BY_GGUF_ID:
                raise InputError(f"unknown or retired type {type_id}; get the model in another type")
            dtype, shape = BY_GGUF_ID[type_id], checked_sizes(sizes)
            if (shape[-1] if shape else 1) % dtype.block:
                raise damaged(f"rows of {list(shape)} are not whole {dtype} blocks")
            if true_shape := metadata.get(TRUE_SHAPE + name):
                if math.prod(checked_sizes(true_shape)) != math.prod(shape):
                    raise damaged(f"its recorded shape {true_shape} does not fit the stored {list(shape)}")
                shape = tuple(true_shape)
            tensors.append(TensorStorage(name, dtype, shape, Contiguous(file, dtype, start + offset)))
            if tensors[-1].nbytes:
                if offset < end:
                    raise damaged("its data overlaps another tensor's")
                end = offset + tensors[-1].nbytes
    if end:
        file.require(start, end, "its data")
    found = by_name(tensors)
    root = {entry.name: found[entry.name] for entry in table}
    split_count = metadata.get("split.count")
    files = split_count if type(split_count) is int else 1
    return Contents("GGUF", root, str(version), flat=True, metadata=metadata, declared_files=files)
