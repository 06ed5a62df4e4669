"""From a kernel's description to machine code."""

import importlib
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import types

from readers.tensors.dtypes import DType
from writers.kernels.casts import Kernel, from_bf16s, from_f16s
from writers.kernels.compiler.cpu import ENTRY, machine
from writers.kernels.compiler.lowering import inline, whole_module
from writers.kernels.lanes import Pointer, advance, as_float_pointer, float_rows
from writers.kernels.tiles import SOURCES, TILE


def require_compiler() -> None:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set")


def _element(dtype: DType) -> Any:
    return types.float32 if dtype is DType.F32 else types.uint16 if dtype.block_nbytes == 2 else types.uint8


def _plain(kernel: Kernel) -> Any:
    def entry(values: Pointer, out: Pointer, importance: Pointer, count: int, form: int) -> Any:
        return types.int32(kernel(values, out, importance, count))

    return entry


def _widening(kernel: Kernel, target: DType) -> Any:
    """Reads any of `SOURCES`. A tile is widened on the stack, so its floats never leave the nearest cache."""
    bf16, f16 = SOURCES.index(DType.BF16), SOURCES.index(DType.F16)
    out_step = target.nbytes(TILE) * 8 // _element(target).bitwidth

    def entry(halves: Pointer, out: Pointer, importance: Pointer, count: int, form: int) -> Any:
        widened = float_rows(32)
        for first in range(0, count, TILE):
            tile, finite = widened, True
            if form == bf16:
                from_bf16s(advance(halves, first), tile, TILE)
            elif form == f16:
                finite = from_f16s(advance(halves, first), tile, tile, TILE)
            else:
                tile = advance(as_float_pointer(halves), first)
            if not (finite and kernel(tile, advance(out, first // TILE * out_step), advance(importance, first), TILE)):
                return types.int32(0)
        return types.int32(1)

    return entry


def build(maker: str, source: DType, target: DType, weighted: bool, widens: bool) -> bytes:
    """An object file. Its function has numba's convention: `status = kernel(&result, &exception, arguments...)`.

    The function that `maker` names is given the type that is not F32, or else the target.
    """
    module, function = maker.rsplit(".", 1)
    make = getattr(importlib.import_module(f"writers.kernels.{module}"), function)
    kernel = inline(make(source if target is DType.F32 else target, weighted))
    entry = _widening(kernel, target) if widens else _plain(kernel)
    pointers = (types.CPointer(_element(dtype)) for dtype in (DType.F16 if widens else source, target, DType.F32))
    code = whole_module(entry, (*pointers, types.int64, types.int64), ENTRY)
    cpu = machine()
    passes = llvm.create_pass_builder(cpu, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(code, passes)
    return bytes(cpu.emit_object(code))
