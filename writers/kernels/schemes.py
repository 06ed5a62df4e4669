"""The steps of `readers/tensors/steps.py`, with numpy's very bits."""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.arguments import Expansion, Rows
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Pointer,
    advance,
    as_singles,
    float_rows,
    floats,
    inline,
    ints,
    largest,
    load,
    maximum,
    store,
)
from writers.kernels.layers.steps import rotate, size_bits
from writers.kernels.tiles import INFINITY, Kernel


@inline
def _gathered(table: Pointer, places: Pointer) -> Floats:
    found = float_rows(1)
    for at in range(WIDTH):
        found[at] = table[places[at]]
    return load(found, 0)


def expander(dtype: DType, weighted: bool) -> Callable[[Expansion], bool]:
    def kernel(given: Expansion) -> bool:
        if given.run == 0:
            for at in range(given.total // 2):
                given.pairs[at] = given.table[given.codes[at]]
            return True
        peak, place, scales, zeros = ints(0), given.skipped, given.scales, given.zeros
        for at in range(0, given.total, WIDTH):
            if given.per_run == 1:
                scale, zero = floats(scales[0]), floats(zeros[0] if given.has_zeros else 0.0)
            else:
                groups = advance(given.groups, place)
                scale, zero = _gathered(scales, groups), _gathered(zeros, groups) if given.has_zeros else floats(0.0)
            value = (load(given.values, at) - zero) * scale
            peak = maximum(peak, size_bits(value))
            store(given.values, at, value)
            place += WIDTH
            if place == given.run:
                place, scales, zeros = 0, advance(scales, given.per_run), advance(zeros, given.per_run)
        return largest(peak) < INFINITY  # type: ignore[no-any-return]

    return kernel


def rotator(dtype: DType, weighted: bool) -> Kernel:
    def kernel(rows: Rows) -> bool:
        rotate(as_singles(rows.values), rows.total)
        return True

    return kernel
