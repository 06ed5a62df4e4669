"""Sixteen values side by side, as one numba type, and the few operations that the kernels need.

LLVM maps each onto the vector instructions that the CPU has. Every one is exact IEEE arithmetic,
with no fast-math, so a result is the same on every CPU. A scalar beside lanes stands for sixteen copies.
"""

import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from writers.kernels.compiler.instructions import call_intrinsic, multiply_add, pick
from writers.kernels.compiler.lowering import inline as inline

WIDTH = 16

# These exist only while numba compiles, so the names are for readers.
Floats: TypeAlias = Any
Ints: TypeAlias = Any
Pointer: TypeAlias = Any


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, scalar: Any, element: Any) -> None:
        self.scalar = scalar
        self.vector = ir.VectorType(element, WIDTH)
        super().__init__(f"lanes({scalar})")

    @property
    def key(self) -> Any:
        return self.scalar


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))

_INT = ir.IntType(32)
_FLOATS = _Lanes(types.float32, ir.FloatType())
_INTS = _Lanes(types.int32, _INT)
_MASK = _Lanes(types.boolean, ir.IntType(1))


def _indices(numbers: Any) -> Any:
    return ir.Constant(_INTS.vector, list(numbers))


def _common(*kinds: Any) -> Any:
    found = [kind for kind in kinds if isinstance(kind, _Lanes)]
    return found[0] if len(set(found)) == 1 else None


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Any) -> Any:
    if kind == lanes:
        return value
    one = builder.insert_element(lanes.vector(None), context.cast(builder, value, kind, lanes.scalar), _INT(0))
    return builder.shuffle_vector(one, one, _indices([0] * WIDTH))


def _define(result: Callable[..., Any], emit: Callable[..., Any], count: int, key: Any = None) -> Any:
    """An operation: `result` maps argument types to its type, `emit(context, builder, types, *values)` to code."""
    typers = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 3: lambda a, b, c: result(a, b, c)}

    def name(*args: Any) -> None:
        raise TypeError("only for compiled code")

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(context, builder, signature.args, *args)

    type_callable(key or name)(lambda _: typers[count])
    shapes = [[types.Any] * count]
    if key:
        shapes = [[_Lanes, _Lanes], [_Lanes, types.Number], [types.Number, _Lanes]] if count == 2 else [[_Lanes]]
    for shape in shapes:
        lower_builtin(key or name, *shape)(lower)
    return name


def _lanewise(count: int, on_floats: Any, on_ints: Any = None, gives: Any = None, key: Any = None) -> Any:
    def emit(context: Any, builder: Any, kinds: Any, *values: Any) -> Any:
        lanes = _common(*kinds)
        spread = (_spread(context, builder, *pair, lanes) for pair in zip(values, kinds, strict=True))
        return (on_floats if lanes == _FLOATS else on_ints)(builder, *spread)

    return _define(lambda *kinds: _common(*kinds) and (gives or _common(*kinds)), emit, count, key)


_B = ir.IRBuilder
for _name, _float, _int in [
    ("add", _B.fadd, _B.add),
    ("sub", _B.fsub, _B.sub),
    ("mul", _B.fmul, _B.mul),
    ("truediv", _B.fdiv, None),
    ("and", None, _B.and_),
    ("or", None, _B.or_),
    ("xor", None, _B.xor),
    ("lshift", None, _B.shl),
    ("rshift", None, _B.ashr),
]:
    for _key in (f"__{_name}__", f"__i{_name}__"):
        _lanewise(2, _float, _int, key=getattr(operator, _key))
for _key, _sign in (("lt", "<"), ("gt", ">")):
    _lanewise(
        2,
        lambda b, x, y, sign=_sign: b.fcmp_ordered(sign, x, y),
        lambda b, x, y, sign=_sign: b.icmp_signed(sign, x, y),
        _MASK,
        getattr(operator, _key),
    )
_lanewise(1, _B.fneg, _B.neg, key=operator.neg)
_lanewise(1, lambda b, x: call_intrinsic(b, "fabs.v16f32", x.type, x), key=abs)


