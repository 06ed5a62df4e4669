"""The floats smaller than float32 that we write, in terms of float32's bits."""

from dataclasses import dataclass

from readers.tensors.dtypes import DType


@dataclass(frozen=True)
class FloatFormat:
    exponent_bits: int
    mantissa_bits: int
    largest_code: int
    nan_code: int
    has_infinity: bool = True

    @property
    def constants(self) -> tuple[int, int, int, int, int]:
        """Width; mantissa bits dropped; and as float32 bits: the change of bias, the smallest normal
        value, and the power of two whose last place is one subnormal step."""
        shift = 23 - self.mantissa_bits
        rebias = 128 - (1 << self.exponent_bits - 1) << 23
        width = 1 + self.exponent_bits + self.mantissa_bits
        return width, shift, rebias, rebias + (1 << 23), rebias + (1 + shift << 23)

    @property
    def overflow_bits(self) -> int:
        """The smallest float32 that rounds past the largest finite value. A tie goes to the even code."""
        _, shift, rebias, _, _ = self.constants
        return (self.largest_code << shift) + rebias + (1 << shift - 1) + (self.largest_code % 2 == 0)


FORMATS = {
    DType.F16: FloatFormat(5, 10, 0x7BFF, 0x7E00),
    DType.BF16: FloatFormat(8, 7, 0x7F7F, 0x7FC0),
    DType.F8_E5M2: FloatFormat(5, 2, 0x7B, 0x7F),
    DType.F8_E4M3: FloatFormat(4, 3, 0x7E, 0x7F, has_infinity=False),
}
