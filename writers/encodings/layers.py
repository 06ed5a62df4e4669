"""Encodings that store a linear weight as several tensors: ComfyUI's quantized layers.

`readers/schemes/comfy.py` has their layouts.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from readers.schemes import markers
from readers.schemes.arrays.lazy import LONGEST_ROW, by_rows, constant, reshaped
from readers.schemes.arrays.swizzle import swizzled
from readers.schemes.scheme import ComfyLayer, Kind
from readers.tensors.dtypes import DType
from readers.tensors.tensor import Shape, TensorStorage
from readers.tensors.values import Computed
from writers.encodings.encode import Importance
from writers.encodings.encoding import Encoding
from writers.encodings.packing import Packer, Packing
from writers.formats.format import Format
from writers.kernels.layers.buffers import W4A8_LEVELS

Scales = dict[str, TensorStorage]  # by the last part of their names


def _of_tensor(packing: Packing) -> TensorStorage:
    return TensorStorage("", DType.F32, (), Computed("float32", lambda *_: np.array([packing.tensor_scale()])))


def _of_blocks(packing: Packing, dtype: DType) -> TensorStorage:
    return by_rows((packing.height, packing.row_blocks), packing.block_scales, dtype)


def _of_rows(packing: Packing) -> TensorStorage:
    return by_rows((packing.height, 1), packing.row_scales)


def fp8_scales(packing: Packing) -> Scales:
    return {"weight_scale": _of_tensor(packing)}


def mxfp8_scales(packing: Packing) -> Scales:
    return {"weight_scale": swizzled(_of_blocks(packing, DType.U8))}  # ComfyUI's own reader has no E8M0


def nvfp4_scales(packing: Packing) -> Scales:
    return {"weight_scale": swizzled(_of_blocks(packing, DType.F8_E4M3)), "weight_scale_2": _of_tensor(packing)}


def int8_scales(packing: Packing) -> Scales:
    return {"weight_scale": _of_rows(packing)}


def w4a4_scales(packing: Packing) -> Scales:
    return {"weight_scale": reshaped(_of_rows(packing), packing.height)}


def w4a8_scales(packing: Packing) -> Scales:
    levels = np.array(W4A8_LEVELS, np.float32)
    return {
        "weight_s_rel": _of_blocks(packing, DType.F8_E4M3),
        "weight_s_channel": reshaped(_of_rows(packing), packing.height),
        "weight_codebook": constant(np.concatenate([-levels[::-1], levels])),
    }


def _tensors(layer: ComfyLayer, weight_name: str) -> list[TensorStorage]:
    marker = markers.marker_tensor({**markers.MARKERS[layer.kind], **layer.settings})
    start = weight_name.removesuffix("weight")
    return [replace(tensor, name=start + leaf) for leaf, tensor in {**layer.tensors, markers.LEAF: marker}.items()]


@dataclass(frozen=True, eq=False)
class LayerEncoding(Encoding):
    """`dtype` is that of the codes."""

    _: KW_ONLY
    type_name: str
    kind: Kind
    packer: Packer
    scales: Callable[[Packing], Scales]
    multiples: tuple[int, int]  # of rows and of columns: a layer that needed padding would lose its shape

    @property
    def name(self) -> str:
        return self.type_name

    @property
    def bits_per_weight(self) -> float:
        return 8 / self.packer.values_per_byte + (8 / self.packer.block if self.packer.block else 0)

    @property
    def takes_importance(self) -> bool:
        return self.packer.takes_importance

    def is_held_by(self, format: Format) -> bool:
        return format.holds(self.dtype) and format.holds(DType.U8)  # the marker's type

    def fits(self, shape: Shape) -> bool:
        if len(shape) != 2 or not all(shape) or shape[1] > LONGEST_ROW:
            return False
        return not any(size % multiple for size, multiple in zip(shape, self.multiples, strict=True))

    def encode(
        self, values: TensorStorage, compiled: bool = True, importance: Importance | None = None
    ) -> list[TensorStorage]:
        (floats,) = Encoding(DType.F32).encode(values, compiled)
        packing = Packing(floats, self.packer, self.dtype, importance)
        codes = TensorStorage("", self.dtype, (packing.height, packing.row_bytes), packing)
        return _tensors(ComfyLayer(self.kind, {"weight": codes, **self.scales(packing)}), values.name)


@dataclass(frozen=True, eq=False)
class Restated(Encoding):
    """A change of dialect: one weight's own codes and scales, as ComfyUI wants them. Nothing is rounded again."""

    _: KW_ONLY
    layer: ComfyLayer

    def encode(
        self, values: TensorStorage, compiled: bool = True, importance: Importance | None = None
    ) -> list[TensorStorage]:
        return _tensors(self.layer, values.name)
