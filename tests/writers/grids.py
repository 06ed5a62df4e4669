"""Weights that already sit on a grid, as quantization-aware training and an earlier quantization leave them."""

import functools

import ml_dtypes
import numpy as np

from readers.tensors.dtypes import DType
from tests import ggml_peer
from tests.support import encoded, storage

ROW = 512
FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def _ternary(x, group):
    x = x.reshape(-1, group or x.size)
    scale = np.abs(x).mean(axis=1, keepdims=True)
    return np.clip(np.rint(x / scale), -1, 1) * scale


def _symmetric(x, top, group):
    x = x.reshape(-1, group)
    scale = np.abs(x).max(axis=1, keepdims=True) / top
    return np.rint(x / scale) * scale


def _clipped(x, bits, step):
    """One step for the tensor, given in standard deviations, and two's complement codes."""
    step *= x.std()
    return np.clip(np.rint(x / step), -(1 << (bits - 1)), (1 << (bits - 1)) - 1) * step


def _affine(x, bits, group, whole_zero):
    x = x.reshape(-1, group)
    low = x.min(axis=1, keepdims=True)
    scale = np.ptp(x, axis=1, keepdims=True) / ((1 << bits) - 1)
    low = np.rint(low / scale) * scale if whole_zero else low
    return np.clip(np.rint((x - low) / scale), 0, (1 << bits) - 1) * scale + low


def _even(x, low, high):
    """Every level from `low` to `high` equally often."""
    ranks = x.reshape(-1).argsort().argsort()
    return (ranks * (high - low + 1) // x.size + low) * x.std()


def _fp4(x):
    x = x.reshape(-1, 32)
    scale = np.abs(x).max(axis=1, keepdims=True) / 6
    return np.sign(x) * FP4[np.abs(np.abs(x / scale)[..., None] - FP4).argmin(axis=2)] * scale


def _requantized(x, dtype):
    return ggml_peer.dequantize(ggml_peer.quantize(x.astype(np.float32), dtype), dtype)


GRIDS = {
    "binary": lambda x: np.sign(x) * x.std(),
    "ternary": lambda x: _ternary(x, None),
    "ternary by row": lambda x: _ternary(x, ROW),
    "ternary by 128": lambda x: _ternary(x, 128),
    "ternary, sparse": lambda x: np.sign(x) * (np.abs(x) > 1.5 * x.std()) * x.std(),
    "ternary, shifted": lambda x: _ternary(x, None) + 0.3 * x.std(),
    "ternary, with noise": lambda x: _ternary(x, None).reshape(x.shape) + 0.002 * x[::-1],
    "five levels": lambda x: _even(x, -2, 2),
    "int2": lambda x: _clipped(x, 2, 1.0),
    "int2 with zero points": lambda x: _affine(x, 2, 64, True),
    "int3": lambda x: _clipped(x, 3, 0.6),
    "int3 by 128": lambda x: _symmetric(x, 3, 128),
    "int4": lambda x: _clipped(x, 4, 0.35),
    "int4, even": lambda x: _even(x, -8, 7),
    "int4, even and symmetric": lambda x: _even(x, -7, 7),
    "int4, positive": lambda x: _even(x, 0, 15),
    "int4, off zero": lambda x: _even(x, 3, 15),
    "int4, negative": lambda x: _even(x, -17, -3),
    "int4 by row": lambda x: _symmetric(x, 7, ROW),
    "int4 by 32": lambda x: _symmetric(x, 7, 32),
    "int4 by 32, in bf16": lambda x: _symmetric(x, 7, 32).astype(ml_dtypes.bfloat16),
    "int4 with zero points": lambda x: _affine(x, 4, 128, True),
    "int4 with minimums": lambda x: _affine(x, 4, 32, False),
    "int5, even": lambda x: _even(x, -16, 15),
    "int5 by 32": lambda x: _symmetric(x, 15, 32),
    "int6, even": lambda x: _even(x, -32, 31),
    "int6 by 16": lambda x: _symmetric(x, 31, 16),
    "int8 by row": lambda x: _symmetric(x, 127, ROW),
    "fp4": _fp4,
    "fp8": lambda x: (x / x.std()).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * x.std(),
} | {
    f"from {name}": functools.partial(_requantized, dtype=DType[name])
    for name in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS")
}


def on_grid(kind, rows=64, scale=0.02, seed=0):
    x = np.random.default_rng(seed).normal(0, scale, (rows, ROW))
    return np.ascontiguousarray(GRIDS[kind](x), np.float32).reshape(rows, ROW)


def errors(x, dtype, weighted):
    """Relative RMSE: ours, and that of ggml's better mode. With importances, both are given the same."""
    columns = np.random.default_rng(1).lognormal(0, float(weighted), ROW).astype(np.float32)

    def error(data):
        misses = ggml_peer.dequantize(data, dtype).reshape(x.shape) - x.astype("f8")
        return float(np.sqrt((np.square(misses) * columns).sum() / (np.square(x, dtype="f8") * columns).sum()))

    ours = encoded(storage(x), dtype, importance=(lambda: columns[None]) if weighted else None).read()
    modes = [columns] if weighted else [columns, None]
    return error(ours), min(error(ggml_peer.quantize(x, dtype, importance)) for importance in modes)


def is_match(ours, ggmls):
    """Within 5%, or the rounding of a float16 scale."""
    return ours <= 1.05 * ggmls + 2.0**-11
