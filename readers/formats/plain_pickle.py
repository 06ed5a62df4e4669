"""What `pickle.dump` writes. Protocols 0 and 1 have no signature, so they are tried last."""

import math
from dataclasses import replace
from typing import Any

from readers.blobs.blob import Blob
from readers.contents import Contents
from readers.errors import damaged
from readers.pickles.numpy_arrays import as_paddle_reads
from readers.pickles.opcodes import PickleError, read_pickle
from readers.pickles.rebuild import Rebuilder
from readers.pickles.vocabulary import VOCABULARY
from readers.tensors.rows import stacked
from readers.tensors.tensor import TensorStorage, checked_sizes
from readers.tree import Record, Unreadable

# What `paddle.save` adds to a state dict before it pickles it (python/paddle/framework/io.py).
_NAME_TABLE = "StructuredToParameterName@@"
_PIECES_TABLE = "UnpackBigParamInfor@@"  # below protocol 4, an array over 1 GiB is flattened and cut


def probe(file: Blob) -> bool:
    return file.read(0, 2) in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def has_no_signature(file: Blob) -> bool:
    """Whether the file reads as an old pickle, whole or for long enough to be no accident."""
    try:
        return read_pickle(file).end >= min(file.size - 2, 64)
    except PickleError as error:
        return error.offset >= 32 and len(error.partial) > 1 and file.read(0, 1) in b"(c}]"


def find_pickle(file: Blob) -> tuple[Blob, int]:
    return file, 0


def _outside(reference: Any) -> Any:
    match reference:
        case ("storage", _, _, _, _):
            return Unreadable(
                "its data is not in this pickle, which is one member of a torch zip; "
                "give the zip, or the folder that holds data.pkl beside data/"
            )
    return Record("persistent_id", (reference,))


def _rejoined(saved: dict[Any, Any], described: Any) -> TensorStorage:
    match described:
        case {"OriginShape": sizes, "slices": list(names)} if names and all(type(name) is str for name in names):
            pieces, shape = [saved.pop(name, None) for name in names], checked_sizes(sizes)
            are_flat = all(isinstance(piece, TensorStorage) and len(piece.shape) == 1 for piece in pieces)
            if are_flat and len({piece.dtype for piece in pieces}) == 1:
                whole = stacked(pieces)
                if whole.count == math.prod(shape):
                    return replace(whole, shape=shape)
    raise damaged("the pieces of a large Paddle array do not make up its shape")


def _restore_paddle(saved: Any) -> None:
    """Give a Paddle state dict its whole arrays and true types. Anything else is left as it is."""
    if not isinstance(saved, dict):
        return
    if isinstance(saved.get(_PIECES_TABLE), dict):
        for name, described in saved.pop(_PIECES_TABLE).items():
            saved[name] = _rejoined(saved, described)
    if isinstance(names := saved.get(_NAME_TABLE), dict):
        for name in names:
            if isinstance(saved.get(name), TensorStorage):
                saved[name] = as_paddle_reads(saved[name])


def read(file: Blob) -> Contents:
    builder = Rebuilder(file, VOCABULARY, _outside)
    pickle = read_pickle(file, 0, builder.budget)
    if file.size - pickle.end > 2:
        file.session.warn(f"{file.name}: the {file.size - pickle.end:,} bytes after its first pickle are not read")
    saved = builder.build(pickle)
    _restore_paddle(saved)
    return builder.contents("pickle", saved, str(pickle.protocol) if pickle.protocol else None)
