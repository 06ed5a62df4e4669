"""A tensor's values, laid out as torch prints them."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import TensorStorage, dense_strides
from readers.tensors.values import values

EDGE = 3
WHOLE_UP_TO = 1000
MOST_SHOWN = 100_000
LINE = 80
_OPENING = "tensor("
_IMPLIED = (DType.F32, DType.I64, DType.BOOL, DType.C64)


def _style(shown: Array) -> tuple[Callable[[Any], str], int]:
    """One notation for all the values, and the width that they are padded to."""
    if shown.dtype.kind != "f":
        return str, max(len(str(value)) for value in shown.reshape(-1).tolist())
    telling = shown[np.isfinite(shown) & (shown != 0)].astype(np.float64)
    sizes = np.abs(telling).tolist()
    if sizes and (max(sizes) / min(sizes) > 1000 or max(sizes) > 1e8 or min(sizes) < 1e-4):
        form = "{:.4e}"
    else:
        form = "{:.0f}." if (telling == np.ceil(telling)).all() else "{:.4f}"

    def text(value: float) -> str:
        return form.format(value) if math.isfinite(value) else str(value)

    return text, max(map(len, map(text, telling.tolist())), default=1)


def _formatter(shown: Array) -> tuple[Callable[[Any], str], int]:
    if shown.dtype.kind != "c":
        text, width = _style(shown)
        return lambda value: text(value).rjust(width), width
    (real, real_width), (imaginary, imaginary_width) = _formatter(shown.real), _formatter(shown.imag)

    def both(value: complex) -> str:
        second = imaginary(value.imag).lstrip()
        return f"{real(value.real)}{'+' * (second[0] != '-')}{second}j"

    return both, real_width + imaginary_width + 1


def _edges(tensor: TensorStorage, cut: list[bool]) -> Array:
    shape = tensor.shape
    if not any(cut):
        return values(tensor).reshape(shape)
    kept = [[*range(EDGE), *range(n - EDGE, n)] if c else list(range(n)) for n, c in zip(shape, cut, strict=True)]
    runs = [(0, EDGE), (shape[-1] - EDGE, EDGE)] if cut[-1] else [(0, shape[-1])]
    steps = dense_strides(shape)[:-1]
    starts = [sum(map(math.prod, zip(index, steps, strict=True))) for index in itertools.product(*kept[:-1])]
    pieces = [values(tensor, start + offset, count) for start in starts for offset, count in runs]
    return np.concatenate(pieces).reshape([len(indices) for indices in kept])


def _body(tensor: TensorStorage) -> str:
    cut = [tensor.count > WHOLE_UP_TO and size > 2 * EDGE for size in tensor.shape]
    if math.prod(2 * EDGE if c else size for size, c in zip(tensor.shape, cut, strict=True)) > MOST_SHOWN:
        return "..."
    shown = _edges(tensor, cut)
    text, width = _formatter(shown)

    def block(part: Any, axis: int) -> str:
        if axis == len(cut):
            return text(part)
        parts = [block(item, axis + 1) for item in part]
        indent, inner = len(_OPENING) + axis, len(cut) - axis - 1
        if cut[axis]:
            parts.insert(EDGE, "..." if inner else " ...")
        if not inner:
            per_line = max(1, (LINE - indent) // (width + 2))
            parts = [", ".join(parts[at : at + per_line]) for at in range(0, len(parts), per_line)]
        separator = "," + "\n" * max(1, inner) + " " * (indent + 1)
        return f"[{separator.join(parts)}]"

    return block(shown.tolist(), 0)


def tensor_text(tensor: TensorStorage) -> str:
    dtype = tensor.dtype if tensor.dtype.block == 1 else DType.F32
    text = _OPENING + (_body(tensor) if tensor.count else "[]")
    suffixes = [f"size={tensor.shape}"] if not tensor.count and len(tensor.shape) != 1 else []
    if dtype not in (_IMPLIED if tensor.count else (DType.F32,)):
        suffixes.append(f"dtype=torch.{dtype.torch_name}")
    column = len(text) - text.rfind("\n") + 1
    for suffix in suffixes:
        fits = column + len(suffix) + 2 <= LINE
        text += (", " if fits else ",\n" + " " * len(_OPENING)) + suffix
        column = column + len(suffix) + 2 if fits else len(_OPENING) + len(suffix)
    return text + ")"
