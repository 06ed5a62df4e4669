"""Guided rounding: choosing a row's levels one by one, each making up for the errors before it.

`z` holds the row's errors so far along a few directions of the input. A value is rounded after `gains . z` has been
taken from it, and its own error then enters `z`. Sixteen rows go side by side, one in each lane.
"""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.arguments import Gains, Sweep
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Ints,
    Pointer,
    advance,
    bits_of,
    float_rows,
    floats,
    fma,
    from_bits,
    inline,
    ints,
    lane_numbers,
    load,
    look_up,
    maximum,
    minimum,
    rint,
    store,
    to_floats,
    transpose,
    truncate,
    where,
)
from writers.kernels.layouts import IQ4, W4A8
from writers.kernels.search import reciprocal

# From a value in units of its scale, and a push of less than half a step either way, to a level and its code.
Rounding = Callable[[Sweep, Floats, Floats], tuple[Floats, Ints]]

EXPONENT, ONE = 0x7F800000, 0x3F800000


@inline
def _regular(sweep: Sweep, t: Floats, push: Floats) -> tuple[Floats, Ints]:
    t = minimum(maximum(t, sweep.lowest), sweep.highest)
    if not sweep.mantissa_bits:
        level = rint(t + push)
        return level, truncate(level) + sweep.zero_code
    finest = bits_of(floats(sweep.smallest_step))
    step = maximum((bits_of(t) & EXPONENT) - (sweep.mantissa_bits << 23), finest)
    steps = rint(fma(t, from_bits(2 * ONE - step), push))
    size = truncate(abs(steps)) + ((step - finest) >> (23 - sweep.mantissa_bits))
    return steps * from_bits(step), size | (((bits_of(t) >> 31) & 1) << sweep.sign_bit)


def _tabled(table: tuple[float, ...]) -> Rounding:
    inner, level_of = tuple(map(float, table[1:-1])), look_up(table)

    def rounding(sweep: Sweep, t: Floats, push: Floats) -> tuple[Floats, Ints]:
        code = ints(0)
        for level in inner:
            code += where(t > level, ints(1), 0)
        below, above = level_of(code), level_of(code + 1)
        is_nearer_above = t - below > (0.5 - push) * (above - below)
        return where(is_nearer_above, above, below), where(is_nearer_above, code + 1, code)

    return inline(rounding)


@inline
def _random_push(seed: int, rows: Ints, column: int) -> Floats:
    """Even between -0.5 and 0.5, from a hash of the value's place."""
    x = rows * 0x2545F491 + ((column * 0x61C88647 + seed) & 0x7FFFFFFF)
    for factor in (0x7FEB352D, 0x046CA68B, 0x31848BAB):
        x = (x ^ ((x >> 15) & 0x1FFFF)) * factor
    return (to_floats((x >> 20) & 0xFFF) - 2047.5) * (1 / 4096)


@inline
def _step(z: Pointer, k: int, error: Floats, along: Pointer, gains: Pointer, total: Floats) -> Floats:
    moved = fma(error, along[k], load(z, k * WIDTH))
    store(z, k * WIDTH, moved)
    return fma(moved, gains[k], total)


def _sweeper(rounding: Rounding) -> Callable[[Sweep], bool]:
    @inline
    def sweep_sixteen(sweep: Sweep, grid: Pointer, rows: Ints) -> None:
        columns, z, rank = sweep.room, advance(sweep.room, sweep.length * WIDTH), sweep.rank
        for k in range(rank):
            store(z, k * WIDTH, floats(0.0))
        last = before_last = floats(0.0)
        for turn in range(sweep.length):
            # `z` lags a column behind, so that this sum need not wait for the last rounding.
            along = advance(sweep.steps, turn * (2 * rank + 1))
            gains = advance(along, rank)
            a = b = c = d = floats(0.0)
            for k in range(0, rank, 4):
                a, b = _step(z, k, before_last, along, gains, a), _step(z, k + 1, before_last, along, gains, b)
                c, d = _step(z, k + 2, before_last, along, gains, c), _step(z, k + 3, before_last, along, gains, d)
            column = sweep.order[turn]
            group = advance(grid, column // WIDTH * 2 * WIDTH)
            scale, x = load(group, 0), load(columns, column * WIDTH) - load(group, WIDTH)
            wanted = fma(last, -gains[rank], x - ((a + b) + (c + d)))
            push = _random_push(sweep.seed, rows, column) if sweep.seed else floats(0.0)
            level, code = rounding(sweep, wanted * reciprocal(scale), push)
            last, before_last = fma(level, scale, -x), last
            store(columns, column * WIDTH, from_bits(code))  # only floats can be transposed

    def kernel(sweep: Sweep) -> bool:
        length, turned = sweep.length, float_rows(WIDTH)
        for top in range(0, sweep.height, WIDTH):
            for at in range(0, length, WIDTH):
                transpose(advance(sweep.values, top * length + at), length, advance(sweep.room, at * WIDTH))
            grid = advance(sweep.grid, 2 * top * length // WIDTH)
            sweep_sixteen(sweep, grid, lane_numbers(sweep.first_row + top))
            for at in range(0, length, WIDTH):
                transpose(advance(sweep.room, at * WIDTH), WIDTH, turned)
                for row in range(WIDTH):
                    store(sweep.codes, (top + row) * length + at, bits_of(load(turned, row * WIDTH)))
        return True

    return kernel


def regular(dtype: DType, weighted: bool) -> Callable[[Sweep], bool]:
    return _sweeper(_regular)


def tabled(dtype: DType, weighted: bool) -> Callable[[Sweep], bool]:
    return _sweeper(_tabled((IQ4 if dtype.is_quantized else W4A8).table))


def gains(dtype: DType, weighted: bool) -> Callable[[Gains], bool]:
    """From the last column to the first: how much of `z` each can undo, given that those after it will do the rest."""

    def kernel(given: Gains) -> bool:
        rank, left, moved = given.rank, given.left, advance(given.left, given.rank * given.rank)
        for turn in range(given.length - 1, -1, -1):
            along, out = advance(given.directions, turn * rank), advance(given.gains, turn * (rank + 1))
            for k in range(rank):
                moved[k] = 0.0
            for i in range(rank):
                for k in range(rank):
                    moved[k] += left[i * rank + k] * along[i]
            cost = given.rest[turn]
            for k in range(rank):
                cost += moved[k] * along[k]
            on_last = 0.0
            for i in range(rank):
                out[i] = gain = moved[i] / cost
                on_last += gain * along[i - rank] if turn else 0.0
                for k in range(rank):
                    left[i * rank + k] -= gain * moved[k]
            out[rank] = on_last
        return True

    return kernel
