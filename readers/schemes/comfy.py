"""ComfyUI's formats. A marker names each layer's, as the tensor `comfy_quant` or in the header.

| Format | `weight`                    | Value                                                                      |
|--------|-----------------------------|----------------------------------------------------------------------------|
| fp8    | fp8                         | code * `weight_scale`                                                      |
| mxfp8  | E4M3                        | code * `weight_scale`, E8M0 for 32, swizzled                               |
| nvfp4  | E2M1, the first one high    | code * `weight_scale`, E4M3 for 16, swizzled * `weight_scale_2`            |
| int8   | I8                          | code * `weight_scale`, for the row; then rotated, with `convrot`           |
| w4a4   | signed, the first one low   | code * `weight_scale`, for the row; then rotated                           |
| w4a8   | unsigned, the first one low | round(level * `weight_s_rel`, for 16) * `weight_s_channel`; then rotated   |
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from readers.schemes import fp4, markers
from readers.schemes.arrays import nibbles
from readers.schemes.arrays.grids import Grid, as_int8, is_per_row, misfit, scaled, times_columns
from readers.schemes.arrays.lazy import by_rows, reshaped, rows, transposed, viewed
from readers.schemes.arrays.rotation import USUAL_RUN, rotated
from readers.schemes.arrays.swizzle import unswizzled
from readers.schemes.layers import Layer
from readers.schemes.scaled import COMFY_FP8, MX_BLOCK, as_comfy, input_scale, plain_kind, require_bytes
from readers.schemes.scheme import ComfyLayer, Decoded, Dialect, Kind, Scheme, UndecodableError, require
from readers.schemes.settings import CONFIG_KEY, label_in, objects_among
from readers.schemes.vetting import about_keys
from readers.tensors.dtypes import FP8, Array, DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import as_numpy_type, values

_REPEATED_KEYS = (markers.FULL_PRECISION, markers.RUN, "group_size", "linear_dtype", "num_experts")
_MARKER_KEYS = (*_REPEATED_KEYS, "format", "params", "convrot", "per_row", "orig_dtype", "orig_shape")


class _Marker(NamedTuple):
    entries: Mapping[str, Any]

    def get(self, key: str, default: Any = None) -> Any:
        """From the top level, or else from `params`."""
        params = self.entries.get("params")
        return self.entries.get(key, params.get(key, default) if isinstance(params, dict) else default)

    def size(self, key: str, default: int) -> int:
        size = self.get(key, default)
        require(type(size) is int and size > 0, f"its marker's {key} is no size")
        return int(size)

    @property
    def settings(self) -> dict[str, Any]:
        """What a marker for the same tensors must repeat."""
        return {key: self.get(key) for key in _REPEATED_KEYS if self.get(key) is not None}


def _as_stored(kind: Kind, layer: Layer, marker: _Marker, rotation: int = 0) -> Scheme:
    companions = {leaf: tensor for leaf, tensor in layer.companions.items() if leaf != markers.LEAF}
    same = ComfyLayer(kind, {"weight": layer.codes, **companions}, marker.settings)
    return Scheme(kind, rotation, is_standard=True, as_comfy=same)


def _for_rows(layer: Layer, leaf: str) -> TensorStorage:
    """A scale for each row, in the shape of a grid. A bank of experts has one more axis."""
    scale, outputs = layer[leaf], layer.codes.shape[:-1]
    return reshaped(scale, *outputs, 1) if scale.shape == outputs else scale


def _fp8(layer: Layer, marker: _Marker) -> Decoded:
    layer.allow_only(markers.LEAF, "weight_scale")
    codes = layer.codes
    require(codes.dtype in FP8, f"its codes are {codes.dtype}")
    if "weight_scale" not in layer:
        return Decoded(Scheme(COMFY_FP8.get(codes.dtype, Kind.SCALED_FP8)), as_numpy_type(codes, DType.F32))
    scale = _for_rows(layer, "weight_scale")
    true, kind = scaled(codes, scale), COMFY_FP8.get(codes.dtype)
    is_one_each = scale.count == 1 or (len(codes.shape) == 3 and is_per_row(scale, codes.shape))
    if kind and is_one_each and marker.get("format") == markers.MARKERS[kind]["format"]:
        return Decoded(_as_stored(kind, layer, marker), true)
    return Decoded(Scheme(Kind.SCALED_FP8, as_comfy=as_comfy(codes, scale, input_scale(layer), marker.settings)), true)


def _int8(layer: Layer, marker: _Marker) -> Decoded:
    layer.allow_only(markers.LEAF, "weight_scale")
    codes, scale = layer.codes, _for_rows(layer, "weight_scale")
    require(codes.dtype is DType.I8, f"its codes are {codes.dtype}")
    run = marker.size(markers.RUN, USUAL_RUN) if marker.get("convrot") else 0
    true = rotated(scaled(codes, scale), run) if run else scaled(codes, scale)
    kind = Kind.INT8_CONVROT if run else Kind.INT8
    same = as_comfy(codes, scale, settings=marker.settings)
    is_explicit = not run or (marker.entries.get("convrot") is True and markers.RUN in marker.entries)
    has_format = "format" in marker.entries  # one custom node leaves it out, which ComfyUI itself refuses
    is_standard = has_format and is_explicit and layer["weight_scale"].shape == (*codes.shape[:-1], 1)
    same = same and replace(same, kind=kind)
    return Decoded(Scheme(kind if has_format else Kind.SCALED_INT8, run, is_standard, same), true)


def _block_wise(layer: Layer, marker: _Marker) -> Decoded:
    """convert_to_quant's own."""
    layer.allow_only(markers.LEAF, "weight_scale")
    require_bytes(layer.codes)
    side = marker.size("group_size", 128)
    block = (side, side) if "group_size" in marker.settings else None
    return Decoded(Scheme(plain_kind(layer.codes)), scaled(layer.codes, layer["weight_scale"], block=block))


