"""The two operations that CPUs differ in. Each is made of what this one has, and gives the same bits on all."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import cgutils

from writers.kernels.compiler.cpu import machine

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_NEON_REGISTER = ir.VectorType(ir.IntType(8), 16)


def call_intrinsic(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), args)


def _assembly(emit: Callable[..., Any], *arguments: Any) -> str:
    """What LLVM makes of an operation on floats. A CPU's name alone does not tell us its instructions."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VectorType(_FLOAT, arguments[0].count), arguments), "probe")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit(builder, *function.args))
    return str(machine().emit_assembly(llvm.parse_assembly(str(module))))


def _fused(builder: Any, x: Any, y: Any, z: Any) -> Any:
    return call_intrinsic(builder, f"fma.v{x.type.count}f32", x.type, x, y, z)


def _fused_in_doubles(builder: Any, x: Any, y: Any, z: Any) -> Any:
    """The product is exact as a double. The sum is rounded to odd, after which rounding it again is harmless."""
    doubles, words = ir.VectorType(ir.DoubleType(), x.type.count), ir.VectorType(ir.IntType(64), x.type.count)
    product, addend = builder.fmul(builder.fpext(x, doubles), builder.fpext(y, doubles)), builder.fpext(z, doubles)
    total = builder.fadd(product, addend)
    from_addend = builder.fsub(total, product)  # Knuth's two-sum gives exactly what the sum lost
    from_product = builder.fsub(total, from_addend)
    lost = builder.fadd(builder.fsub(product, from_product), builder.fsub(addend, from_addend))

    zero = ir.Constant(doubles, None)
    is_inexact = builder.fcmp_ordered("!=", lost, zero)  # false for infinity and NaN
    is_too_far = builder.fcmp_ordered("<", builder.fmul(lost, total), zero)
    towards_zero = builder.sub(builder.bitcast(total, words), builder.zext(is_too_far, words))
    odd = builder.or_(towards_zero, builder.zext(is_inexact, words))
    return builder.fptrunc(builder.bitcast(odd, doubles), x.type)


@functools.cache
def has_fma() -> bool:
    """Without it LLVM calls the C library's `fmaf` for each lane, which is dozens of times slower than doubles."""
    return "fmaf" not in _assembly(_fused, *[ir.VectorType(_FLOAT, 4)] * 3)


def multiply_add(builder: Any, x: Any, y: Any, z: Any) -> Any:
    return (_fused if has_fma() else _fused_in_doubles)(builder, x, y, z)


def _numbers(numbers: Sequence[int]) -> Any:
    return ir.Constant(ir.VectorType(_INT, len(numbers)), list(numbers))


def _permuted(builder: Any, table: Sequence[float], places: Any) -> Any:
    """Lane by lane, which LLVM recognises as one instruction where there is one. The table is as long as `places`."""
    values = ir.Constant(ir.VectorType(_FLOAT, len(table)), [float(value) for value in table])
    found = ir.Constant(values.type, None)
    for number in map(_INT, range(len(table))):
        value = builder.extract_element(values, builder.extract_element(places, number))
        found = builder.insert_element(found, value, number)
    return found


def _has_neon() -> bool:
    return str(llvm.get_process_triple()).startswith(("aarch64-", "arm64-"))


def _joined(builder: Any, low: Any, high: Any) -> Any:
    return builder.shuffle_vector(low, high, _numbers(range(2 * low.type.count)))


def _picked_by_bytes(builder: Any, table: Sequence[float], places: Any) -> Any:
    """NEON's `tbl` looks bytes up in four registers, which hold sixteen floats. LLVM does not find it unasked."""
    data = struct.pack("<16f", *table)
    registers = [ir.Constant(_NEON_REGISTER, list(data[at : at + 16])) for at in range(0, len(data), 16)]
    # Place p becomes the four bytes 4p, 4p + 1, 4p + 2 and 4p + 3.
    offsets = builder.add(builder.mul(places, _numbers([0x04040404] * 16)), _numbers([0x03020100] * 16))
    quarters = []
    for first in range(0, 16, 4):
        quarter = builder.shuffle_vector(offsets, offsets, _numbers(range(first, first + 4)))
        wanted = builder.bitcast(quarter, _NEON_REGISTER)
        found = call_intrinsic(builder, "aarch64.neon.tbl4.v16i8", _NEON_REGISTER, *registers, wanted)
        quarters.append(builder.bitcast(found, ir.VectorType(_FLOAT, 4)))
    return _joined(builder, _joined(builder, *quarters[:2]), _joined(builder, *quarters[2:]))


@functools.cache
def permute_width() -> int:
    """The longest table that one instruction looks up in: 16 with AVX-512 or NEON, 8 with AVX2, or else 0."""
    if _has_neon():
        return 16

    def probe(builder: Any, places: Any) -> Any:
        return _permuted(builder, range(places.type.count), places)

    for width in (16, 8):
        if _assembly(probe, ir.VectorType(_INT, width)).count("vpermps") == 1:
            return width
    return 0


def pick(builder: Any, table: Sequence[float], places: Any) -> Any:
    """`table[places]` in each of sixteen lanes, from a table of sixteen."""
    if _has_neon():
        return _picked_by_bytes(builder, table, places)
    if permute_width() == 16:
        return _permuted(builder, table, places)
    halves = []
    for lanes in (range(8), range(8, 16)):
        half = builder.shuffle_vector(places, places, _numbers(lanes))
        within = builder.and_(half, _numbers([7] * 8))
        is_upper = builder.icmp_signed(">", half, _numbers([7] * 8))
        upper, lower = _permuted(builder, table[8:], within), _permuted(builder, table[:8], within)
        halves.append(builder.select(is_upper, upper, lower))
    return _joined(builder, *halves)
