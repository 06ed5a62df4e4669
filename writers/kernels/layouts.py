"""What codes stand for, and where each GGUF type keeps them in a block. This module does not load numba."""

from typing import NamedTuple

from readers.tensors.dtypes import DType
from writers.kernels.arguments import W4A8_LEVELS


class Levels(NamedTuple):
    """The numbers that a scale multiplies: whole numbers, or small floats, or the sixteen of a `table`."""

    lowest: float
    highest: float
    zero_code: int = 0  # of whole numbers. Where it is 0, negative ones are in two's complement
    mantissa_bits: int = 0
    smallest_step: float = 1.0
    sign_bit: int = 0
    table: tuple[float, ...] = ()


def _tabled(*table: float) -> Levels:
    return Levels(table[0], table[-1], table=table)


def _centred(bits: int) -> Levels:
    middle = 1 << (bits - 1)
    return Levels(-middle, middle - 1, zero_code=middle)


INT8, INT4 = Levels(-127, 127), Levels(-8, 7)
E2M1 = Levels(-6, 6, mantissa_bits=1, smallest_step=0.5, sign_bit=3)
E4M3 = Levels(-448, 448, mantissa_bits=3, smallest_step=2.0**-9, sign_bit=7)
E5M2 = Levels(-57344, 57344, mantissa_bits=2, smallest_step=2.0**-16, sign_bit=7)
IQ4 = _tabled(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
W4A8 = _tabled(*(-level for level in reversed(W4A8_LEVELS)), *W4A8_LEVELS)


class Field(NamedTuple):
    """`bits` bits of each code, from bit `skip` up, in the bytes from `offset` on.

    `run` consecutive codes fill the lowest bits of `run` bytes, the next `run` codes the next bits of the same bytes,
    and so on until those bytes are full.
    """

    offset: int
    bits: int
    run: int
    skip: int = 0


class Block(NamedTuple):
    levels: Levels
    group: int  # values that share a scale
    low: Field
    high: Field | None = None


BLOCKS = {
    DType.Q4_0: Block(_centred(4), 32, Field(2, 4, 16)),
    DType.Q4_1: Block(Levels(0, 15), 32, Field(4, 4, 16)),
    DType.Q5_0: Block(_centred(5), 32, Field(6, 4, 16), Field(2, 1, 1, skip=4)),
    DType.Q5_1: Block(Levels(0, 31), 32, Field(8, 4, 16), Field(4, 1, 1, skip=4)),
    DType.Q8_0: Block(INT8, 32, Field(2, 8, 32)),
    DType.Q2_K: Block(Levels(0, 3), 16, Field(16, 2, 32)),
    DType.Q3_K: Block(_centred(3), 16, Field(32, 2, 32), Field(0, 1, 32, skip=2)),
    DType.Q4_K: Block(Levels(0, 15), 32, Field(16, 4, 32)),
    DType.Q5_K: Block(Levels(0, 31), 32, Field(48, 4, 32), Field(16, 1, 32, skip=4)),
    DType.Q6_K: Block(_centred(6), 16, Field(0, 4, 64), Field(128, 2, 32, skip=4)),
    DType.IQ4_NL: Block(IQ4, 32, Field(2, 4, 16)),
    DType.IQ4_XS: Block(IQ4, 32, Field(8, 4, 16)),
}
