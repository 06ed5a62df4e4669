"""One row for each `--type`. Help, completion, the Makefile, the choice of types and `verify` all read it."""

import functools
from dataclasses import replace

from readers.schemes.arrays import nibbles
from readers.schemes.scheme import Kind
from readers.tensors.dtypes import DType
from writers.encodings import layers, portable
from writers.encodings.encode import Encoder
from writers.encodings.encoding import Encoding, Leeway
from writers.encodings.layers import LayerEncoding
from writers.encodings.packing import Packer
from writers.kernels import layouts

_CAST = Encoder("casts.encoder", twin=portable.narrow)
_ROUNDED = Encoder("q8_0.encoder", twin=portable.q8_0)
_SCALED_32 = Encoder("small_blocks.scaled", takes_importance=True)
_SHIFTED_32 = Encoder("small_blocks.shifted", takes_importance=True)
_UNEVEN_32 = Encoder("iq4.blocks.nl", takes_importance=True)
_UNEVEN_256 = Encoder("iq4.blocks.xs", takes_importance=True)
_SCALED_256 = Encoder("scaled_blocks.encoder", takes_importance=True, for_grids="grids.scaled.encoder")
_SHIFTED_256 = Encoder("shifted_blocks.encoder", takes_importance=True, for_grids="grids.shifted.encoder")

_CASTS = (
    Encoding(DType.F64, spellings=("double",)),
    Encoding(DType.F32, spellings=("float", "single"), file_type=0),
    Encoding(DType.F16, _CAST, spellings=("half",), file_type=1),
    Encoding(DType.BF16, _CAST, spellings=("bfloat16",), file_type=32),
    Encoding(DType.F8_E4M3, _CAST, layouts.E4M3),
    Encoding(DType.F8_E5M2, _CAST, layouts.E5M2),
)


def _small(
    dtype: DType, encoder: Encoder, leeway: Leeway, file_type: int, step: float, for_fit: bool = False
) -> Encoding:
    """Blocks of 32."""
    levels = layouts.BLOCKS[dtype].levels
    table_type = DType.Q4_1 if levels.table else dtype
    return Encoding(
        dtype, encoder, levels, leeway, file_type=file_type, step=step, table_type=table_type, for_fit=for_fit
    )


def _k(dtype: DType, encoder: Encoder, leeway: Leeway, file_type: int, step: float, fallback: Encoding) -> Encoding:
    """Blocks of 256."""
    return replace(
        _small(dtype, encoder, leeway, file_type, step, True), fallback=fallback.dtype, table_type=fallback.table_type
    )


_REFITTED = functools.partial(Leeway, is_always_nearest=False)
_NESTED = functools.partial(Leeway, rounds_scales_first=True)

_BLOCKS = (
    _Q4_0 := _small(DType.Q4_0, _SCALED_32, _REFITTED(8), 2, step=1 / 8),
    _small(DType.Q4_1, _SHIFTED_32, _REFITTED(16, has_one_base=True), 3, step=2 / 15),
    _Q5_0 := _small(DType.Q5_0, _SCALED_32, _REFITTED(16), 8, step=1 / 16),
    _Q5_1 := _small(DType.Q5_1, _SHIFTED_32, _REFITTED(32, has_one_base=True), 9, step=2 / 31),
    _Q8_0 := _small(DType.Q8_0, _ROUNDED, Leeway(127), 7, 1 / 127, for_fit=True),
    _k(DType.Q2_K, _SHIFTED_256, _NESTED(4 * 15), 10, step=2 / 3, fallback=_Q4_0),
    _k(DType.Q3_K, _SCALED_256, _NESTED(4 * 32), 11, step=1 / 4, fallback=_Q4_0),
    _k(DType.Q4_K, _SHIFTED_256, _NESTED(16 * 63), 14, step=2 / 15, fallback=_Q5_0),
    _k(DType.Q5_K, _SHIFTED_256, _NESTED(32 * 63), 16, step=2 / 31, fallback=_Q5_1),
    _k(DType.Q6_K, _SCALED_256, _NESTED(32 * 128), 18, step=1 / 32, fallback=_Q8_0),
    _IQ4_NL := _small(DType.IQ4_NL, _UNEVEN_32, Leeway(127), 25, step=1 / 5),
    _k(DType.IQ4_XS, _UNEVEN_256, Leeway(127 * 32), 30, step=1 / 5, fallback=_IQ4_NL),
)

