"""One byte for each value, times a scale for the tensor, the row or the block.

| Scheme                        | Codes           | Scale              | Zero point           |
|-------------------------------|-----------------|--------------------|----------------------|
| ComfyUI, legacy               | `weight`        | `scale_weight`     |                      |
| compressed-tensors, ModelOpt  | `weight`        | `weight_scale`     | `weight_zero_point`  |
| Block-wise fp8                | `weight`        | `weight_scale_inv` |                      |
| quanto                        | `weight._data`  | `weight._scale`    |                      |
| torchao                       | `_weight_qdata` | `_weight_scale`    | `_weight_zero_point` |
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from readers.schemes import markers
from readers.schemes.arrays import nibbles
from readers.schemes.arrays.grids import Block, covers, is_per_row, reciprocal, scaled
from readers.schemes.arrays.lazy import by_rows, reshaped, viewed
from readers.schemes.arrays.swizzle import swizzled
from readers.schemes.layers import Layer
from readers.schemes.scheme import ComfyLayer, Decoded, Kind, Scheme, require
from readers.schemes.settings import json_object
from readers.tensors.dtypes import FP8, DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import as_numpy_type, values
from readers.text import listed

USUAL_BLOCK = (128, 128)
MX_BLOCK = (1, 32)
COMFY_FP8 = {DType.F8_E4M3: Kind.FP8, DType.F8_E5M2: Kind.FP8_E5M2}
_EXPONENTS = (DType.U8, DType.F8_E8M0)
_TORCHAO_CLASSES = ("Float8Tensor", "Int8Tensor", "IntxUnpackedToInt8Tensor")


def scalar(tensor: TensorStorage) -> TensorStorage:
    require(tensor.count == 1 and tensor.dtype.is_real, "a scale of the whole tensor is not one number")
    return reshaped(as_numpy_type(tensor, DType.F32))


def input_scale(layer: Layer) -> dict[str, TensorStorage]:
    found = layer.get("input_scale") or layer.get("scale_input")
    return {"input_scale": scalar(found)} if found and found.count == 1 and found.dtype.is_real else {}


def as_comfy(
    codes: TensorStorage,
    scale: TensorStorage,
    others: Mapping[str, TensorStorage] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> ComfyLayer | None:
    """ComfyUI takes one scale for an fp8 matrix, and one for each row of an int8 one."""
    if len(codes.shape) != 2 or not codes.count:
        return None
    if codes.dtype in COMFY_FP8 and scale.count == 1:
        tensors = {"weight": codes, "weight_scale": scalar(scale), **(others or {})}
        return ComfyLayer(COMFY_FP8[codes.dtype], tensors, settings or {})
    if codes.dtype is DType.I8 and (scale.count == 1 or is_per_row(scale, codes.shape)):
        column = by_rows(
            (codes.shape[0], 1),
            lambda first, count: np.full(count, values(scale)[0]) if scale.count == 1 else values(scale, first, count),
        )
        return ComfyLayer(Kind.INT8, {"weight": codes, "weight_scale": column}, settings or {})
    return None


def require_bytes(codes: TensorStorage) -> None:
    require(codes.dtype in FP8 or codes.dtype is DType.I8, f"its codes are {codes.dtype}")


def plain_kind(codes: TensorStorage) -> Kind:
    return Kind.SCALED_INT8 if codes.dtype is DType.I8 else Kind.SCALED_FP8


def legacy(layer: Layer) -> Decoded | None:
    if layer.leaf != "weight" or "scale_weight" not in layer:
        return None
    layer.allow_only("scale_weight")
    codes, scale, marker = layer.codes, layer["scale_weight"], layer.legacy_marker
    require(codes.dtype.is_real and codes.dtype.block == 1, f"its codes are {codes.dtype}")
    true = scaled(codes, scale)
    settings = {markers.FULL_PRECISION: True} if marker and marker.count == 2 else {}
    kind = Kind.LEGACY_FP8 if marker and scale.count == 1 else Kind.SCALED_FP8
    return Decoded(Scheme(kind, as_comfy=as_comfy(codes, scale, input_scale(layer), settings)), true)


def _block(layer: Layer, scale: TensorStorage) -> Block | None:
    """Edge blocks may be partial, so the shapes alone do not always tell it. None if they must."""
    shape = layer.codes.shape
    if len(shape) < 2 or len(scale.shape) != len(shape) or scale.count == 1 or is_per_row(scale, shape):
        return None
    stated = [layer.settings.config.get("weight_block_size"), *layer.settings.of_each_group("block_structure")]
    for block in (*stated, list(USUAL_BLOCK)):
        match block:
            case [int(height), int(width)] if min(block) > 0 and covers(scale.shape, shape, (height, width)):
                return height, width
    return None


def block_wise(layer: Layer) -> Decoded | None:
    """Despite its name, the scale multiplies. Only GPTQModel's divides, and its configuration says so."""
    leaf = f"{layer.leaf}_scale_inv"
    if leaf not in layer:
        return None
    layer.allow_only(leaf)
    codes, scale = layer.codes, layer[leaf]
    require_bytes(codes)
    scale = viewed(scale, DType.F8_E8M0) if scale.dtype in _EXPONENTS else scale
    if meanings := layer.settings.stated("weight_scale_semantics"):
        require(meanings == {"inverse"}, f"its weight_scale_semantics is {listed(sorted(meanings)):.60}")
        scale = reciprocal(scale)
    if codes.dtype is DType.I8:
        require(scale.count > 1, "its codes are I8")
        levels = nibbles.unpacked(codes, lambda: nibbles.E2M1)
        return Decoded(Scheme(Kind.BLOCK_FP4), scaled(levels, scale, block=MX_BLOCK))
    return Decoded(Scheme(Kind.BLOCK_FP8), scaled(codes, scale, block=_block(layer, scale)))


