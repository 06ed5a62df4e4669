"""How far two runs of values are apart, in one pass and in one order."""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.arguments import TILE, Sides
from writers.kernels.lanes import (
    WIDTH,
    float_rows,
    floats,
    from_bits,
    group_sum,
    ints,
    lane,
    largest,
    load,
    maximum,
    where,
)
from writers.kernels.layers.steps import size_bits
from writers.kernels.tiles import widened


def meter(dtype: DType, weighted: bool) -> Callable[[Sides], bool]:
    def kernel(sides: Sides) -> bool:
        true_room, found_room, sums = float_rows(32), float_rows(32), sides.sums
        worst, peak = ints(0), ints(0)
        for first in range(0, sides.total, TILE):
            true, is_finite = widened(sides.true, sides.true_form, first, true_room)
            found, is_finite_too = widened(sides.found, sides.found_form, first, found_room)
            if not (is_finite and is_finite_too):
                return False
            # A tile's sums are short enough for float32.
            errors, signals, differing = floats(0.0), floats(0.0), floats(0.0)
            for at in range(0, TILE, WIDTH):
                value = load(true, at)
                miss = load(found, at) - value
                errors += miss * miss
                signals += value * value
                differing += where(size_bits(miss) > 0, floats(1.0), 0.0)
                worst, peak = maximum(worst, size_bits(miss)), maximum(peak, size_bits(value))
            sums[0] += lane(group_sum(errors, WIDTH), 0)
            sums[1] += lane(group_sum(signals, WIDTH), 0)
            sums[2] += lane(group_sum(differing, WIDTH), 0)
        sums[3], sums[4] = lane(from_bits(ints(largest(worst))), 0), lane(from_bits(ints(largest(peak))), 0)
        return True

    return kernel
