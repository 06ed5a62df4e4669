"""E4M3 codes: with one scale for the tensor, or with a power of two for each 32 values.

A float's precision does not depend on its scale, so neither has anything to search for.
"""

from readers.tensors.dtypes import DType
from writers.kernels.arguments import LARGEST_BITS, Rows
from writers.kernels.lanes import WIDTH, as_singles, floats, from_bits, ints, largest, load, maximum, store
from writers.kernels.layers.steps import LARGEST_E4M3, clamp, size_bits, to_e4m3
from writers.kernels.tiles import Kernel

ABOVE_448 = 0x1FFFFF  # added to a float's bits, carries into the exponent if its mantissa is above that of 448
EXPONENT_OF_448 = 8


def scaled(dtype: DType, weighted: bool) -> Kernel:
    def kernel(rows: Rows) -> bool:
        source = as_singles(rows.values)
        scale, peak = floats(rows.tensor_scale), ints(0)
        for at in range(0, rows.total, WIDTH):
            x = load(source, at)
            peak = maximum(peak, size_bits(x))
            store(rows.codes, at, to_e4m3(clamp(x / scale, -LARGEST_E4M3, LARGEST_E4M3)))
        return largest(peak) <= LARGEST_BITS  # type: ignore[no-any-return]

    return kernel


def microscaled(dtype: DType, weighted: bool) -> Kernel:
    def kernel(rows: Rows) -> bool:
        source = as_singles(rows.values)
        for block in range(rows.total // 32):
            at = 32 * block
            first, second = load(source, at), load(source, at + WIDTH)
            peak = largest(maximum(size_bits(first), size_bits(second)))
            if peak > LARGEST_BITS:
                return False
            # Never 0, which comfy-kitchen alone reads as a scale of zero.
            exponent = ((peak + ABOVE_448) >> 23) - EXPONENT_OF_448
            exponent = exponent if exponent > 1 else 1
            inverse = from_bits(ints((254 - exponent) << 23))
            rows.block_scales[block] = exponent
            store(rows.codes, at, to_e4m3(first * inverse))
            store(rows.codes, at + WIDTH, to_e4m3(second * inverse))
        return True

    return kernel
