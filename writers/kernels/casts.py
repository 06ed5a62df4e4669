"""Finite float32 to and from smaller floats, by integer arithmetic, which every CPU does alike."""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.float_formats import FORMATS
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Ints,
    Pointer,
    bits_of,
    from_bits,
    inline,
    ints,
    largest,
    load,
    maximum,
    store,
    where,
)

Kernel = Callable[[Pointer, Pointer, Pointer, int], bool]


def rounding(dtype: DType) -> Callable[[Floats], Ints]:
    width, shift, rebias, smallest_normal, magic = FORMATS[dtype].constants

    def to_code(x: Floats) -> Ints:
        size = bits_of(x) & 0x7FFFFFFF
        code = (size + ((1 << shift - 1) - 1 - rebias) + (size >> shift & 1)) >> shift
        if rebias:
            # Adding a power of two whose last place is the smallest step makes the FPU do the rounding.
            subnormal = bits_of(abs(x) + from_bits(ints(magic))) - magic
            code = where(size < smallest_normal, subnormal, code)
        return code | (bits_of(x) >> 32 - width & 1 << width - 1)

    return inline(to_code)


def widening(dtype: DType) -> Callable[[Ints], Floats]:
    width, shift, rebias, smallest_normal, _ = FORMATS[dtype].constants

    def to_float(code: Ints) -> Floats:
        size = ((code & (1 << width - 1) - 1) << shift) + rebias
        if rebias:
            subnormal = from_bits(size + (1 << 23)) - from_bits(ints(smallest_normal))
            size = where(size < smallest_normal, bits_of(subnormal), size)
        return from_bits(size | code >> width - 1 << 31)

    return inline(to_float)


to_half, from_half = rounding(DType.F16), widening(DType.F16)


def encoder(dtype: DType) -> Kernel:
    to_code, limit = rounding(dtype), FORMATS[dtype].overflow_bits

    def kernel(source: Pointer, out: Pointer, importance: Pointer, count: int) -> bool:
        peak = ints(0)
        for at in range(0, count, WIDTH):
            x = load(source, at)
            peak = maximum(peak, bits_of(x) & 0x7FFFFFFF)
            store(out, at, to_code(x))
        return largest(peak) < limit  # type: ignore[no-any-return]

    return kernel


def decoder(dtype: DType) -> Kernel:
    to_float, limit, sign = widening(dtype), FORMATS[dtype].largest_code, 1 << 8 * dtype.block_nbytes - 1

    def kernel(source: Pointer, out: Pointer, importance: Pointer, count: int) -> bool:
        peak = ints(0)
        for at in range(0, count, WIDTH):
            code = load(source, at)
            peak = maximum(peak, code & sign - 1)
            store(out, at, to_float(code))
        return largest(peak) <= limit  # type: ignore[no-any-return]

    return kernel
