"""safetensors: a u64 length, that much JSON, then row-major little-endian data.

https://github.com/huggingface/safetensors#format
"""

import math
from typing import Any

from readers import limits
from readers.blobs.blob import Blob
from readers.contents import Contents
from readers.errors import InputError, blame, damaged
from readers.json_text import parse_json
from readers.metadata import Metadata
from readers.tensors.dtypes import IN_SAFETENSORS, DType
from readers.tensors.strided import Contiguous
from readers.tensors.tensor import TensorStorage, checked_sizes

_DTYPES = {dtype.name: dtype for dtype in IN_SAFETENSORS}


def probe(file: Blob) -> bool:
    head = file.read(0, 64)
    text = head[8:].lstrip()
    # The length may not fit, as in a truncated file, but JSON must follow.
    return head[5:8] == bytes(3) and text[:1] == b"{" and text[1:].lstrip()[:1] in (b'"', b"}", b"")


def _entry(entry: Any) -> tuple[int, int, DType, tuple[int, ...]]:
    match entry:
        case {"dtype": str(name), "shape": sizes, "data_offsets": [int(begin), int(end)]}:
            if name not in _DTYPES:
                raise InputError(f"unknown dtype {name}; the file is damaged, or needs a newer convert")
            dtype, shape = _DTYPES[name], checked_sizes(sizes)
            count = math.prod(shape)
            if count % dtype.block or end - begin != dtype.nbytes(count):
                raise damaged(f"{dtype} {list(shape)} is not the {end - begin:,} bytes that it is given")
            return begin, end, dtype, shape
    raise damaged("its entry lacks a dtype, a shape or two offsets")


def read(file: Blob) -> Contents:
    length = int.from_bytes(file.read(0, 8), "little")
    limits.check(length, limits.HEADER_BYTES, "bytes in a header")
    header = parse_json(file.exactly(8, length, "its header"), "its header")
    if not isinstance(header, dict) or not isinstance(metadata := header.pop("__metadata__", None) or {}, dict):
        raise damaged("its header or metadata is no JSON object")
    limits.check(len(header), limits.TENSORS, "tensors")
    entries = {}
    for name, entry in header.items():
        with blame(tensor=name):
            entries[name] = _entry(entry)
    start, position, tensors = 8 + length, 0, {}
    for name, (begin, end, dtype, shape) in sorted(entries.items(), key=lambda item: item[1][:2]):
        if begin != position:
            with blame(tensor=name):
                raise damaged(f"its data starts at {begin:,}, and the tensor before it ends at {position:,}")
        tensors[name] = TensorStorage(name, dtype, shape, Contiguous(file, dtype, start + begin))
        position = end
    file.require(start, position, "its data")
    if extra := file.size - start - position:
        file.session.warn(f"{file.name}: the {extra:,} bytes after its last tensor are not read")
    return Contents("safetensors", {name: tensors[name] for name in header}, flat=True, metadata=Metadata(metadata))
