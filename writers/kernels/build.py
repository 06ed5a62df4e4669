"""From a kernel's description to machine code."""

import importlib
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import types

from readers.tensors.dtypes import DType
from writers.kernels.compiler import inline, whole_module
from writers.kernels.cpu import ENTRY, machine
from writers.kernels.lanes import Pointer


def require_compiler() -> None:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set")


def _pointer(dtype: DType) -> Any:
    if dtype is DType.F32:
        return types.CPointer(types.float32)
    return types.CPointer(types.uint16 if dtype.block_nbytes == 2 else types.uint8)


def build(maker: str, source: DType, target: DType, weighted: bool) -> bytes:
    """An object file. Its function has numba's convention: `status = kernel(&result, &exception, arguments...)`.

    The function that `maker` names is given the type that is not F32, or else the target.
    """
    module, function = maker.rsplit(".", 1)
    make = getattr(importlib.import_module(f"writers.kernels.{module}"), function)
    kernel = inline(make(source if target is DType.F32 else target, weighted))

    def entry(values: Pointer, out: Pointer, importance: Pointer, count: int) -> Any:
        return types.int32(kernel(values, out, importance, count))

    code = whole_module(entry, (_pointer(source), _pointer(target), _pointer(DType.F32), types.int64), ENTRY)
    cpu = machine()
    passes = llvm.create_pass_builder(cpu, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(code, passes)
    return bytes(cpu.emit_object(code))
