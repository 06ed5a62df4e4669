"""E2M1 codes, two to a byte with the first one low, and an unswizzled scale for each short run of a row.

| Scheme                   | Codes           | Scales                                                         |
|--------------------------|-----------------|----------------------------------------------------------------|
| ModelOpt NVFP4           | `weight`        | `weight_scale`, E4M3 for 16; times `weight_scale_2`            |
| compressed-tensors NVFP4 | `weight_packed` | `weight_scale`, E4M3 for 16; divided by `weight_global_scale`  |
| compressed-tensors MXFP4 | `weight_packed` | `weight_scale`, E8M0 for 32                                    |
| gpt-oss MXFP4            | `X_blocks`      | `X_scales`, E8M0 for 32. `X` itself is the transpose           |
"""

from collections.abc import Mapping

import numpy as np

from readers.schemes.arrays import nibbles
from readers.schemes.arrays.grids import covers, misfit, product, reciprocal, scaled, times_columns
from readers.schemes.arrays.lazy import by_rows, reshaped, rows, transposed, viewed
from readers.schemes.arrays.swizzle import swizzled
from readers.schemes.layers import Layer
from readers.schemes.scaled import MX_BLOCK, input_scale, scalar
from readers.schemes.scheme import ComfyLayer, Decoded, Kind, Scheme, require
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import TensorStorage

NV_BLOCK = (1, 16)
PRE_SCALE = "pre_quant_scale"


def nvfp4_values(
    codes: TensorStorage, blocks: TensorStorage, overall: TensorStorage, high_first: bool
) -> TensorStorage:
    levels = nibbles.unpacked(codes, lambda: nibbles.E2M1, high_first)
    require(overall.count == 1 or len(codes.shape) == 3, "its second scale is not one number")
    return scaled(levels, scaled(blocks, overall), block=NV_BLOCK)


def _nvfp4(kind: Kind, layer: Layer, overall: TensorStorage, others: Mapping[str, TensorStorage]) -> Decoded:
    codes, blocks = layer.codes, layer["weight_scale"]
    require(blocks.dtype in (DType.F8_E4M3, DType.U8), f"its block scales are {blocks.dtype}")
    blocks = viewed(blocks, DType.F8_E4M3)
    true = times_columns(nvfp4_values(codes, blocks, overall, high_first=False), layer.get(PRE_SCALE))
    same = None
    if len(true.shape) == 2 and not any(size % 16 for size in true.shape) and PRE_SCALE not in layer:
        tensors = {
            "weight": nibbles.swapped(codes),
            "weight_scale": swizzled(blocks),
            "weight_scale_2": scalar(overall),
        }
        same = ComfyLayer(Kind.NVFP4, {**tensors, **others})
    return Decoded(Scheme(kind, as_comfy=same), true)


def modelopt(layer: Layer) -> Decoded | None:
    if layer.leaf != "weight" or "weight_scale_2" not in layer or layer.codes.dtype is not DType.U8:
        return None
    layer.allow_only("weight_scale", "weight_scale_2", PRE_SCALE, "comfy_quant")
    return _nvfp4(Kind.MODELOPT_NVFP4, layer, layer["weight_scale_2"], input_scale(layer))


def compressed(layer: Layer) -> Decoded | None:
    if layer.leaf != "weight_packed" or layer.codes.dtype is not DType.U8:
        return None
    if "weight_global_scale" in layer:
        layer.allow_only("weight_scale", "weight_global_scale")
        overall = reciprocal(scalar(layer["weight_global_scale"]))
        return _nvfp4(Kind.COMPRESSED_NVFP4, layer, overall, {})
    layer.allow_only("weight_scale")
    levels = nibbles.unpacked(layer.codes, lambda: nibbles.E2M1)
    return Decoded(Scheme(Kind.COMPRESSED_MXFP4), scaled(levels, _exponents(layer["weight_scale"]), block=MX_BLOCK))


def _exponents(scales: TensorStorage) -> TensorStorage:
    require(scales.dtype in (DType.U8, DType.F8_E8M0), f"its block scales are {scales.dtype}")
    return viewed(scales, DType.F8_E8M0)


def gpt_oss(layer: Layer) -> Decoded | None:
    leaf = f"{layer.parameter}_scales"
    if layer.leaf != f"{layer.parameter}_blocks" or leaf not in layer:
        return None
    layer.allow_only(leaf)
    codes, scales = layer.codes, _exponents(layer[leaf])
    require(codes.dtype is DType.U8 and len(codes.shape) == 4 and codes.shape[3] == 16, "its blocks are not gpt-oss's")
    experts, outputs, blocks, _ = codes.shape
    if not covers(scales.shape, (experts, outputs, 32 * blocks), MX_BLOCK):
        raise misfit(scales, codes.shape)
    pairs, exponents = transposed(reshaped(codes, experts, outputs, 16 * blocks)), transposed(scales)

    def shared_rows(tensor: TensorStorage, wanted: Array) -> Array:
        top = int(wanted[0])
        found: Array = rows(tensor, top, int(wanted[-1]) + 1 - top)[wanted - top]
        return found

    def compute(first: int, count: int) -> Array:
        inputs = np.arange(first, first + count)
        shifts = (4 * (inputs % 2)).astype(np.uint8)[:, None]
        levels = nibbles.E2M1.take((shared_rows(pairs, inputs // 2) >> shifts) & 15)
        return product(levels, shared_rows(exponents, inputs // 32))

    return Decoded(Scheme(Kind.GPT_OSS_MXFP4), by_rows((experts, 32 * blocks, outputs), compute))
