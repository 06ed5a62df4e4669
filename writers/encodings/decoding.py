"""A tensor's values as float32, by a kernel where there is one."""

import contextlib

import numpy as np

from readers.blobs.scratch import Scratch
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values
from writers.encodings import portable
from writers.kernels import cache
from writers.kernels.arguments import Rows, padded
from writers.kernels.float_formats import FORMATS


def _by_kernel(tensor: TensorStorage, start: int, out: memoryview) -> bool:
    dtype, count = tensor.dtype, DType.F32.count(len(out))
    if dtype not in FORMATS or count != padded(count):
        return False
    with Scratch(dtype.nbytes(count)) as codes, contextlib.suppress(cache.NoKernelError):
        tensor.source.read_into(start, codes)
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
