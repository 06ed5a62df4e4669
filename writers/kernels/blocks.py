"""Reading GGUF blocks: their values, or only their scales. And giving them other codes under the same scales.

In every type, a value is `d * a * level - m * b`, with float16 `d` and `m` and whole `a` and `b` for each group.
Each of those products is exact in float32, so the order of operations cannot differ from ggml's in any bit.
"""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.arguments import GET_SCALES, PUT_CODES, TILE, Blocks
from writers.kernels.floats import from_half
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Ints,
    Pointer,
    advance,
    float_rows,
    inline,
    int_rows,
    ints,
    largest,
    load,
    look_up,
    maximum,
    store,
    to_floats,
    unrolled,
)
from writers.kernels.layouts import BLOCKS, INT8, Levels
from writers.kernels.packing import get16, getting_codes, putting_codes
from writers.kernels.tiles import LARGEST_HALF

Head = tuple[int, int, int, int]  # the bits of d and of m, then a and b


def _one_scale(block: Pointer, group: int) -> Head:
    return get16(block, 0), 0, 1, 0


def _scale_and_base(block: Pointer, group: int) -> Head:
    return get16(block, 0), get16(block, 2), 1, -1


def _q2_k(block: Pointer, group: int) -> Head:
    return get16(block, 80), get16(block, 82), block[group] & 15, block[group] >> 4


def _q3_k(block: Pointer, group: int) -> Head:
    low = (block[96 + group % 8] >> (group // 8 * 4)) & 15
    high = (block[104 + group % 4] >> (group // 4 * 2)) & 3
    return get16(block, 108), 0, (low | (high << 4)) - 32, 0


def _q4_k(block: Pointer, group: int) -> Head:
    a, b, both = block[4 + group % 4], block[8 + group % 4], block[12 + group % 4]
    if group < 4:
        return get16(block, 0), get16(block, 2), a & 63, b & 63
    return get16(block, 0), get16(block, 2), (both & 15) | (a >> 6 << 4), (both >> 4) | (b >> 6 << 4)


def _q6_k(block: Pointer, group: int) -> Head:
    return get16(block, 208), 0, (block[192 + group] ^ 128) - 128, 0


def _iq4_xs(block: Pointer, group: int) -> Head:
    low = (block[4 + group // 2] >> (group % 2 * 4)) & 15
    high = (get16(block, 2) >> (group * 2)) & 3
    return get16(block, 0), 0, (low | (high << 4)) - 32, 0


_HEADS = {
    DType.Q4_1: _scale_and_base,
    DType.Q5_1: _scale_and_base,
    DType.Q2_K: _q2_k,
    DType.Q3_K: _q3_k,
    DType.Q4_K: _q4_k,
    DType.Q5_K: _q4_k,
    DType.Q6_K: _q6_k,
    DType.IQ4_XS: _iq4_xs,
}


def level_of(levels: Levels) -> Callable[[Ints], Floats]:
    zero_code = levels.zero_code
    if levels.table:
        return look_up(levels.table)  # type: ignore[no-any-return]
    if levels is INT8:
        return inline(lambda code: to_floats((code << 24) >> 24))
    return inline(lambda code: to_floats(code - zero_code))


def reading_scales(dtype: DType) -> Callable[[Pointer, Pointer, Pointer], bool]:
    """Of a tile's groups. False if one is not finite."""
    head, size, groups = inline(_HEADS.get(dtype, _one_scale)), dtype.block_nbytes, dtype.block // BLOCKS[dtype].group
    count = TILE // BLOCKS[dtype].group

    def read(blocks: Pointer, scales: Pointer, drops: Pointer) -> bool:
        d, m, a, b = int_rows(2), int_rows(2), int_rows(2), int_rows(2)
        for number in range(count // groups):
            for group in range(groups):
                at = number * groups + group
                d[at], m[at], a[at], b[at] = head(advance(blocks, number * size), group)
        peak = ints(0)
        for at in range(0, count, WIDTH):
            peak = maximum(peak, maximum(load(d, at) & 0x7FFF, load(m, at) & 0x7FFF))
            store(scales, at, from_half(load(d, at)) * to_floats(load(a, at)))
            store(drops, at, from_half(load(m, at)) * to_floats(load(b, at)))
        return largest(peak) <= LARGEST_HALF  # type: ignore[no-any-return]

    return inline(read)


def decoding_tile(dtype: DType) -> Callable[[Pointer, Pointer, Pointer, Pointer], None]:
    """From a tile's blocks, and what `reading_scales` found in them, to its values."""
    levels, group, _, _ = BLOCKS[dtype]
    block, size, has_base = dtype.block, dtype.block_nbytes, levels.lowest == 0
    get_codes, level = getting_codes(dtype), level_of(levels)

    @inline
    def decode_sixteen(at: int, own: Pointer, scales: Pointer, drops: Pointer, out: Pointer) -> None:
        value = level(get_codes(own, at)) * scales[at // group]
        store(out, at, value - drops[at // group] if has_base else value)

    decode_block = unrolled(decode_sixteen, range(0, block, WIDTH))

    def decode(tile: Pointer, scales: Pointer, drops: Pointer, out: Pointer) -> None:
        for at in range(0, TILE, block):
            own = advance(tile, at // block * size)
            decode_block(own, advance(scales, at // group), advance(drops, at // group), advance(out, at))

    return inline(decode)


def reader(dtype: DType, weighted: bool) -> Callable[[Blocks], bool]:
    block, size, group = dtype.block, dtype.block_nbytes, BLOCKS[dtype].group
    read_scales, decode, put_codes = reading_scales(dtype), decoding_tile(dtype), putting_codes(dtype)

    def kernel(blocks: Blocks) -> bool:
        scales, drops = float_rows(2), float_rows(2)
        for first in range(0, blocks.total, TILE):
            tile = advance(blocks.data, first // block * size)
            if blocks.task == PUT_CODES:
                for at in range(0, TILE, block):
                    put_codes(advance(tile, at // block * size), advance(blocks.codes, first + at))
            elif not read_scales(tile, scales, drops):
                return False
            elif blocks.task == GET_SCALES:
                for at in range(TILE // WIDTH):
                    blocks.scales[first // WIDTH + at] = scales[at * WIDTH // group]
                    blocks.bases[first // WIDTH + at] = -drops[at * WIDTH // group]
            else:
                decode(tile, scales, drops, advance(blocks.values, first))
        return True

    return kernel
