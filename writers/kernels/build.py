"""From a kernel's description to LLVM IR."""

from typing import Any

import numba
from numba import types

from readers.tensors.dtypes import DType
from writers.kernels import casts, q8_0, scaled_blocks, shifted_blocks, small_blocks
from writers.kernels.lanes import Pointer, inline

_SEARCHING = {
    DType.Q4_0: small_blocks.scaled,
    DType.Q5_0: small_blocks.scaled,
    DType.IQ4_NL: small_blocks.scaled,
    DType.Q4_1: small_blocks.shifted,
    DType.Q5_1: small_blocks.shifted,
    DType.Q3_K: scaled_blocks.encoder,
    DType.Q6_K: scaled_blocks.encoder,
    DType.IQ4_XS: scaled_blocks.encoder,
    DType.Q2_K: shifted_blocks.encoder,
    DType.Q4_K: shifted_blocks.encoder,
    DType.Q5_K: shifted_blocks.encoder,
}


def _pointer(dtype: DType) -> Any:
    return types.CPointer(
        types.float32 if dtype is DType.F32 else types.uint16 if dtype.block_nbytes == 2 else types.uint8
    )


def build(source: DType, target: DType, weighted: bool) -> Any:
    """A numba `cfunc`. One of the two types is F32."""
    if target in _SEARCHING:
        kernel = inline(_SEARCHING[target](target, weighted))
    elif target is DType.Q8_0:
        kernel = inline(q8_0.encoder())
    else:
        kernel = inline(casts.decoder(source) if target is DType.F32 else casts.encoder(target))

    def entry(values: Pointer, out: Pointer, importance: Pointer, count: int) -> int:
        return 1 if kernel(values, out, importance, count) else 0

    signature = types.int32(_pointer(source), _pointer(target), _pointer(DType.F32), types.int64)
    return numba.cfunc(signature, error_model="numpy")(entry)
