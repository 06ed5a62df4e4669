"""The floats smaller than float32 that we write, in terms of float32's bits."""

from dataclasses import dataclass

from readers.tensors.dtypes import DType

_MANTISSA_BITS, _BIAS = 23, 127  # float32's
EXPONENT_ONE = 1 << _MANTISSA_BITS


@dataclass(frozen=True)
class FloatFormat:
    exponent_bits: int
    mantissa_bits: int
    largest_code: int
    nan_code: int
    has_infinity: bool = True

    @property
    def sign_shift(self) -> int:
        return self.exponent_bits + self.mantissa_bits

    @property
    def dropped_bits(self) -> int:
        """Of float32's mantissa."""
        return _MANTISSA_BITS - self.mantissa_bits

    @property
    def half_step(self) -> int:
        """Half the distance between two codes."""
        return 1 << (self.dropped_bits - 1)

    @property
    def rebias(self) -> int:
        """What turns its exponent into float32's."""
        bias = (1 << (self.exponent_bits - 1)) - 1
        return (_BIAS - bias) * EXPONENT_ONE

    @property
    def smallest_normal(self) -> int:
        return self.rebias + EXPONENT_ONE

    @property
    def subnormal_rounder(self) -> int:
        """The power of two whose last place is one subnormal step. Adding it makes the FPU do the rounding."""
        return self.smallest_normal + self.dropped_bits * EXPONENT_ONE

    @property
    def overflow_bits(self) -> int:
        """The smallest float32 that rounds past the largest finite value. A tie goes to the even code."""
        largest = (self.largest_code << self.dropped_bits) + self.rebias
        tie_stays = self.largest_code % 2 == 0
        return largest + self.half_step + int(tie_stays)


FORMATS = {
    DType.F16: FloatFormat(5, 10, 0x7BFF, 0x7E00),
    DType.BF16: FloatFormat(8, 7, 0x7F7F, 0x7FC0),
    DType.F8_E5M2: FloatFormat(5, 2, 0x7B, 0x7F),
    DType.F8_E4M3: FloatFormat(4, 3, 0x7E, 0x7F, has_infinity=False),
}
