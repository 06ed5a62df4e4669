"""Scaled fp8: value = code * scale, with one scale for the tensor or one for each row."""

import math
from dataclasses import replace

import numpy as np

from readers.errors import TensorError
from readers.schemes.layers import Layer
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import Computed, as_numpy_type, values

_SCALES = ("scale_weight", "weight_scale")
_UNNEEDED = ("scale_input", "input_scale", "comfy_quant")  # about activations, or only a label


def decode(layer: Layer) -> TensorStorage | None:
    codes = layer.codes
    if not codes.dtype.is_real or codes.dtype.block > 1:
        return None
    match [(leaf, tensor) for leaf, tensor in layer.companions.items() if leaf not in _UNNEEDED]:
        case []:
            return as_numpy_type(codes, DType.F32)
        case [(leaf, scale)] if leaf in _SCALES and scale.dtype.is_real:
            is_per_row = len(codes.shape) > 1 and scale.shape[:1] == codes.shape[:1] == (scale.count,)
            if scale.count == 1 or is_per_row:
                return _scaled(codes, scale)
    return None


def _scaled(codes: TensorStorage, scale: TensorStorage) -> TensorStorage:
    run = math.prod(codes.shape[1:]) if scale.count > 1 else codes.count

    def product(start: int, count: int) -> Array:
        first, last = start // run, (start + count - 1) // run
        factors = values(scale, first, last + 1 - first).astype(np.float32)
        if first != last:
            edges: Array = np.clip(np.arange(first, last + 2) * run, start, start + count)
            factors = np.repeat(factors, edges[1:] - edges[:-1])
        unscaled = values(codes, start, count).astype(np.float32, copy=False)
        result: Array = unscaled * factors
        if not np.isfinite(result).all() and (np.isfinite(unscaled) & ~np.isfinite(result)).any():
            raise TensorError("its scale is not finite, or far too large; the file is damaged, so get it again")
        return result

    return replace(codes, dtype=DType.F32, source=Computed("float32", product))
