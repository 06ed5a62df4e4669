"""Putting codes into a block's bytes."""

from writers.kernels.lanes import WIDTH, Ints, Pointer, inline, ints, lane, load, mask_bits, store


@inline
def pack(out: Pointer, offset: int, codes: Pointer, count: int, bits: int, run: int, skip: int) -> None:
    """Store `bits` bits of each code, from bit `skip` up.

    `run` consecutive codes fill the lowest bits of `run` bytes, the next `run` codes the next bits
    of the same bytes, and so on until those bytes are full.
    """
    layers = 8 // bits
    mask = (1 << bits) - 1
    for first in range(0, count, run * layers):
        for at in range(0, run, WIDTH):
            byte = ints(0)
            for layer in range(layers):
                field = (load(codes, first + layer * run + at) >> skip) & mask
                byte |= field << (layer * bits)
            store(out, offset + first // layers + at, byte)


@inline
def put16(out: Pointer, offset: int, value: int) -> None:
    out[offset] = value & 0xFF
    out[offset + 1] = (value >> 8) & 0xFF


@inline
def nibbles(low: int, high: int) -> int:
    """The lowest four bits of each, as one byte."""
    return (low & 15) | ((high & 15) << 4)


@inline
def put_lane16(out: Pointer, offset: int, values: Ints, index: int) -> None:
    put16(out, offset, lane(values, index))


@inline
def pack_fifth_bits(out: Pointer, offset: int, codes: Pointer) -> None:
    """Bit 4 of 32 codes, as one little-endian word."""
    put16(out, offset, mask_bits(load(codes, 0) > 15))
    put16(out, offset + 2, mask_bits(load(codes, WIDTH) > 15))
