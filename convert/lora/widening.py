"""Flux's Canny, Depth and Fill take in further images after the latent, so their first layer has more columns."""

from dataclasses import replace

import numpy as np

from convert.lora.adapter import Patch, PatchKind
from convert.lora.base import Base
from convert.lora.keys import Slot
from convert.models.families.flux import FLUX1
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import Computed, values

_FIRST_LAYERS = ("img_in.weight", "x_embedder.weight")
_WIDER_BY = (2, 6)  # with an image, and with an image and its mask


def _with_zeros_after(matrix: TensorStorage, width: int) -> TensorStorage:
    columns = matrix.shape[1]

    def part(start: int, count: int) -> Array:
        first, skip = divmod(start, width)
        rows = np.zeros(((skip + count - 1) // width + 1, width), np.float32)
        rows[:, :columns] = values(matrix, first * columns, len(rows) * columns).reshape(-1, columns)
        return rows.reshape(-1)[skip : skip + count]

    return TensorStorage(matrix.name, DType.F32, (matrix.shape[0], width), Computed("float32", part))


def equally_wide(patch: Patch, base: Base) -> Patch:
    """Gives the narrower of the first layer and its patch columns of zeros, as diffusers does."""
    if not (base.model and base.model.family is FLUX1 and (weight := base.weight_at(patch))):
        return patch
    if not weight.name.endswith(_FIRST_LAYERS) or len(weight.shape) != 2 or weight.shape[0] != patch.shape[0]:
        return patch
    own, patched = weight.shape[1], patch.shape[1]
    if any(patched == own * factor for factor in _WIDER_BY):  # a Control LoRA
        weight.require_values("get the unquantized model to merge a LoRA into")
        base.resize(weight, _with_zeros_after(weight.values, patched))
        base.settings |= {"in_channels": patched, "out_channels": own}
    is_added = patch.kind is not PatchKind.REPLACEMENT and Slot.MAGNITUDE not in patch
    if is_added and any(own == patched * factor for factor in _WIDER_BY):
        return replace(patch, padding=own - patched)
    return patch
