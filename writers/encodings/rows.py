"""One row for each `--type`. Help, completion, the Makefile, the choice of types and `verify` all read it."""

import functools

from readers.schemes.scheme import Kind
from readers.tensors.dtypes import DType
from writers.encodings import layers, portable
from writers.encodings.encode import Encoder
from writers.encodings.encoding import Encoding
from writers.encodings.layers import LayerEncoding
from writers.encodings.packing import Packer

_CAST = Encoder("casts.encoder", twin=portable.narrow)
_ROUNDED = Encoder("q8_0.encoder", twin=portable.q8_0)
_SCALED_32 = Encoder("small_blocks.scaled", takes_importance=True)
_SHIFTED_32 = Encoder("small_blocks.shifted", takes_importance=True)
_UNEVEN_32 = Encoder("iq4.blocks.nl", takes_importance=True)
_UNEVEN_256 = Encoder("iq4.blocks.xs", takes_importance=True)
_SCALED_256 = Encoder("scaled_blocks.encoder", takes_importance=True, for_grids="grids.scaled.encoder")
_SHIFTED_256 = Encoder("shifted_blocks.encoder", takes_importance=True, for_grids="grids.shifted.encoder")

ENCODINGS = (
    Encoding(DType.F64, spellings=("double",)),
    Encoding(DType.F32, spellings=("float", "single"), file_type=0),
    Encoding(DType.F16, _CAST, spellings=("half",), file_type=1),
    Encoding(DType.BF16, _CAST, spellings=("bfloat16",), file_type=32),
    Encoding(DType.F8_E4M3, _CAST),
    Encoding(DType.F8_E5M2, _CAST),
    Encoding(DType.Q4_0, _SCALED_32, file_type=2, step=1 / 8, table_type=DType.Q4_0),
    Encoding(DType.Q4_1, _SHIFTED_32, file_type=3, step=2 / 15, table_type=DType.Q4_1),
    Encoding(DType.Q5_0, _SCALED_32, file_type=8, step=1 / 16, table_type=DType.Q5_0),
    Encoding(DType.Q5_1, _SHIFTED_32, file_type=9, step=2 / 31, table_type=DType.Q5_1),
    Encoding(DType.Q8_0, _ROUNDED, file_type=7, step=1 / 127, table_type=DType.Q8_0),
    Encoding(DType.Q2_K, _SHIFTED_256, file_type=10, step=2 / 3, fallback=DType.Q4_0, table_type=DType.Q4_0),
    Encoding(DType.Q3_K, _SCALED_256, file_type=11, step=1 / 4, fallback=DType.Q4_0, table_type=DType.Q4_0),
    Encoding(DType.Q4_K, _SHIFTED_256, file_type=14, step=2 / 15, fallback=DType.Q5_0, table_type=DType.Q5_0),
    Encoding(DType.Q5_K, _SHIFTED_256, file_type=16, step=2 / 31, fallback=DType.Q5_1, table_type=DType.Q5_1),
    Encoding(DType.Q6_K, _SCALED_256, file_type=18, step=1 / 32, fallback=DType.Q8_0, table_type=DType.Q8_0),
    Encoding(DType.IQ4_NL, _UNEVEN_32, file_type=25, step=1 / 5, table_type=DType.Q4_1),
    Encoding(DType.IQ4_XS, _UNEVEN_256, file_type=30, step=1 / 5, fallback=DType.IQ4_NL, table_type=DType.Q4_1),
)

# These share their codes' types with each other and with the rows above, so `encoding_of` never gives one.
LAYER_ENCODINGS = (
    LayerEncoding(
        DType.F8_E4M3,
        type_name="fp8",
        kind=Kind.FP8,
        packer=Packer("fp8.scaled", tensor_reach=448),
        scales=layers.fp8_scales,
        multiples=(1, 16),
    ),
    LayerEncoding(
        DType.F8_E4M3,
        type_name="mxfp8",
        kind=Kind.MXFP8,
        packer=Packer("fp8.microscaled", block=32),
        scales=layers.mxfp8_scales,
        multiples=(32, 32),
    ),
    LayerEncoding(
        DType.U8,
        type_name="nvfp4",
        kind=Kind.NVFP4,
        # 4 and not 6, so that the largest block too can put its largest value on 4.
        packer=Packer("nvfp4.encoder", values_per_byte=2, block=16, tensor_reach=4 * 448, takes_importance=True),
        scales=layers.nvfp4_scales,
        multiples=(16, 16),
    ),
    LayerEncoding(
        DType.I8,
        type_name="int8",
        kind=Kind.INT8,
        packer=Packer("integers.int8", has_row_scales=True),
        scales=layers.int8_scales,
        multiples=(1, 16),
    ),
    LayerEncoding(
        DType.I8,
        type_name="int8_convrot",
        kind=Kind.INT8_CONVROT,
        packer=Packer("integers.int8_convrot", has_row_scales=True),
        scales=layers.int8_scales,
        multiples=(1, 256),
    ),
    LayerEncoding(
        DType.I8,
        type_name="w4a8",
        kind=Kind.W4A8,
        packer=Packer("w4a8.encoder", values_per_byte=2, block=16, has_row_scales=True),
        scales=layers.w4a8_scales,
        multiples=(1, 256),
    ),
    LayerEncoding(
        DType.I8,
        type_name="w4a4",
        kind=Kind.W4A4,
        packer=Packer("integers.w4a4", values_per_byte=2, has_row_scales=True),
        scales=layers.w4a4_scales,
        multiples=(1, 256),
    ),
)


@functools.cache
def encoding_of(dtype: DType) -> Encoding:
    """A type's row. A type without one is only ever widened to, or judged in a file that others wrote."""
    return next((encoding for encoding in ENCODINGS if encoding.dtype is dtype), Encoding(dtype))