def _extreme(sign: str) -> Any:
    """Compare and select, which is what the hardware does: given NaN, the result is the second value."""
    return _lanewise(
        2,
        lambda b, x, y: b.select(b.fcmp_ordered(sign, x, y), x, y),
        lambda b, x, y: b.select(b.icmp_signed(sign, x, y), x, y),
    )


minimum, maximum = _extreme("<"), _extreme(">")
fma = _lanewise(3, multiply_add)  # x * y + z, rounded once
rint = _lanewise(1, lambda b, x: call_intrinsic(b, "rint.v16f32", x.type, x))
truncate = _lanewise(1, lambda b, x: b.fptosi(x, _INTS.vector), gives=_INTS)
to_floats = _lanewise(1, None, lambda b, x: b.sitofp(x, _FLOATS.vector), gives=_FLOATS)
bits_of = _lanewise(1, lambda b, x: b.bitcast(x, _INTS.vector), gives=_INTS)
from_bits = _lanewise(1, None, lambda b, x: b.bitcast(x, _FLOATS.vector), gives=_FLOATS)
largest = _lanewise(1, None, lambda b, x: call_intrinsic(b, "vector.reduce.smax.v16i32", _INT, x), types.int32)
# One bit for each lane of a comparison, the first lane lowest.
mask_bits = _lanewise(1, None, lambda b, x: b.bitcast(x, ir.IntType(WIDTH)), types.uint16)

floats = _define(lambda _: _FLOATS, lambda c, b, kinds, x: _spread(c, b, x, kinds[0], _FLOATS), 1)
ints = _define(lambda _: _INTS, lambda c, b, kinds, x: _spread(c, b, x, kinds[0], _INTS), 1)
# The numbers from this one on.
lane_numbers = _define(
    lambda _: _INTS, lambda c, b, kinds, x: b.add(_spread(c, b, x, kinds[0], _INTS), _indices(range(WIDTH))), 1
)
lane = _define(lambda x, _: x.scalar, lambda c, b, kinds, x, index: b.extract_element(x, index), 2)


def _where(context: Any, builder: Any, kinds: Any, mask: Any, *choices: Any) -> Any:
    lanes = _common(*kinds[1:])
    return builder.select(mask, *(_spread(context, builder, *p, lanes) for p in zip(choices, kinds[1:], strict=True)))


where = _define(lambda _, yes, no: _common(yes, no), _where, 3)


def look_up(table: Sequence[float]) -> Any:
    """From places in a table of sixteen to its values. This is quick only if `instructions.permute_width()`."""
    return _lanewise(1, None, lambda b, places: pick(b, table, places), gives=_FLOATS)


