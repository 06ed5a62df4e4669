"""The second search of Q3_K and Q6_K."""

from readers.tensors.dtypes import DType
from writers.kernels import scaled_blocks
from writers.kernels.grids.detect import block_error, group_weights, refitted_unit
from writers.kernels.lanes import (
    Floats,
    Pointer,
    floats,
    group_maximum,
    inline,
    maximum,
    minimum,
    where,
)
from writers.kernels.scaled_blocks import FORMATS, Parameters
from writers.kernels.search import (
    HALF_LIMIT,
    Tile,
    as_half,
    error_of,
    fit_multiple,
    fit_scale,
    range_of,
    signed_peak,
    uniform,
)
from writers.kernels.tiles import Kernel
from writers.kernels.tuning import EDGE, LARGEST_MULTIPLES, STEPS, grid_reaches


def encoder(dtype: DType, weighted: bool) -> Kernel:
    length, middle, lowest, _ = FORMATS[dtype]
    groups, nearest = 256 // length, uniform(-middle, middle - 1)
    steps = STEPS[dtype, True]  # the wider choice
    orders, largest_multiples = grid_reaches(dtype, weighted, middle), LARGEST_MULTIPLES[dtype]

    @inline
    def search_again(tile: Tile, importance: Pointer, gridded: Floats, found: Parameters) -> Parameters:
        d, multiple = found
        weights, extent = group_weights(tile, importance, groups), range_of(tile.x, length)
        least = block_error(error_of(tile, nearest, multiple * d, floats(0.0)), weights, groups) * gridded
        for order in orders:
            scale = fit_scale(tile, nearest, extent, order, EDGE)
            scale = minimum(maximum(scale, -HALF_LIMIT), HALF_LIMIT)
            peak = signed_peak(-group_maximum(-scale, groups), group_maximum(scale, groups))
            for largest_multiple in largest_multiples:
                new_d = as_half(peak / largest_multiple)[0]  # not `as_unit`, which moves a tiny one off the grid
                new_multiple = fit_multiple(tile, nearest, scale, new_d, lowest, steps)
                error = block_error(error_of(tile, nearest, new_multiple * new_d, floats(0.0)), weights, groups)
                better = error < least
                d, multiple = where(better, new_d, d), where(better, new_multiple, multiple)
                least = minimum(error, least)
            new_d = refitted_unit(multiple, scale, weights, groups)
            error = block_error(error_of(tile, nearest, multiple * new_d, floats(0.0)), weights, groups)
            d, least = where(error < least, new_d, d), minimum(error, least)
        return d, multiple

    return scaled_blocks.encoder(dtype, weighted, search_again)
