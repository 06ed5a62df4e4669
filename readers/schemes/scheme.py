"""What is known about the way in which one weight is stored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum
from typing import Any, NamedTuple, Self

from readers.tensors.tensor import TensorStorage


class Kind(Enum):
    """The values are for people."""

    FP8 = "ComfyUI fp8"
    FP8_E5M2 = "ComfyUI fp8 E5M2"
    MXFP8 = "ComfyUI mxfp8"
    NVFP4 = "ComfyUI nvfp4"
    INT8 = "ComfyUI int8"
    INT8_CONVROT = "ComfyUI int8_convrot"
    W4A8 = "ComfyUI w4a8"
    W4A4 = "ComfyUI w4a4"
    LEGACY_FP8 = "ComfyUI legacy scaled fp8"
    HUNYUAN_FP8 = "HunyuanVideo fp8"
    SCALED_FP8 = "scaled fp8"
    SCALED_INT8 = "scaled int8"
    OTHER_MXFP8 = "mxfp8 that ComfyUI does not read"
    BLOCK_FP8 = "block-wise fp8"
    BLOCK_FP4 = "block-wise fp4"
    BNB_NF4 = "bitsandbytes NF4"
    BNB_FP4 = "bitsandbytes FP4"
    BNB_INT8 = "bitsandbytes int8"
    MODELOPT_NVFP4 = "ModelOpt NVFP4"
    COMPRESSED_NVFP4 = "compressed-tensors NVFP4"
    COMPRESSED_MXFP4 = "compressed-tensors MXFP4"
    COMPRESSED_MXFP8 = "compressed-tensors MXFP8"
    COMPRESSED_INTEGERS = "compressed-tensors packed integers"
    GPT_OSS_MXFP4 = "gpt-oss MXFP4"
    GPTQ = "GPTQ"
    AWQ = "AWQ"
    QUANTO = "quanto"
    TORCHAO = "torchao"
    DFLOAT11 = "DFloat11"
    EXL3 = "EXL3"
    UNKNOWN = "unknown"


class Dialect(StrEnum):
    """What the user can say of a file that does not say it itself."""

    COMFYUI = "comfyui"
    MODELOPT = "modelopt"
    MODELOPT_SWIZZLED = "modelopt_swizzled"
    GPTQ = "gptq"
    GPTQ_V2 = "gptq_v2"


@dataclass(frozen=True)
class ComfyLayer:
    """A weight in one of ComfyUI's formats. `tensors` are by the last part of their names, without the marker."""

    kind: Kind
    tensors: Mapping[str, TensorStorage]
    settings: Mapping[str, Any] = field(default_factory=dict)  # for the marker, besides the format's own


@dataclass(frozen=True)
class Scheme:
    kind: Kind
    rotation: int = 0  # the length of ConvRot's runs
    is_standard: bool = False  # ComfyUI's, with a marker tensor that leaves nothing to defaults, and the usual shapes
    as_comfy: ComfyLayer | None = None  # the same values, where one of ComfyUI's formats holds them
    doubt: str | None = None  # what was assumed in order to decode it
    obstacle: str | None = None  # why it cannot be decoded
    way_out: str | None = None  # if something would remove the obstacle

    def doubting(self, doubts: Iterable[str]) -> Self:
        return replace(self, doubt=". Also, ".join(filter(None, (self.doubt, *doubts))) or None)


class Decoded(NamedTuple):
    """`values` are float32, and computed as they are read."""

    scheme: Scheme
    values: TensorStorage


class UndecodableError(Exception):
    """A layer is not what its names promise. It can still be copied, so this is no error of the file."""

    def __init__(self, obstacle: str, way_out: str | None = None) -> None:
        super().__init__(obstacle)
        self.scheme = Scheme(Kind.UNKNOWN, obstacle=obstacle, way_out=way_out)


def require(condition: object, obstacle: str) -> None:
    if not condition:
        raise UndecodableError(obstacle)
