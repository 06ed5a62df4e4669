"""How far two runs of values are apart, in one pass and in one order."""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.arguments import TILE, Sides
from writers.kernels.blocks import decoding_tile, reading_scales
from writers.kernels.float_formats import FORMATS
from writers.kernels.floats import widening
from writers.kernels.lanes import (
    WIDTH,
    Pointer,
    advance,
    as_shorts,
    float_rows,
    floats,
    fma,
    from_bits,
    group_sum,
    inline,
    ints,
    lane,
    largest,
    load,
    maximum,
    minimum,
    store,
)
from writers.kernels.layers.steps import size_bits
from writers.kernels.layouts import BLOCKS
from writers.kernels.tiles import BF16, widened

# As `widened`, for the found side. Decoded here, a tile never leaves the nearest cache.
_Finding = Callable[[Sides, int, Pointer], tuple[Pointer, bool]]


def _in_a_form(sides: Sides, first: int, room: Pointer) -> tuple[Pointer, bool]:
    return widened(sides.found, sides.found_form, first, room)


def _in_blocks(dtype: DType) -> _Finding:
    read_scales, decode, tile_nbytes = reading_scales(dtype), decoding_tile(dtype), dtype.nbytes(TILE)

    def find(sides: Sides, first: int, room: Pointer) -> tuple[Pointer, bool]:
        scales, drops, tile = float_rows(2), float_rows(2), advance(sides.found, first // TILE * tile_nbytes)
        is_finite = read_scales(tile, scales, drops)
        decode(tile, scales, drops, room)
        return room, is_finite

    return find


def _in_fp8(dtype: DType) -> _Finding:
    to_float, limit = widening(dtype), FORMATS[dtype].largest_code

    def find(sides: Sides, first: int, room: Pointer) -> tuple[Pointer, bool]:
        peak = ints(0)
        for at in range(0, TILE, WIDTH):
            code = load(sides.found, first + at)
            peak = maximum(peak, code & 0x7F)
            store(room, at, to_float(code) * sides.found_scale)
        return room, largest(peak) <= limit

    return find


def meter(dtype: DType, weighted: bool) -> Callable[[Sides], bool]:
    """`dtype` is the found side's, and F32 stands for all of `FORMS`."""
    find = inline(_in_a_form if dtype is DType.F32 else _in_blocks(dtype) if dtype in BLOCKS else _in_fp8(dtype))

    def kernel(sides: Sides) -> bool:
        true_room, found_room, sums = float_rows(32), float_rows(32), sides.sums
        worst, differing = ints(0), ints(0)
        is_bf16 = sides.true_form == BF16  # the usual source, and a shift costs less than a trip through the room
        for first in range(0, sides.total, TILE):
            true, is_finite = (true_room, True) if is_bf16 else widened(sides.true, sides.true_form, first, true_room)
            found, is_finite_too = find(sides, first, found_room)
            if not (is_finite and is_finite_too):
                return False
            # A tile's sums are short enough for float32.
            errors, signals = floats(0.0), floats(0.0)
            for at in range(0, TILE, WIDTH):
                value = from_bits(load(as_shorts(sides.true), first + at) << 16) if is_bf16 else load(true, at)
                miss = load(found, at) - value
                errors, signals = fma(miss, miss, errors), fma(value, value, signals)
                differing += minimum(size_bits(miss), 1)
                worst = maximum(worst, size_bits(miss))
            sums[0] += lane(group_sum(errors, WIDTH), 0)
            sums[1] += lane(group_sum(signals, WIDTH), 0)
        for at in range(WIDTH):
            sums[2] += lane(differing, at)
        sums[3] = lane(from_bits(ints(largest(worst))), 0)
        return True

    return kernel
