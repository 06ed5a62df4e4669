"""What `paddle.save` does to a state dict before it pickles it (python/paddle/framework/io.py)."""

import math
from dataclasses import replace
from typing import Any

from readers.errors import damaged
from readers.pickles.numpy_arrays import as_paddle_reads
from readers.tensors.rows import stacked
from readers.tensors.tensor import TensorStorage, checked_sizes

_NAME_TABLE = "StructuredToParameterName@@"
_PIECES_TABLE = "UnpackBigParamInfor@@"  # below protocol 4, an array over 1 GiB is flattened and cut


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


def restore(saved: Any) -> None:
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
