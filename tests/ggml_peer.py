"""ggml's quantizers and decoders, through the library that ggml-python builds. For tests and benchmarks."""

import ctypes
import functools
import importlib.util
from pathlib import Path

import numpy as np


@functools.cache
def library(path=None):
    path = path or next(Path(importlib.util.find_spec("ggml").origin).parent.glob("lib/*ggml-base*"))
    lib = ctypes.CDLL(str(path))
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    lib.ggml_quantize_chunk.argtypes = [ctypes.c_int, pointer, pointer, number, number, number, pointer]
    return lib


def quantize(x, dtype, importance=None, path=None, out=None):
    out = np.zeros(dtype.nbytes(x.size), np.uint8) if out is None else out
    weights = None if importance is None else importance.ctypes.data
    library(path).ggml_quantize_chunk(dtype.gguf_id, x.ctypes.data, out.ctypes.data, 0, *x.shape, weights)
    return out


def dequantize(data, dtype, out=None):
    data = np.frombuffer(data, np.uint8)
    out = np.empty(dtype.count(len(data)), np.float32) if out is None else out
    decode = getattr(library(), f"dequantize_row_{dtype.name.lower().replace('_k', '_K')}")
    decode(ctypes.c_void_p(data.ctypes.data), ctypes.c_void_p(out.ctypes.data), ctypes.c_int64(out.size))
    return out