# fp8 and mxfp8 lose more than int8_convrot, and fewer cards run them at full speed. w4a8 would beat nvfp4, but a
# ComfyUI older than 0.33 refuses the whole file for it. So --fit takes none of those.
_LAYERS = (
    LayerEncoding(
        DType.F8_E4M3,
        Encoder("layers.fp8.scaled"),
        layouts.E4M3,
        scheme=Kind.FP8,
        packer=Packer("fp8", tensor_reach=448),
        scales=layers.fp8_scales,
        multiples=(1, 16),
    ),
    LayerEncoding(
        DType.F8_E4M3,
        Encoder("layers.fp8.microscaled"),
        layouts.E4M3,
        scheme=Kind.MXFP8,
        packer=Packer("mxfp8", block=32, block_type=DType.F8_E8M0),
        scales=layers.mxfp8_scales,
        multiples=(32, 32),
    ),
    LayerEncoding(
        DType.U8,
        Encoder("layers.nvfp4.encoder", takes_importance=True),
        layouts.E2M1,
        scheme=Kind.NVFP4,
        # 4 and not 6, so that the largest block too can put its largest value on 4.
        packer=Packer("nvfp4", nibbles=tuple(nibbles.E2M1), block=16, is_high_first=True, tensor_reach=4 * 448),
        scales=layers.nvfp4_scales,
        multiples=(16, 16),
        for_fit=True,
    ),
    LayerEncoding(
        DType.I8,
        Encoder("layers.integers.int8"),
        layouts.INT8,
        scheme=Kind.INT8,
        packer=Packer("int8", has_row_scales=True),
        scales=layers.int8_scales,
        multiples=(1, 16),
        for_fit=True,
    ),
    LayerEncoding(
        DType.I8,
        Encoder("layers.integers.int8_convrot"),
        layouts.INT8,
        scheme=Kind.INT8_CONVROT,
        packer=Packer("int8_convrot", has_row_scales=True),
        scales=layers.int8_scales,
        multiples=(1, 256),
        is_rotated=True,
        for_fit=True,
    ),
    LayerEncoding(
        DType.I8,
        Encoder("layers.w4a8.encoder"),
        layouts.W4A8,
        scheme=Kind.W4A8,
        packer=Packer("w4a8", nibbles=layouts.W4A8.table, block=16, has_row_scales=True),
        scales=layers.w4a8_scales,
        multiples=(1, 256),
        is_rotated=True,
    ),
    LayerEncoding(
        DType.I8,
        Encoder("layers.integers.w4a4"),
        layouts.INT4,
        scheme=Kind.W4A4,
        packer=Packer("w4a4", nibbles=tuple(nibbles.SIGNED), has_row_scales=True),
        scales=layers.w4a4_scales,
        multiples=(1, 256),
        is_rotated=True,
        for_fit=True,
    ),
)

ENCODINGS: tuple[Encoding, ...] = (*_CASTS, *_BLOCKS, *_LAYERS)
BY_SCHEME: dict[Kind | None, Encoding] = {encoding.scheme: encoding for encoding in _LAYERS}


@functools.cache
def encoding_of(dtype: DType) -> Encoding:
    """For a tensor that stands alone. A type without a row is only ever widened to, or judged in others' files."""
    return next((encoding for encoding in (*_CASTS, *_BLOCKS) if encoding.dtype is dtype), Encoding(dtype))
