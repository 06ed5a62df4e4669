"""What a layer's kernel and its caller agree on. This module does not load numba.

`out` is bytes, in three parts of `padded(count)` each: the codes, the scales of blocks, and room to work in.
`side` is floats: the header below, then from `REST` on either the scales of rows, which the kernel
writes, or one importance for each value.
"""

TILE = 256
ROW_LENGTH, TENSOR_SCALE, REST = 0, 1, 16

LARGEST_BITS = (127 + 100) << 23
LARGEST = 2.0**100  # leaves room for the sums of a rotation, and for rounding up
SMALLEST_SCALE = 1e-30

# w4a8's positive levels, which the negative ones mirror: near the best for normal values in groups of sixteen.
W4A8_LEVELS = (0.0516, 0.1561, 0.2642, 0.3784, 0.5018, 0.6386, 0.7947, 0.9806)


def padded(count: int) -> int:
    return (count + TILE - 1) // TILE * TILE
