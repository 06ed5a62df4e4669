"""Casts and Q8_0 in numpy, with the kernels' exact bytes. For small jobs, and for chunks with NaN or infinity."""

import numpy as np

from readers.tensors.dtypes import Array, DType
from writers.encodings.unfit import unfit
from writers.kernels.float_formats import FORMATS


def to_float32(values: Array, out: Array, target: DType) -> None:
    with np.errstate(all="ignore"):
        out[:] = values
    if values.dtype == np.float64 and (np.isinf(out) & np.isfinite(values)).any():
        raise unfit(values[np.isfinite(values)], target)
    if np.isnan(out).any():
        out[np.isnan(out)] = np.nan  # a payload would come through differently on different CPUs


def narrow(values: Array, dtype: DType) -> Array:
    """Round float32 to nearest even."""
    form = FORMATS[dtype]
    bits = values.view(np.uint32)
    size = bits & 0x7FFFFFFF
    sign = (bits >> 31) << form.sign_shift
    is_odd = (size >> form.dropped_bits) & 1
    code = (size + is_odd + np.uint32(form.half_step - 1) - np.uint32(form.rebias)) >> form.dropped_bits
    if form.rebias:
        small = np.flatnonzero(size < form.smallest_normal)
        rounded = np.abs(values[small]) + np.uint32(form.subnormal_rounder).view(np.float32)
        code[small] = rounded.view(np.uint32) - form.subnormal_rounder
    code |= sign
    if len(special := np.flatnonzero(size >= form.overflow_bits)):
        found = values[special]
        if np.isfinite(found).any() or (np.isinf(found).any() and not form.has_infinity):
            raise unfit(found, dtype)
        infinity = (form.largest_code + 1) | sign[special]
        code[special] = np.where(np.isnan(found), form.nan_code, infinity)
    result: Array = code.astype(f"u{dtype.block_nbytes}")
    return result


def q8_0(values: Array, dtype: DType) -> Array:
    blocks = values.reshape(-1, 32)
    with np.errstate(all="ignore"):
        d = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(127)
        if not (d <= 65504).all():
            raise unfit(values, dtype)
        scaled = blocks * np.where(d > np.float32(1e-30), 1 / d, 0)
    codes = (scaled + np.copysign(np.nextafter(np.float32(0.5), np.float32(0)), scaled)).astype(np.int8)
    return np.hstack([d.astype(np.float16).view(np.uint8), codes.view(np.uint8)]).reshape(-1)
