"""Element types. One table of block length and block size gives every other size."""

from enum import Enum
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class DType(Enum):
    """An element type, named as safetensors or GGUF names it.

    `block` values take `block_nbytes` bytes; `block` is 1 for ordinary types.
    """

    # kind, block, block_nbytes, numpy name, torch name, GGUF id
    BOOL = "bool", 1, 1, "bool", "bool", None
    U8 = "int", 1, 1, "uint8", "uint8", None
    I8 = "int", 1, 1, "int8", "int8", 24
    U16 = "int", 1, 2, "uint16", "uint16", None
    I16 = "int", 1, 2, "int16", "int16", 25
    U32 = "int", 1, 4, "uint32", "uint32", None
    I32 = "int", 1, 4, "int32", "int32", 26
    U64 = "int", 1, 8, "uint64", "uint64", None
    I64 = "int", 1, 8, "int64", "int64", 27
    F64 = "float", 1, 8, "float64", "float64", 28
    F32 = "float", 1, 4, "float32", "float32", 0
    F16 = "float", 1, 2, "float16", "float16", 1
    BF16 = "float", 1, 2, None, "bfloat16", 30
    F8_E4M3 = "float", 1, 1, None, "float8_e4m3fn", None
    F8_E5M2 = "float", 1, 1, None, "float8_e5m2", None
    F8_E4M3FNUZ = "float", 1, 1, None, "float8_e4m3fnuz", None
    F8_E5M2FNUZ = "float", 1, 1, None, "float8_e5m2fnuz", None
    F8_E8M0 = "float", 1, 1, None, "float8_e8m0fnu", None
    F6_E2M3 = "float", 4, 3, None, "float6_e2m3fn", None
    F6_E3M2 = "float", 4, 3, None, "float6_e3m2fn", None
    F4 = "float", 2, 1, None, "float4_e2m1fn_x2", None
    C32 = "complex", 1, 4, None, "complex32", None
    C64 = "complex", 1, 8, "complex64", "complex64", None
    C128 = "complex", 1, 16, "complex128", "complex128", None
    Q4_0 = "blocks", 32, 18, None, None, 2
    Q4_1 = "blocks", 32, 20, None, None, 3
    Q5_0 = "blocks", 32, 22, None, None, 6
    Q5_1 = "blocks", 32, 24, None, None, 7
    Q8_0 = "blocks", 32, 34, None, None, 8
    Q8_1 = "blocks", 32, 36, None, None, 9
    Q2_K = "blocks", 256, 84, None, None, 10
    Q3_K = "blocks", 256, 110, None, None, 11
    Q4_K = "blocks", 256, 144, None, None, 12
    Q5_K = "blocks", 256, 176, None, None, 13
    Q6_K = "blocks", 256, 210, None, None, 14
    Q8_K = "blocks", 256, 292, None, None, 15
    IQ2_XXS = "blocks", 256, 66, None, None, 16
    IQ2_XS = "blocks", 256, 74, None, None, 17
    IQ3_XXS = "blocks", 256, 98, None, None, 18
    IQ1_S = "blocks", 256, 50, None, None, 19
    IQ4_NL = "blocks", 32, 18, None, None, 20
    IQ3_S = "blocks", 256, 110, None, None, 21
    IQ2_S = "blocks", 256, 82, None, None, 22
    IQ4_XS = "blocks", 256, 136, None, None, 23
    IQ1_M = "blocks", 256, 56, None, None, 29
    TQ1_0 = "blocks", 256, 54, None, None, 34
    TQ2_0 = "blocks", 256, 66, None, None, 35
    MXFP4 = "blocks", 32, 17, None, None, 39
    NVFP4 = "blocks", 64, 36, None, None, 40
    Q1_0 = "blocks", 128, 18, None, None, 41
    Q2_0 = "blocks", 64, 18, None, None, 42

    def __init__(
        self, kind: str, block: int, nbytes: int, numpy: str | None, torch: str | None, gguf_id: int | None
    ) -> None:
        self.block = block
        self.block_nbytes = nbytes
        self.numpy_name = numpy
        self.torch_name = torch
        self.gguf_id = gguf_id
        self.is_quantized = kind == "blocks"
        self.is_complex = kind == "complex"
        self.is_real = kind in ("float", "blocks")

    def __repr__(self) -> str:
        return f"DType.{self.name}"

    def __str__(self) -> str:
        return self.name

    def nbytes(self, count: int) -> int:
        """The size of `count` values, a whole number of blocks."""
        return count // self.block * self.block_nbytes

    def count(self, nbytes: int) -> int:
        """The number of values in `nbytes` bytes."""
        return nbytes // self.block_nbytes * self.block


BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in DType if dtype.numpy_name}
BY_TORCH_NAME = {dtype.torch_name: dtype for dtype in DType if dtype.torch_name}
BY_GGUF_ID = {dtype.gguf_id: dtype for dtype in DType if dtype.gguf_id is not None}
IN_SAFETENSORS = frozenset(d for d in DType if not d.is_quantized) - {DType.C32, DType.C128}
FP8 = frozenset({DType.F8_E4M3, DType.F8_E5M2, DType.F8_E4M3FNUZ, DType.F8_E5M2FNUZ})
