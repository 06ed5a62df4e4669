"""Finite float32 to and from smaller floats, by integer arithmetic, which every CPU does alike."""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.float_formats import EXPONENT_ONE, FORMATS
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
    # numba takes plain numbers from the enclosing scope, and no objects.
    form = FORMATS[dtype]
    dropped, rebias, just_under_half = form.dropped_bits, form.rebias, form.half_step - 1
    smallest_normal, rounder, sign_shift = form.smallest_normal, form.subnormal_rounder, form.sign_shift

    def to_code(x: Floats) -> Ints:
        size = bits_of(x) & 0x7FFFFFFF
        is_odd = (size >> dropped) & 1
        code = (size + (just_under_half - rebias) + is_odd) >> dropped
        if rebias:
            subnormal = bits_of(abs(x) + from_bits(ints(rounder))) - rounder
            code = where(size < smallest_normal, subnormal, code)
        sign = (bits_of(x) >> (31 - sign_shift)) & (1 << sign_shift)
        return code | sign

    return inline(to_code)


def widening(dtype: DType) -> Callable[[Ints], Floats]:
    form = FORMATS[dtype]
    dropped, rebias = form.dropped_bits, form.rebias
    smallest_normal, sign_shift = form.smallest_normal, form.sign_shift
    size_mask = (1 << sign_shift) - 1

    def to_float(code: Ints) -> Floats:
        size = ((code & size_mask) << dropped) + rebias
        if rebias:
            subnormal = from_bits(size + EXPONENT_ONE) - from_bits(ints(smallest_normal))
            size = where(size < smallest_normal, bits_of(subnormal), size)
        sign = (code >> sign_shift) << 31
        return from_bits(size | sign)

    return inline(to_float)


to_half, from_half = rounding(DType.F16), widening(DType.F16)


def encoder(dtype: DType, weighted: bool) -> Kernel:
    to_code, limit = rounding(dtype), FORMATS[dtype].overflow_bits

    def kernel(source: Pointer, out: Pointer, importance: Pointer, count: int) -> bool:
        peak = ints(0)
        for at in range(0, count, WIDTH):
            x = load(source, at)
            peak = maximum(peak, bits_of(x) & 0x7FFFFFFF)
            store(out, at, to_code(x))
        return largest(peak) < limit  # type: ignore[no-any-return]

    return kernel


def decoder(dtype: DType, weighted: bool) -> Kernel:
    to_float, limit = widening(dtype), FORMATS[dtype].largest_code
    size_mask = (1 << FORMATS[dtype].sign_shift) - 1

    def kernel(source: Pointer, out: Pointer, importance: Pointer, count: int) -> bool:
        peak = ints(0)
        for at in range(0, count, WIDTH):
            code = load(source, at)
            peak = maximum(peak, code & size_mask)
            store(out, at, to_float(code))
        return largest(peak) <= limit  # type: ignore[no-any-return]

    return kernel


@inline
def from_bf16s(source: Pointer, out: Pointer, count: int) -> None:
    """Infinity and NaN stay what they are, for the encoder to find."""
    for at in range(0, count, WIDTH):
        store(out, at, from_bits(load(source, at) << 16))


from_f16s = inline(decoder(DType.F16, False))
