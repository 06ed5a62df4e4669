"""Tensors that torch.distributed.checkpoint cut into slices, one or more for each rank.

Its safetensors writer gives each slice's corner in the file's metadata, and nowhere the whole shape.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from readers import limits
from readers.contents import Contents
from readers.errors import InputError, damaged
from readers.json_text import parse_json
from readers.tensors.strided import Mosaic
from readers.tensors.tensor import Shape, TensorStorage, checked_sizes
from readers.tree import Unreadable

CORNERS = "DCP_SHARDING_INFO"
_WRITER_KEYS = (CORNERS, "DCP_VERSION")

Slice: TypeAlias = tuple[Shape, Any]  # a corner, and the tensor that lies there


def corners(part: Contents) -> dict[str, Shape]:
    """Where each tensor of a file lies in the whole. Empty for a file from any other writer."""
    if CORNERS not in part.metadata:
        return {}
    described = parse_json(str(part.metadata[CORNERS]), CORNERS)
    if not isinstance(described, dict) or not all(isinstance(entry, dict) for entry in described.values()):
        raise damaged(f"its {CORNERS} does not give each tensor's offsets")
    return {name: checked_sizes(entry.get("saved_offsets"), "list of offsets") for name, entry in described.items()}


def unmarked(whole: Contents) -> Contents:
    """Without the writer's keys, which would make an output look like a slice."""
    if CORNERS not in whole.metadata:
        return whole
    return replace(whole, metadata=whole.metadata.where(lambda key: key not in _WRITER_KEYS))


def _reach(slices: Sequence[Slice]) -> Shape:
    ends = [[at + size for at, size in zip(corner, piece.shape, strict=True)] for corner, piece in slices]
    return checked_sizes([max(along) for along in zip(*ends, strict=True)])


def joined(slices: Sequence[Slice], shape: Shape | None = None) -> TensorStorage | Unreadable:
    """The tensor that the slices tile. Without a `shape`, it ends where they do."""
    for corner, piece in slices:
        if not isinstance(piece, TensorStorage):
            return piece if isinstance(piece, Unreadable) else Unreadable("one of its chunks is no tensor")
        if not len(corner) == len(piece.shape) == len(slices[0][0] if shape is None else shape):
            raise damaged("a chunk has the wrong number of axes")
    shape = _reach(slices) if shape is None else shape
    # Ranks that hold the same slice hold replicas.
    sources = {(corner, piece.shape): piece.source for corner, piece in slices if piece.count}
    pieces = [(corner, size, source) for (corner, size), source in sources.items()]
    for corner, size, _ in pieces:
        if any(at + length > end for at, length, end in zip(corner, size, shape, strict=True)):
            raise damaged("a chunk lies outside the tensor")
    dtypes = {piece.dtype for _, piece in slices}
    if len(dtypes) != 1 or sum(math.prod(size) for _, size, _ in pieces) != math.prod(shape):
        raise InputError("its chunks do not cover it; copy the files of every rank into the folder")
    (dtype,) = dtypes
    if len(pieces) <= 1:
        return TensorStorage("", dtype, shape, pieces[0][2] if pieces else slices[0][1].source)
    limits.check(len(pieces), limits.CHUNKS, "chunks in one tensor")
    mosaic = Mosaic(dtype, shape, pieces)
    if mosaic.overlaps() or dtype.block > 1:
        raise damaged("its chunks overlap")
    return TensorStorage("", dtype, shape, mosaic)
