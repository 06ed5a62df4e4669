"""The layout of a safetensors file, and of a set of shards with their index."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from readers import limits
from readers.contents import Reader
from readers.errors import TensorError
from readers.formats import safetensors_file
from readers.metadata import Metadata
from readers.tensors.dtypes import IN_SAFETENSORS, DType
from readers.tensors.tensor import TensorStorage
from writers.formats.format import Format, Shards
from writers.formats.layout import Layout, holding, utf8_name

# By these a batch knows its own output, whichever of its shards are lost.
ON_EVERY_SHARD = STAMP, SMALL_FILES = "ckpt_convert.stamp", "ckpt_convert.files"
_NUMBERING = re.compile(r"-\d{5}-of-\d{5}(?=\.\w+$)")


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode("utf-8", "backslashreplace").decode()


def _layout(tensors: Sequence[TensorStorage], metadata: Mapping[str, Any]) -> Layout:
    offsets, end = {}, 0
    # Widest first, so that every tensor is aligned with no padding, which the format forbids.
    ordered = sorted(tensors, key=lambda tensor: -math.gcd(tensor.dtype.block_nbytes, 8))
    for tensor in ordered:
        if utf8_name(tensor) == b"__metadata__":
            raise TensorError("safetensors reserves this name; use --rename", tensor=tensor.name)
        offsets[tensor.name] = [end, end + tensor.nbytes]
        end += tensor.nbytes
    texts = {_text(key): _text(value) for key, value in metadata.items()}
    header: dict[str, Any] = {"__metadata__": texts | {"format": "pt"}}
    for tensor in tensors:
        header[tensor.name] = {"dtype": tensor.dtype.name, "shape": tensor.shape, "data_offsets": offsets[tensor.name]}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > limits.HEADER_BYTES:
        raise TensorError(
            f"the header would take {len(text):,} bytes, and safetensors allows {limits.HEADER_BYTES:,}; "
            "use --max-shard-size, or take less"
        )
    head = len(text).to_bytes(8, "little") + text

    def check(path: Path) -> bool:
        with open(path, "rb") as file:
            return file.read(len(head)) == head

    # In the given order, so that a weight's scales are written while the search for its codes is fresh.
    placed = [(tensor, len(head) + offsets[tensor.name][0]) for tensor in tensors]
    return Layout(head, placed, len(head) + end, check)


def index_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.index.json")


def files_at(path: Path, sharded: bool) -> list[Path]:
    """The files of an earlier output at `path`: an index, the whole file, and shards, which a loader opens last."""
    found = [old for old in (index_path(path), path) if os.path.lexists(old)]
    if (sharded or index_path(path) in found) and os.path.isdir(path.parent):
        # The disk says which of them are ours: it may ignore case, or the form of an accent.
        numberings = {numbering[0] for name in os.listdir(path.parent) if (numbering := _NUMBERING.search(name))}
        found += filter(os.path.lexists, (path.with_stem(path.stem + numbering) for numbering in sorted(numberings)))
    return found


def _sharded(path: Path, shards: Shards, metadata: Metadata) -> dict[Path, Layout]:
    """The first shard has the metadata, and the index comes last."""
    repeated = metadata.where(lambda key: key in ON_EVERY_SHARD)
    files, weight_map = {}, dict[str, str]()
    for number, tensors in enumerate(shards, 1):
        shard = path.with_name(f"{path.stem}-{number:05}-of-{len(shards):05}{path.suffix}")
        files[shard] = _layout(tensors, metadata if number == 1 else repeated)
        weight_map |= {tensor.name: shard.name for tensor in tensors}
    total_size = sum(tensor.nbytes for tensors in shards for tensor in tensors)
    text = json.dumps({"metadata": {"total_size": total_size}, "weight_map": weight_map}, indent=2).encode() + b"\n"
    return files | {index_path(path): holding(text)}


class _Safetensors:
    name = "safetensors"
    suffixes: tuple[str, ...] = (".safetensors", ".sft")
    reader: Reader = safetensors_file
    widened: Mapping[DType, DType] = {DType.C32: DType.C64}
    can_shard = True
    has_standard_keys = False
    name_bytes: int | None = None

    def holds(self, dtype: DType) -> bool:
        return dtype in IN_SAFETENSORS

    def files(self, path: Path, shards: Shards, metadata: Metadata) -> dict[Path, Layout]:
        return _sharded(path, shards, metadata) if len(shards) > 1 else {path: _layout(shards[0], metadata)}


SAFETENSORS: Format = _Safetensors()
