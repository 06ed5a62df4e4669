"""Encodings that store a linear weight as several tensors: ComfyUI's quantized layers.

`readers/schemes/comfy.py` has their layouts.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from readers.schemes import known, markers
from readers.schemes.arrays.lazy import LONGEST_ROW, by_rows, constant, reshaped
from readers.schemes.arrays.swizzle import swizzled
from readers.schemes.layers import find_layers
from readers.schemes.scheme import ComfyLayer
from readers.schemes.settings import Settings
from readers.tensors.decode import require_decodable
from readers.tensors.dtypes import DType
from readers.tensors.tensor import Shape, TensorStorage
from readers.tensors.values import Computed
from writers.encodings.encoding import Encoding
from writers.encodings.guide import Guide
from writers.encodings.packing import Packer, Packing
from writers.formats.format import Format
from writers.kernels.layouts import W4A8

NamedScales = dict[str, TensorStorage]  # by the last part of their names


def _of_tensor(packing: Packing) -> TensorStorage:
    return TensorStorage("", DType.F32, (), Computed("float32", lambda *_: np.array([packing.tensor_scale()])))


def _of_blocks(packing: Packing, dtype: DType) -> TensorStorage:
    return by_rows((packing.height, packing.row_blocks), lambda *rows: packing.scales(*rows).blocks, dtype)


def _of_rows(packing: Packing) -> TensorStorage:
    return by_rows((packing.height, 1), lambda *rows: packing.scales(*rows).rows)


def fp8_scales(packing: Packing) -> NamedScales:
    return {"weight_scale": _of_tensor(packing)}


def mxfp8_scales(packing: Packing) -> NamedScales:
    return {"weight_scale": swizzled(_of_blocks(packing, DType.U8))}  # ComfyUI's own reader has no E8M0


def nvfp4_scales(packing: Packing) -> NamedScales:
    return {"weight_scale": swizzled(_of_blocks(packing, DType.F8_E4M3)), "weight_scale_2": _of_tensor(packing)}


def int8_scales(packing: Packing) -> NamedScales:
    return {"weight_scale": _of_rows(packing)}


def w4a4_scales(packing: Packing) -> NamedScales:
    return {"weight_scale": reshaped(_of_rows(packing), packing.height)}


def w4a8_scales(packing: Packing) -> NamedScales:
    return {
        "weight_s_rel": _of_blocks(packing, DType.F8_E4M3),
        "weight_s_channel": reshaped(_of_rows(packing), packing.height),
        "weight_codebook": constant(np.array(W4A8.table, np.float32)),
    }


def _tensors(layer: ComfyLayer, weight_name: str) -> list[TensorStorage]:
    marker = markers.marker_tensor({**markers.MARKERS[layer.kind], **layer.settings})
    start = weight_name.removesuffix("weight")
    return [replace(tensor, name=start + leaf) for leaf, tensor in {**layer.tensors, markers.LEAF: marker}.items()]


@dataclass(frozen=True, eq=False)
class LayerEncoding(Encoding):
    """`dtype` is that of the codes."""

    _: KW_ONLY
    packer: Packer
    scales: Callable[[Packing], NamedScales]

    @property
    def name(self) -> str:
        return self.packer.name

    @property
    def bits_per_weight(self) -> float:
        return 8 / self.packer.values_per_byte + (8 / self.packer.block if self.packer.block else 0)

    @property
    def has_independent_rows(self) -> bool:
        return not self.packer.tensor_reach

    def is_held_by(self, format: Format) -> bool:
        return format.holds(self.dtype) and format.holds(DType.U8)  # the marker's type

    def fits(self, shape: Shape) -> bool:
        if len(shape) != 2 or not all(shape) or shape[1] > LONGEST_ROW:
            return False
        return not any(size % multiple for size, multiple in zip(shape, self.multiples, strict=True))

    def encode(self, weight: TensorStorage, compiled: bool = True, guide: Guide | None = None) -> list[TensorStorage]:
        assert self.scheme
        require_decodable(weight.dtype)
        packing = Packing(weight, self, guide, compiled, self.packer)
        codes = TensorStorage("", self.dtype, (packing.height, packing.row_nbytes), packing)
        # A card that multiplies in this type rounds the input too, and so takes it off its curve.
        settings = {markers.FULL_PRECISION: True} if guide and guide.needs_exact_inputs else {}
        return _tensors(ComfyLayer(self.scheme, {"weight": codes, **self.scales(packing)}, settings), weight.name)

    def decode(self, stored: Sequence[TensorStorage]) -> TensorStorage:
        (layer,) = find_layers(stored, Settings())
        return known.decode(layer).values


@dataclass(frozen=True, eq=False)
class Restated(Encoding):
    """A change of dialect: one weight's own codes and scales, as ComfyUI wants them."""

    _: KW_ONLY
    layer: ComfyLayer
    is_exact: bool = True

    def encode(self, weight: TensorStorage, compiled: bool = True, guide: Guide | None = None) -> list[TensorStorage]:
        return _tensors(self.layer, weight.name)
