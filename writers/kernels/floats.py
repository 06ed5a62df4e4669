"""Finite float32 to and from smaller floats, by integer arithmetic, which every CPU does alike."""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.float_formats import EXPONENT_ONE, FORMATS
from writers.kernels.lanes import (
    Floats,
    Ints,
    bits_of,
    from_bits,
    inline,
    ints,
    where,
)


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