def _mxfp8(codes: TensorStorage, exponents: TensorStorage) -> Decoded:
    require(codes.dtype in FP8, f"its codes are {codes.dtype}, and its scales {exponents.dtype}")
    true = scaled(codes, viewed(exponents, DType.F8_E8M0), block=MX_BLOCK)
    same = None
    if codes.dtype is DType.F8_E4M3 and len(codes.shape) == 2 and not any(size % 32 for size in codes.shape):
        same = ComfyLayer(Kind.MXFP8, {"weight": codes, "weight_scale": swizzled(viewed(exponents, DType.U8))})
    return Decoded(Scheme(Kind.COMPRESSED_MXFP8, as_comfy=same), true)


def plain(layer: Layer) -> Decoded | None:
    if layer.leaf != "weight":
        return None
    codes, scale, zero = layer.codes, layer.get("weight_scale"), layer.get("weight_zero_point")
    if scale is None:
        if codes.dtype not in FP8:
            return None
        layer.allow_only()  # only the activations have scales
        return Decoded(Scheme(Kind.SCALED_FP8), as_numpy_type(codes, DType.F32))
    require_bytes(codes)
    if scale.dtype in _EXPONENTS and scale.count > 1:
        layer.allow_only("weight_scale")
        return _mxfp8(codes, scale)
    layer.allow_only("weight_scale", "weight_zero_point")
    true = scaled(codes, scale, zero, _block(layer, scale))
    same = None if zero else as_comfy(codes, scale, input_scale(layer))
    return Decoded(Scheme(plain_kind(codes), as_comfy=same), true)


def quanto(layer: Layer) -> Decoded | None:
    if layer.leaf != f"{layer.parameter}._data":
        return None
    leaf = f"{layer.parameter}._scale"
    layer.allow_only(leaf)
    require_bytes(layer.codes)
    true = scaled(layer.codes, layer[leaf])
    return Decoded(Scheme(Kind.QUANTO, as_comfy=as_comfy(layer.codes, layer[leaf])), true)


def torchao(layer: Layer) -> Decoded | None:
    start = f"_{layer.parameter}_"
    if layer.leaf != f"{start}qdata":
        return None
    if record := layer.settings.metadata.get(layer.settings.whole_name(layer.weight_name)):
        name = json_object(record, "its entry in the header").get("_type")
        require(name in _TORCHAO_CLASSES, f"it is torchao's {name}")
    layer.allow_only(f"{start}scale", f"{start}zero_point")
    codes, scale, zero = layer.codes, layer[f"{start}scale"], layer.get(f"{start}zero_point")
    require_bytes(codes)
    require(scale.dtype not in _EXPONENTS, "it is torchao's MXTensor")
    true = scaled(codes, scale, zero)
    return Decoded(Scheme(Kind.TORCHAO, as_comfy=None if zero else as_comfy(codes, scale)), true)
