"""From a kernel's description to machine code."""

import importlib
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import types

from readers.tensors.dtypes import DType
from writers.kernels.compiler.cpu import ENTRY, machine
from writers.kernels.compiler.lowering import inline, whole_module


def require_compiler() -> None:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set")


def _field_type(annotation: Any) -> Any:
    """Each takes eight bytes."""
    if annotation in (int, float):
        return types.int64 if annotation is int else types.float64
    return types.CPointer(getattr(types, annotation.__metadata__[0]))


def build(maker: str, dtype: DType, weighted: bool) -> bytes:
    """An object file. Its function has numba's convention: `status = kernel(&result, &exception, &arguments)`."""
    module, function = maker.rsplit(".", 1)
    kernel = inline(getattr(importlib.import_module(f"writers.kernels.{module}"), function)(dtype, weighted))

    def entry(arguments: Any) -> Any:
        return types.int32(kernel(arguments[0]))

    tuple_class, _ = kernel.__annotations__.values()
    fields = list(map(_field_type, tuple_class.__annotations__.values()))
    code = whole_module(entry, (types.CPointer(types.BaseTuple.from_types(fields, tuple_class)),), ENTRY)
    cpu = machine()
    passes = llvm.create_pass_builder(cpu, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(code, passes)
    return bytes(cpu.emit_object(code))
