"""The layout of a GGUF v3 file. `readers/formats/gguf_file.py` describes the format."""

import json
import math
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from readers.blobs.session import Session
from readers.contents import Reader
from readers.errors import InputError, TensorError
from readers.formats import gguf_file
from readers.formats.gguf_file import ARRAY, STRING, TRUE_SHAPE
from readers.metadata import Metadata
from readers.tensors.dtypes import FP8, DType
from readers.tensors.tensor import Shape, TensorStorage
from writers.formats.format import Format, Shards
from writers.formats.gguf_values import in_type_of, string
from writers.formats.layout import Layout, utf8_name

ARCHITECTURE = "general.architecture"
FILE_TYPE = "general.file_type"
QUANTIZATION_VERSION = "general.quantization_version"
IMATRIX_COUNT = "quantize.imatrix.entries_count"
ALIGNMENT = 32
MOST_AXES = 4
_U32, _I32 = 4, 5

_WIDENED = dict.fromkeys((*FP8, DType.F4), DType.F16) | {
    DType.BOOL: DType.I8,
    DType.U8: DType.I16,
    DType.U16: DType.I32,
    DType.U32: DType.I64,
    DType.F8_E8M0: DType.F32,
}


def stored_shape(tensor: TensorStorage) -> Shape:
    shape = tensor.shape or (1,)
    if shape[-1] % tensor.dtype.block:  # blocks copied from a file that had been reshaped to fit them
        row = 256 if tensor.count % 256 == 0 else tensor.dtype.block
        return tensor.count // row, row
    if len(shape) > MOST_AXES:
        return math.prod(shape[: 1 - MOST_AXES]), *shape[1 - MOST_AXES :]
    return shape


def _typed_value(metadata: Metadata, key: str) -> bytes:
    if key in metadata.gguf_bytes:
        return metadata.gguf_bytes[key]
    value = metadata[key]
    if key in (FILE_TYPE, QUANTIZATION_VERSION, IMATRIX_COUNT):
        return struct.pack("<II", _U32, value)
    if key in metadata.gguf_replaced and isinstance(value, str):
        return in_type_of(metadata.gguf_replaced[key], key, value)
    return struct.pack("<I", STRING) + string(value if isinstance(value, str) else json.dumps(value))


def _layout(tensors: Sequence[TensorStorage], metadata: Metadata) -> Layout:
    if "" in metadata:
        raise TensorError("GGUF allows no empty metadata key; write safetensors")
    pairs = {key: _typed_value(metadata, key) for key in metadata}
    table, offsets, end = [], [], 0
    for tensor in tensors:
        name, shape = utf8_name(tensor), stored_shape(tensor)
        if tensor.shape and shape != tensor.shape:
            if max(tensor.shape) >= 1 << 31:
                raise TensorError("GGUF cannot record its shape; write safetensors", tensor=tensor.name)
            rank = len(tensor.shape)
            pairs[TRUE_SHAPE + tensor.name] = struct.pack(f"<IIQ{rank}i", ARRAY, _I32, rank, *tensor.shape)
        row = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], tensor.dtype.gguf_id, end)
        table.append(struct.pack("<Q", len(name)) + name + row)
        offsets.append(end)
        end += tensor.nbytes + -tensor.nbytes % ALIGNMENT
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(pairs))
    header += b"".join(string(key) + value for key, value in pairs.items()) + b"".join(table)
    header += bytes(-len(header) % ALIGNMENT)

    def check(path: Path) -> bool:
        with Session() as session:
            try:
                found = gguf_file.read(session.open(path)).root.values()
            except InputError:
                return False
        return [(t.name, t.dtype, t.shape) for t in found] == [(t.name, t.dtype, t.shape or (1,)) for t in tensors]

    placed = [(tensor, len(header) + offset) for tensor, offset in zip(tensors, offsets, strict=True)]
    return Layout(header, placed, len(header) + end, check)


class _Gguf:
    name = "GGUF"
    suffixes: tuple[str, ...] = (".gguf",)
    reader: Reader = gguf_file
    widened: Mapping[DType, DType] = _WIDENED
    can_shard = False
    has_standard_keys = True
    name_bytes: int | None = 63

    def holds(self, dtype: DType) -> bool:
        return dtype.gguf_id is not None

    def files(self, path: Path, shards: Shards, metadata: Metadata) -> dict[Path, Layout]:
        (tensors,) = shards
        return {path: _layout(tensors, metadata)}


GGUF: Format = _Gguf()
