"""bitsandbytes.

At 4 bits the weight is flattened, and packed with the first code high: value = quant_map[code] * absmax[block].
`quant_state` is JSON with the shape and the block size. Nested, `absmax` is itself coded so, in bytes, plus an offset.
At 8 bits, value = code * SCB[row] / 127.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from readers import limits
from readers.schemes.arrays.grids import is_per_row, misfit, product, scaled
from readers.schemes.arrays.lazy import byte_range
from readers.schemes.arrays.nibbles import pair_table
from readers.schemes.layers import Layer
from readers.schemes.scaled import as_comfy
from readers.schemes.scheme import Decoded, Kind, Scheme, require
from readers.schemes.settings import label_in
from readers.schemes.vetting import about_keys
from readers.tensors.dtypes import Array, DType
from readers.tensors.steps import Factors, Pairs
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import Computed, values

LONGEST_BLOCK = 1 << 16
_STATES = {"weight.quant_state.bitsandbytes__nf4": Kind.BNB_NF4, "weight.quant_state.bitsandbytes__fp4": Kind.BNB_FP4}
_STATE_KEYS = ("quant_type", "blocksize", "dtype", "shape", "nested_blocksize", "nested_dtype", "nested_offset")
_NESTED = ("weight.nested_absmax", "weight.nested_quant_map")


def _floats(layer: Layer, leaf: str, count: int) -> TensorStorage:
    tensor = layer[leaf]
    require(tensor.count == count and tensor.dtype.is_real, f"its {leaf} is not {count:,} numbers")
    return tensor


def _block_size(state: Mapping[str, Any], key: str) -> int:
    size = state.get(key)
    require(type(size) is int and 0 < size <= LONGEST_BLOCK, f"its {key} is no size")
    return int(state[key])


def _for_each(scales: TensorStorage, block: int, start: int, count: int) -> Array:
    """The scale of each of these elements."""
    first, last = start // block, (start + count - 1) // block
    return np.repeat(values(scales, first, last + 1 - first), block)[start % block :][:count]


def _nested_scales(layer: Layer, state: Mapping[str, Any], blocks: int) -> TensorStorage:
    codes, block, offset = layer["weight.absmax"], _block_size(state, "nested_blocksize"), state.get("nested_offset")
    require(codes.dtype is DType.U8 and codes.count == blocks, f"its weight.absmax is not {blocks:,} bytes")
    require(type(offset) is float or (type(offset) is int and abs(offset) < 1 << 63), "its nested_offset is no number")
    scales = _floats(layer, "weight.nested_absmax", -(-blocks // block))
    levels = _floats(layer, "weight.nested_quant_map", 256)

    def compute(start: int, count: int) -> Array:
        centred = product(values(levels).take(values(codes, start, count)), _for_each(scales, block, start, count))
        return centred + np.float32(offset)

    return TensorStorage("", DType.F32, (blocks,), Computed("float32", compute))


def four_bits(layer: Layer) -> Decoded | None:
    leaf = next((leaf for leaf in _STATES if leaf in layer), None)
    if leaf is None or layer.leaf != "weight":
        return None
    state = label_in(layer[leaf], "its quant_state")
    is_nested = "nested_offset" in state
    layer.allow_only(leaf, "weight.absmax", "weight.quant_map", *_NESTED * is_nested)
    sizes = state.get("shape")
    is_list = isinstance(sizes, list) and len(sizes) <= limits.RANK
    require(is_list and all(type(size) is int and size > 0 for size in state["shape"]), "its shape is not stated")
    shape, block, codes = tuple(state["shape"]), _block_size(state, "blocksize"), layer.codes
    total = math.prod(shape)
    require(codes.nbytes == (total + 1) // 2, f"its {codes.nbytes:,} bytes are not those of its stated shape")
    blocks = -(-total // block)
    scales = _nested_scales(layer, state, blocks) if is_nested else _floats(layer, "weight.absmax", blocks)
    levels = _floats(layer, "weight.quant_map", 16)

    table = functools.cache(lambda: pair_table(values(levels), high_first=True))

    def look_up(start: int, count: int) -> Array:
        pairs = byte_range(codes, start // 2, (start + count + 1) // 2 - start // 2)
        return np.asarray(table().take(pairs, axis=0).reshape(-1)[start % 2 :][:count])

    def compute(start: int, count: int) -> Array:
        return product(look_up(start, count), _for_each(scales, block, start, count))

    unscaled = TensorStorage("", DType.F32, shape, Computed("float32", look_up, step=Pairs(codes, table)))
    source = Computed("float32", compute, step=Factors(unscaled, scales, None, block))
    scheme = Scheme(_STATES[leaf]).doubting(about_keys(state, _STATE_KEYS, "a quant_state's"))
    return Decoded(scheme, TensorStorage("", DType.F32, shape, source))


def eight_bits(layer: Layer) -> Decoded | None:
    if layer.leaf != "weight" or "SCB" not in layer:
        return None
    layer.allow_only("SCB", "weight_format")
    codes, peaks, order = layer.codes, layer["SCB"], layer.get("weight_format")
    require(codes.dtype is DType.I8, f"its codes are {codes.dtype}")
    require(order is None or (order.count == 1 and not any(order.read())), "its codes are tiled for one kind of GPU")
    if not is_per_row(peaks, codes.shape) or not peaks.dtype.is_real:
        raise misfit(peaks, codes.shape)
    steps = Computed("float32", lambda start, count: values(peaks, start, count).astype(np.float32) / np.float32(127))
    scale = TensorStorage("", DType.F32, peaks.shape, steps)
    return Decoded(Scheme(Kind.BNB_INT8, as_comfy=as_comfy(codes, scale)), scaled(codes, scale))
