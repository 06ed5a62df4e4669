"""What kernels and their callers agree on. This module does not load numba.

A caller puts arrays or memoryviews into a tuple, or None for one that goes unused, and the kernel finds pointers there.
"""

from typing import Annotated, Any, NamedTuple, TypeAlias

from readers.tensors.dtypes import DType

Bytes: TypeAlias = Annotated[Any, "uint8"]
Singles: TypeAlias = Annotated[Any, "float32"]
Doubles: TypeAlias = Annotated[Any, "float64"]
Indices: TypeAlias = Annotated[Any, "int64"]

TILE = 512  # values. Every buffer has room for whole tiles, and an input has zeros after its last value
SIDE = 16  # this many values lie side by side in a kernel, and no fewer share a scale
FORMS = (DType.F32, DType.BF16, DType.F16)

# For quantized layers.
LARGEST_BITS = (127 + 100) << 23
LARGEST = 2.0**100  # leaves room for the sums of a rotation, and for rounding up
SMALLEST_SCALE = 1e-30
# w4a8's positive levels, which the negative ones mirror: near the best for normal values in groups of sixteen.
W4A8_LEVELS = (0.0516, 0.1561, 0.2642, 0.3784, 0.5018, 0.6386, 0.7947, 0.9806)


def padded(count: int) -> int:
    return (count + TILE - 1) // TILE * TILE


class Rows(NamedTuple):
    """Whole rows of a weight, and their encoding. A type that keeps its scales among its codes needs no others."""

    values: Bytes  # an encoder may overwrite them
    form: int  # their type, by its place in `FORMS`
    total: int  # of values
    length: int  # of a row
    codes: Bytes
    importances: Singles = None  # one for each value
    block_scales: Bytes = None
    row_scales: Singles = None
    tensor_scale: float = 1.0  # an encoder is given it
    room: Bytes = None  # a byte for each value, to work in


class Product(NamedTuple):
    """`left @ right`, to be added to `out`."""

    left: Singles  # [rows, depth], padded to a multiple of four rows
    right: Singles  # [strips, depth, 32]: one strip stays in the nearest cache while four rows at a time pass it
    depth: int
    strips: int
    out: Singles
    skipped: int  # values of the first row that lie before `out`
    total: int  # the length of `out`. It and `skipped` are multiples of 32


DECODE, GET_SCALES, PUT_CODES = range(3)


class Blocks(NamedTuple):
    """GGUF blocks, and one of the three tasks above."""

    task: int
    data: Bytes
    total: int  # of values
    values: Singles = None
    scales: Singles = None  # for every sixteen values, as `bases`
    bases: Singles = None
    codes: Bytes = None  # one for each value


class Expansion(NamedTuple):
    """As `Factors` says, in place, after `skipped` values of the first run. With no `run`, as `Pairs` says."""

    total: int
    values: Singles = None
    run: int = 0
    skipped: int = 0
    scales: Singles = None
    zeros: Singles = None
    has_zeros: int = 0
    per_run: int = 1
    groups: Indices = None
    pairs: Indices = None  # two float32 in each, as in `table`
    codes: Bytes = None
    table: Indices = None


class Sides(NamedTuple):
    """Two runs of whole tiles, each with its place in `FORMS`. The found one may be codes instead."""

    true: Bytes
    true_form: int
    found: Bytes
    found_form: int
    found_scale: float  # of fp8 codes
    total: int
    sums: Doubles  # squared error, squared signal, differing values, and the largest error


class Gains(NamedTuple):
    """The columns are in the order of their rounding."""

    directions: Doubles  # [length, rank]
    rest: Doubles  # [length]
    length: int
    rank: int
    left: Doubles  # the identity [rank, rank], and one more row to work in
    gains: Singles  # [length, rank + 1]; the last is that on the error of the column before


class Sweep(NamedTuple):
    """Rows that get new codes under the scales that they have. Both sizes are multiples of sixteen."""

    values: Singles
    height: int
    length: int
    grid: Singles  # [height / 16, length / 16, scale and base, 16 rows]
    order: Indices  # of the columns
    steps: Singles  # for each turn: the directions of the column two turns back, and then its own gains
    rank: int  # a multiple of four
    seed: int  # if not 0, each value goes at random to one of its two neighbours
    first_row: int
    room: Singles  # [length + rank, 16]
    codes: Bytes  # one for each value
    # As in `Levels`.
    lowest: float
    highest: float
    zero_code: int
    mantissa_bits: int
    smallest_step: float
    sign_bit: int
