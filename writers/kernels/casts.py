"""Casts between float32 and the smaller floats."""

from readers.tensors.dtypes import DType
from writers.kernels.arguments import TILE, Rows
from writers.kernels.float_formats import FORMATS
from writers.kernels.floats import rounding, widening
from writers.kernels.lanes import (
    WIDTH,
    Pointer,
    as_bytes,
    as_shorts,
    as_singles,
    bits_of,
    ints,
    largest,
    load,
    maximum,
    store,
)
from writers.kernels.tiles import Kernel, by_tiles


def encoder(dtype: DType, weighted: bool) -> Kernel:
    to_code, limit = rounding(dtype), FORMATS[dtype].overflow_bits
    as_codes = as_shorts if dtype.block_nbytes == 2 else as_bytes

    def encode(source: Pointer, out: Pointer, importance: Pointer) -> bool:
        peak = ints(0)
        for at in range(0, TILE, WIDTH):
            x = load(source, at)
            peak = maximum(peak, bits_of(x) & 0x7FFFFFFF)
            store(as_codes(out), at, to_code(x))
        return largest(peak) < limit  # type: ignore[no-any-return]

    return by_tiles(dtype, encode)


def decoder(dtype: DType, weighted: bool) -> Kernel:
    to_float, limit = widening(dtype), FORMATS[dtype].largest_code
    size_mask = (1 << FORMATS[dtype].sign_shift) - 1
    as_codes = as_shorts if dtype.block_nbytes == 2 else as_bytes

    def kernel(rows: Rows) -> bool:
        peak = ints(0)
        for at in range(0, rows.total, WIDTH):
            code = load(as_codes(rows.codes), at)
            peak = maximum(peak, code & size_mask)
            store(as_singles(rows.values), at, to_float(code))
        return largest(peak) <= limit  # type: ignore[no-any-return]

    return kernel