def _unpadded(weight: TensorStorage, layer: Layer, multiple: int) -> TensorStorage:
    """Only the bias tells how many rows there were, and nothing how many columns."""
    if layer.bias and len(weight.shape) == 2 and 0 < weight.shape[0] - layer.bias.count < multiple:
        return reshaped(weight, layer.bias.count, weight.shape[1])
    return weight


def _mxfp8(layer: Layer, marker: _Marker) -> Decoded:
    layer.allow_only(markers.LEAF, "weight_scale")
    codes = layer.codes
    require(codes.dtype is DType.F8_E4M3 and len(codes.shape) > 1, "its codes are no E4M3 matrix")
    grid = unswizzled(layer["weight_scale"], (*codes.shape[:-1], codes.shape[-1] // 32), DType.F8_E8M0)
    true = _unpadded(scaled(codes, grid, block=MX_BLOCK), layer, 32)
    tensors = {"weight": codes, "weight_scale": viewed(layer["weight_scale"], DType.U8), **input_scale(layer)}
    # ComfyUI knows neither ggufy's name for it, nor scales of the type E8M0.
    is_standard = layer["weight_scale"].dtype is DType.U8 and marker.get("format") == "mxfp8"
    same = ComfyLayer(Kind.MXFP8, tensors, marker.settings)
    return Decoded(
        Scheme(Kind.MXFP8 if is_standard else Kind.OTHER_MXFP8, is_standard=is_standard, as_comfy=same), true
    )


def _nvfp4(layer: Layer, marker: _Marker) -> Decoded:
    layer.allow_only(markers.LEAF, "weight_scale", "weight_scale_2", fp4.PRE_SCALE)
    codes, scales, dialect = layer.codes, layer["weight_scale"], layer.settings.dialect
    require(codes.dtype is DType.U8 and len(codes.shape) > 1, "its codes are no matrix of bytes")
    if CONFIG_KEY in layer.settings.metadata and dialect not in (Dialect.COMFYUI, *_MODELOPT):
        raise UndecodableError("it is marked as both ComfyUI's and ModelOpt's NVFP4, which look alike", SAY_WHICH)
    if dialect is Dialect.MODELOPT and (found := fp4.modelopt(layer)):
        return found
    grid = unswizzled(scales, (*codes.shape[:-1], codes.shape[-1] // 8), DType.F8_E4M3)
    high_first = dialect is not Dialect.MODELOPT_SWIZZLED
    true = fp4.nvfp4_values(codes, grid, layer["weight_scale_2"], high_first)
    true = _unpadded(times_columns(true, layer.get(fp4.PRE_SCALE)), layer, 16)
    scheme = _as_stored(Kind.NVFP4, layer, marker)
    if high_first:
        return Decoded(scheme, true)
    assert scheme.as_comfy
    same = replace(scheme.as_comfy, tensors={**scheme.as_comfy.tensors, "weight": nibbles.swapped(codes)})
    return Decoded(Scheme(Kind.MODELOPT_NVFP4, as_comfy=same), true)


def _w4a4(layer: Layer, marker: _Marker) -> Decoded:
    layer.allow_only(markers.LEAF, "weight_scale")
    run = marker.size(markers.RUN, USUAL_RUN)
    levels = nibbles.unpacked(layer.codes, lambda: nibbles.SIGNED)
    true = rotated(scaled(levels, _for_rows(layer, "weight_scale")), run)
    return Decoded(_as_stored(Kind.W4A4, layer, marker, run), true)


def _w4a8(layer: Layer, marker: _Marker) -> Decoded:
    layer.allow_only(markers.LEAF, "weight_s_rel", "weight_s_channel", "weight_codebook", "weight_correction")
    run, group = marker.size(markers.RUN, USUAL_RUN), (1, marker.size("group_size", 16))
    codebook, relative = layer.get("weight_codebook"), layer["weight_s_rel"]
    require(codebook is None or (codebook.count == 16 and codebook.dtype.is_real), "its codebook is not 16 numbers")
    levels = nibbles.unpacked(layer.codes, lambda: values(codebook) if codebook else np.arange(-8, 8))
    ideal = scaled(levels, viewed(relative, DType.F8_E4M3) if relative.dtype is DType.U8 else relative, block=group)
    weight = scaled(as_int8(ideal), _for_rows(layer, "weight_s_channel"))
    if correction := layer.get("weight_correction"):
        weight = _corrected(weight, correction, group)
    return Decoded(_as_stored(Kind.W4A8, layer, marker, run), rotated(weight, run))


def _corrected(weight: TensorStorage, correction: TensorStorage, group: tuple[int, int]) -> TensorStorage:
    if len(correction.shape) != 2 or not correction.dtype.is_real or correction.dtype.block > 1:
        raise misfit(correction, weight.shape)
    offsets = Grid(transposed(correction), weight.shape, group)

    def compute(first: int, count: int) -> Array:
        total: Array = rows(weight, first, count) + offsets.spread(first, count)
        return total

    return by_rows(weight.shape, compute)


SAY_WHICH = "say which with --dialect comfyui, modelopt or modelopt_swizzled"
_MODELOPT = (Dialect.MODELOPT, Dialect.MODELOPT_SWIZZLED)
_FORMATS: Mapping[str, Callable[[Layer, _Marker], Decoded]] = {
    **dict.fromkeys(("float8_e4m3fn", "float8_e5m2", "float8_e4m3fn_rowwise"), _fp8),
    **dict.fromkeys(("float8_e4m3fn_blockwise", "int8_blockwise"), _block_wise),
    **dict.fromkeys(("mxfp8", "mxfp8_e4m3fn"), _mxfp8),
    "nvfp4": _nvfp4,
    "int8_tensorwise": _int8,
    "convrot_w4a4": _w4a4,
    "asym_w4a8_int8": _w4a8,
}


def _unmarked(layer: Layer) -> Decoded | None:
    """Integers look alike with and without a rotation, and in either order. Only the marker tells."""
    dialect, is_nvfp4 = layer.settings.dialect, "weight_scale_2" in layer
    if is_nvfp4 and dialect in (Dialect.COMFYUI, Dialect.MODELOPT_SWIZZLED):
        scheme, true = _nvfp4(layer, _Marker({}))
        return Decoded(replace(scheme, is_standard=False), true)
    if layer.settings.marks_layers and not layer.codes.dtype.is_real and "weight_scale" in layer:
        if is_nvfp4 and dialect is Dialect.MODELOPT:
            return None
        raise UndecodableError("the header's record of quantized layers lacks it", SAY_WHICH if is_nvfp4 else None)
    return None


def decode(layer: Layer) -> Decoded | None:
    if layer.leaf != "weight" or "scale_weight" in layer:
        return None
    in_header = layer.settings.marker_of(layer.weight_name)  # this one wins
    if in_header is None and markers.LEAF not in layer:
        return _unmarked(layer)
    marker = _Marker(label_in(layer[markers.LEAF], "its marker") if in_header is None else in_header)
    name = marker.entries.get("format", "int8_tensorwise" if layer.codes.dtype is DType.I8 else None)
    require(isinstance(name, str) and name in _FORMATS, f"its format is {name!r:.60}")
    scheme, true = _FORMATS[name](layer, marker)
    require(scheme.rotation or not marker.get("convrot"), f"it is rotated, which no layer of {name} is known to be")
    for entries in (marker.entries, *objects_among([marker.entries.get("params")])):
        scheme = scheme.doubting(about_keys(entries, _MARKER_KEYS, "a quantized layer's setting"))
    return Decoded(scheme if in_header is None else replace(scheme, is_standard=False), true)
