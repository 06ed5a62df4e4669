"""Putting codes into a block's bytes, and taking them out."""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.lanes import WIDTH, Ints, Pointer, inline, ints, lane, lane_numbers, load, mask_bits, store
from writers.kernels.layouts import BLOCKS, Field

Put = Callable[[Pointer, Pointer], None]  # into a block, all of its codes
Get = Callable[[Pointer, int], Ints]  # from a block, the sixteen codes from this place on


@inline
def put16(out: Pointer, offset: int, value: int) -> None:
    out[offset] = value & 0xFF
    out[offset + 1] = (value >> 8) & 0xFF


@inline
def get16(block: Pointer, offset: int) -> int:
    return block[offset] | (block[offset + 1] << 8)  # type: ignore[no-any-return]


@inline
def nibbles(low: int, high: int) -> int:
    """The lowest four bits of each, as one byte."""
    return (low & 15) | ((high & 15) << 4)


@inline
def put_lane16(out: Pointer, offset: int, values: Ints, index: int) -> None:
    put16(out, offset, lane(values, index))


def _putting(field: Field, count: int) -> Put:
    offset, bits, run, skip = field
    layers, mask = 8 // bits, (1 << bits) - 1

    def put_bits(block: Pointer, codes: Pointer) -> None:
        for at in range(0, count, WIDTH):
            put16(block, offset + at // 8, mask_bits((load(codes, at) >> skip) > 0))

    def put(block: Pointer, codes: Pointer) -> None:
        for first in range(0, count, run * layers):
            for at in range(0, run, WIDTH):
                byte = ints(0)
                for layer in range(layers):
                    part = (load(codes, first + layer * run + at) >> skip) & mask
                    byte |= part << (layer * bits)
                store(block, offset + first // layers + at, byte)

    return inline(put_bits if run == 1 else put)


def _getting(field: Field) -> Get:
    offset, bits, run, skip = field
    span, mask = run * 8 // bits, (1 << bits) - 1

    def get_bits(block: Pointer, at: int) -> Ints:
        return ((ints(get16(block, offset + at // 8)) >> lane_numbers(0)) & 1) << skip

    def get(block: Pointer, at: int) -> Ints:
        layer = at % span // run
        return ((load(block, offset + at // span * run + at % run) >> (layer * bits)) & mask) << skip

    return inline(get_bits if run == 1 else get)


def putting_codes(dtype: DType) -> Put:
    _, _, low, high = BLOCKS[dtype]
    if high is None:
        return _putting(low, dtype.block)
    put_low, put_high = _putting(low, dtype.block), _putting(high, dtype.block)

    def put(block: Pointer, codes: Pointer) -> None:
        put_low(block, codes)
        put_high(block, codes)

    return inline(put)


def getting_codes(dtype: DType) -> Get:
    _, _, low, high = BLOCKS[dtype]
    if high is None:
        return _getting(low)
    get_low, get_high = _getting(low), _getting(high)
    return inline(lambda block, at: get_low(block, at) | get_high(block, at))
