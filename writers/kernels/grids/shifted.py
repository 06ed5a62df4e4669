"""The second search of Q2_K, Q4_K and Q5_K."""

from readers.tensors.dtypes import DType
from writers.kernels import shifted_blocks
from writers.kernels.grids.detect import block_error, group_weights, refitted_unit
from writers.kernels.lanes import (
    Floats,
    Pointer,
    group_maximum,
    inline,
    minimum,
    rint,
    where,
)
from writers.kernels.search import (
    HALF_LIMIT,
    Tile,
    as_unit,
    error_of,
    fit_line,
    range_of,
    reciprocal,
    uniform,
)
from writers.kernels.shifted_blocks import FORMATS, Parameters, fit_pair
from writers.kernels.tiles import Kernel
from writers.kernels.tuning import EDGE, GRID_PAIR_STEPS, LARGEST_MULTIPLES, grid_margins


def encoder(dtype: DType, weighted: bool) -> Kernel:
    length, top, most, _ = FORMATS[dtype]
    groups, nearest = 256 // length, uniform(0.0, top)
    orders, largest_multiples = grid_margins(dtype, weighted, top), LARGEST_MULTIPLES[dtype]

    @inline
    def search_again(tile: Tile, importance: Pointer, gridded: Floats, found: Parameters) -> Parameters:
        d, m, a, b = found
        low, high = range_of(tile.x, length)
        weights = group_weights(tile, importance, groups)
        least = block_error(error_of(tile, nearest, a * d, -(b * m)), weights, groups) * gridded
        for order in orders:
            line = fit_line(tile, nearest, (minimum(low, 0.0), high), top, order, True, EDGE)
            scale, drop = group_maximum(line[0], groups), group_maximum(-line[1], groups)
            # A grid that holds zero has every base at a whole number of steps, which such an m reaches exactly.
            parts = rint(most * scale * reciprocal(drop) - 0.49)
            for largest_multiple in largest_multiples:
                new_d = as_unit(minimum(scale / largest_multiple, HALF_LIMIT))[0]
                for unit in (drop / largest_multiple, scale * reciprocal(parts)):
                    new_m = as_unit(minimum(unit, HALF_LIMIT))[0]
                    new_a, new_b = fit_pair(tile, nearest, line, new_d, new_m, most, GRID_PAIR_STEPS)
                    error = block_error(error_of(tile, nearest, new_a * new_d, -(new_b * new_m)), weights, groups)
                    better = error < least
                    d, m = where(better, new_d, d), where(better, new_m, m)
                    a, b = where(better, new_a, a), where(better, new_b, b)
                    least = minimum(error, least)
            new_d, new_m = refitted_unit(a, line[0], weights, groups), refitted_unit(b, -line[1], weights, groups)
            error = block_error(error_of(tile, nearest, a * new_d, -(b * new_m)), weights, groups)
            d, m, least = where(error < least, new_d, d), where(error < least, new_m, m), minimum(error, least)
        return d, m, a, b

    return shifted_blocks.encoder(dtype, weighted, search_again)
