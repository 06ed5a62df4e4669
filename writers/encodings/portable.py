"""Casts and Q8_0 in numpy, with the kernels' exact bytes. For small jobs, and for chunks with NaN or infinity."""

import numpy as np

from readers.errors import TensorError
from readers.tensors.dtypes import Array, DType
from writers.kernels.float_formats import FORMATS


def unfit(values: Array, dtype: DType) -> TensorError:
    """Why these values have no encoding."""
    bad = values[~np.isfinite(values)]
    keeps_nan = not dtype.is_quantized
    if dtype is DType.F8_E4M3:
        bad = bad[~np.isnan(bad)]
    if len(bad) and (not keeps_nan or dtype is DType.F8_E4M3):
        cause = f"it holds {'NaN' if np.isnan(bad[0]) else 'infinity'}, which {dtype} cannot store"
        wider = "f16"
    else:
        finite = values[np.isfinite(values)]
        peak = float(finite[np.abs(finite).argmax()])
        cause = f"its value {peak:.6g} is too large for {dtype}"
        wider = "bf16" if abs(peak) < 3.38e38 else "f32" if abs(peak) < 3.4e38 else "f64"
    return TensorError(f"{cause}; give it another type with --tensor-type-rules 'NAME={wider}', or use --exclude")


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
    width, shift, rebias, smallest_normal, magic = form.constants
    bits = values.view(np.uint32)
    size = bits & 0x7FFFFFFF
    code = (size + (size >> shift & 1) + np.uint32((1 << shift - 1) - 1) - np.uint32(rebias)) >> shift
    if rebias:
        small = np.flatnonzero(size < smallest_normal)
        code[small] = (np.abs(values[small]) + np.uint32(magic).view(np.float32)).view(np.uint32) - magic
    code |= bits >> 31 << width - 1
    if len(special := np.flatnonzero(size >= form.overflow_bits)):
        found = values[special]
        if np.isfinite(found).any() or (np.isinf(found).any() and not form.has_infinity):
            raise unfit(found, dtype)
        infinity = form.largest_code + 1 | bits[special] >> 31 << width - 1
        code[special] = np.where(np.isnan(found), form.nan_code, infinity)
    result: Array = code.astype(f"u{dtype.block_nbytes}")
    return result


def q8_0(values: Array) -> Array:
    blocks = values.reshape(-1, 32)
    with np.errstate(all="ignore"):
        d = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(127)
        if not (d <= 65504).all():
            raise unfit(values, DType.Q8_0)
        scaled = blocks * np.where(d > np.float32(1e-30), 1 / d, 0)
    codes = (scaled + np.copysign(np.nextafter(np.float32(0.5), np.float32(0)), scaled)).astype(np.int8)
    return np.hstack([d.astype(np.float16).view(np.uint8), codes.view(np.uint8)]).reshape(-1)


def encode(values: Array, dtype: DType) -> Array:
    return (q8_0(values) if dtype is DType.Q8_0 else narrow(values, dtype)).view(np.uint8)
