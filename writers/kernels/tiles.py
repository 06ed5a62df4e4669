"""From an encoder of float32 tiles to one of rows, for the types that keep their scales among their codes."""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.arguments import FORMS, TILE, Rows
from writers.kernels.floats import from_half
from writers.kernels.lanes import (
    WIDTH,
    Pointer,
    advance,
    as_shorts,
    as_singles,
    float_rows,
    from_bits,
    inline,
    ints,
    largest,
    load,
    maximum,
    store,
)

Kernel = Callable[[Rows], bool]

BF16, F16 = FORMS.index(DType.BF16), FORMS.index(DType.F16)
LARGEST_HALF, INFINITY = 0x7BFF, 0x7F800000


@inline
def _from_bf16(source: Pointer, tile: Pointer) -> None:
    """Infinity and NaN stay what they are, for the encoder to find."""
    for at in range(0, TILE, WIDTH):
        store(tile, at, from_bits(load(source, at) << 16))


@inline
def _from_f16(source: Pointer, tile: Pointer) -> bool:
    peak = ints(0)
    for at in range(0, TILE, WIDTH):
        code = load(source, at)
        peak = maximum(peak, code & 0x7FFF)
        store(tile, at, from_half(code))
    return largest(peak) <= LARGEST_HALF  # type: ignore[no-any-return]


@inline
def widened(values: Pointer, form: int, first: int, room: Pointer) -> tuple[Pointer, bool]:
    """A tile as float32, and False if that cannot be. `room` is on the stack, so it stays in the nearest cache."""
    if form == BF16:
        _from_bf16(advance(as_shorts(values), first), room)
        return room, True
    if form == F16:
        return room, _from_f16(advance(as_shorts(values), first), room)
    return advance(as_singles(values), first), True


def by_tiles(dtype: DType, encode_tile: Callable[[Pointer, Pointer, Pointer], bool]) -> Kernel:
    """`encode_tile(values, out, importances)`"""
    tile_nbytes, encode = dtype.nbytes(TILE), inline(encode_tile)

    def kernel(rows: Rows) -> bool:
        room = float_rows(32)
        for first in range(0, rows.total, TILE):
            tile, finite = widened(rows.values, rows.form, first, room)
            out = advance(rows.codes, first // TILE * tile_nbytes)
            if not (finite and encode(tile, out, advance(rows.importances, first))):
                return False
        return True

    return kernel
