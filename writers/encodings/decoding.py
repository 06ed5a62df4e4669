"""A tensor's values as float32, by a kernel where there is one."""

import contextlib

import numpy as np

from readers.blobs.scratch import Scratch
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values
from writers.encodings import portable
from writers.kernels import cache
from writers.kernels.arguments import DECODE, TILE, Blocks, Rows
from writers.kernels.float_formats import FORMATS
from writers.kernels.layouts import BLOCKS


def run_on_blocks(dtype: DType, blocks: Blocks) -> bool:
    return cache.run(cache.Recipe("blocks.reader", f"{dtype} decoding", dtype), blocks)


def _by_kernel(tensor: TensorStorage, start: int, out: memoryview) -> bool:
    dtype, count = tensor.dtype, DType.F32.count(len(out))
    if not (dtype in FORMATS or dtype in BLOCKS) or count % TILE or start % dtype.block:
        return False
    with Scratch(dtype.nbytes(count)) as codes, contextlib.suppress(cache.NoKernelError):
        tensor.source.read_into(start, codes)
        if dtype in BLOCKS:
            return run_on_blocks(dtype, Blocks(DECODE, codes, count, out))
        return cache.run(cache.Recipe("casts.decoder", f"{dtype} decoding", dtype), Rows(out, 0, count, count, codes))
    return False


def read_floats(tensor: TensorStorage, start: int, out: memoryview, compiled: bool, target: DType) -> memoryview:
    """Gives the values before any rounding: `out`, but for F64. `target` is the type that an error names."""
    if tensor.dtype is DType.F32:
        tensor.source.read_into(start, out)
    elif not (compiled and _by_kernel(tensor, start, out)):
        floats = np.frombuffer(out, np.float32)
        true_values = values(tensor, start, len(floats))
        portable.to_float32(true_values, floats, target)
        if tensor.dtype is DType.F64:
            return true_values.view(np.uint8).data
    return out
