"""From a kernel's description to LLVM IR."""

import importlib
from typing import Any, NamedTuple

import numba
from numba import types

from readers.tensors.dtypes import DType
from writers.kernels.lanes import Pointer, inline


class Built(NamedTuple):
    """A function in numba's own convention: `status = name(&result, &exception, arguments...)`.

    A `cfunc` would wrap it in code that reports an exception through numba's runtime, and so tie it to numba.
    That code is dead, but before numba 0.66 LLVM does not always see so.
    """

    name: str
    library: Any


def require_compiler() -> None:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set")


def _pointer(dtype: DType) -> Any:
    if dtype is DType.F32:
        return types.CPointer(types.float32)
    return types.CPointer(types.uint16 if dtype.block_nbytes == 2 else types.uint8)


def build(maker: str, source: DType, target: DType, weighted: bool) -> Built:
    """One of the two types is F32, and the function that `maker` names is given the other."""
    module, function = maker.rsplit(".", 1)
    make = getattr(importlib.import_module(f"writers.kernels.{module}"), function)
    kernel = inline(make(source if target is DType.F32 else target, weighted))

    def entry(values: Pointer, out: Pointer, importance: Pointer, count: int) -> int:
        return 1 if kernel(values, out, importance, count) else 0

    signature = types.int32(_pointer(source), _pointer(target), _pointer(DType.F32), types.int64)
    dispatcher: Any = inline(entry)
    dispatcher.compile(signature)
    (compiled,) = dispatcher.overloads.values()
    return Built(compiled.fndesc.mangled_name, compiled.library)