def unrolled(step: Callable[..., None], places: Sequence[int]) -> Callable[[Any, Any, Any, Any], None]:
    """Calls `step(place, a, b, c, d)` for each place, with no loop, so that all that follows from one is a constant."""
    if len(places) == 1:
        (place,) = places
        return inline(lambda a, b, c, d: step(place, a, b, c, d))
    first, second = unrolled(step, places[: len(places) // 2]), unrolled(step, places[len(places) // 2 :])

    def both(a: Any, b: Any, c: Any, d: Any) -> None:
        first(a, b, c, d)
        second(a, b, c, d)

    return inline(both)


def _exchange(distance: int) -> Any:
    """Gives each lane the value of the one whose number differs from its own in these bits."""
    return _lanewise(1, lambda b, x: b.shuffle_vector(x, x, _indices(i ^ distance for i in range(WIDTH))))


swap_1, swap_2, swap_3, swap_4, swap_8, swap_12 = map(_exchange, (1, 2, 3, 4, 8, 12))


@inline
def group_maximum(x: Floats, lanes: int) -> Floats:
    """In each lane, the largest of its group of 8 or 16."""
    x = maximum(x, swap_1(x))
    x = maximum(x, swap_2(x))
    x = maximum(x, swap_4(x))
    return maximum(x, swap_8(x)) if lanes == WIDTH else x


@inline
def group_sum(x: Floats, lanes: int) -> Floats:
    """In each lane, the sum of its group of 8 or 16."""
    x += swap_1(x)
    x += swap_2(x)
    x += swap_4(x)
    return x + swap_8(x) if lanes == WIDTH else x


def _address(builder: Any, pointer: Any, index: Any, kind: Any) -> tuple[Any, Any]:
    element = ir.FloatType() if kind.dtype == types.float32 else ir.IntType(kind.dtype.bitwidth)
    vector = ir.VectorType(element, WIDTH)
    return builder.bitcast(builder.gep(pointer, [index]), vector.as_pointer()), vector


def _load(context: Any, builder: Any, kinds: Any, pointer: Any, index: Any) -> Any:
    address, _ = _address(builder, pointer, index, kinds[0])
    value = builder.load(address, align=1)
    return builder.zext(value, _INTS.vector) if kinds[0].dtype.bitwidth < 32 else value


def _store(context: Any, builder: Any, kinds: Any, pointer: Any, index: Any, value: Any) -> Any:
    address, vector = _address(builder, pointer, index, kinds[0])
    builder.store(builder.trunc(value, vector) if kinds[0].dtype.bitwidth < 32 else value, address, align=1)
    return context.get_dummy_value()


# load(pointer, index) and store(pointer, index, lanes). Narrow integers widen with zeros, and are cut.
load = _define(lambda pointer, _: _FLOATS if pointer.dtype == types.float32 else _INTS, _load, 2)
store = _define(lambda *_: types.none, _store, 3)
advance = _define(lambda pointer, _: pointer, lambda c, b, kinds, pointer, count: b.gep(pointer, [count]), 2)


def _pointer_to(element: Any) -> Any:
    kind = types.CPointer(element)
    return _define(lambda _: kind, lambda c, b, _, pointer: b.bitcast(pointer, c.get_value_type(kind)), 1)


as_bytes, as_shorts, as_singles = map(_pointer_to, (types.uint8, types.uint16, types.float32))


def _tile(lanes: Any, most_rows: int = 32) -> Any:
    def emit(context: Any, builder: Any, kinds: Any, rows: Any) -> Any:
        with builder.goto_entry_block():  # not numba's `alloca_once`, which would clear it again for every tile
            room = builder.alloca(ir.ArrayType(lanes.vector, most_rows))
        room.align = 64
        return builder.bitcast(room, lanes.vector.element.as_pointer())

    return _define(lambda _: types.CPointer(lanes.scalar), emit, 1)


# Room on the stack for up to 32 rows of lanes, until the calling function returns. Write before you read.
float_rows, int_rows = _tile(_FLOATS), _tile(_INTS)
MANY_ROWS = 208
many_float_rows = _tile(_FLOATS, MANY_ROWS)


def constant_rows(values: Sequence[float]) -> Any:
    """From a place among these floats, which become part of the kernel, to the sixteen that start there."""
    data = struct.pack(f"{len(values)}f", *values)

    def emit(context: Any, builder: Any, kinds: Any, place: Any) -> Any:
        constant = cgutils.make_bytearray(data)
        table = cgutils.global_constant(builder, builder.module.get_unique_name("rows"), constant)
        table.align = 64
        row = builder.gep(builder.bitcast(table, ir.FloatType().as_pointer()), [place])
        return builder.load(builder.bitcast(row, _FLOATS.vector.as_pointer()), align=64)

    return _define(lambda _: _FLOATS, emit, 1)


def _transpose(context: Any, builder: Any, kinds: Any, source: Any, pitch: Any, out: Any) -> Any:
    rows = [_load(context, builder, kinds, source, builder.mul(pitch, pitch.type(i))) for i in range(WIDTH)]
    for bit in (8, 4, 2, 1):  # trade this bit of the row number with the same bit of the lane number
        for top in (row for row in range(WIDTH) if not row & bit):
            pair = rows[top], rows[top | bit]
            picks = [i - bit + WIDTH if i & bit else i for i in range(WIDTH)]
            rows[top] = builder.shuffle_vector(*pair, _indices(picks))
            rows[top | bit] = builder.shuffle_vector(*pair, _indices(pick + bit for pick in picks))
    for i, row in enumerate(rows):
        _store(context, builder, kinds, out, pitch.type(i * WIDTH), row)
    return context.get_dummy_value()


# transpose(source, pitch, out): 16 runs of 16 floats, `pitch` apart, become 16 rows with one run in each lane.
transpose = _define(lambda *_: types.none, _transpose, 3)
