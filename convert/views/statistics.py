"""A tensor's range, moments and histogram, in two passes of flat memory."""

import math
from collections.abc import Iterator

import numpy as np

from readers.tensors.dtypes import Array
from readers.tensors.tensor import TensorStorage, chunks
from readers.tensors.values import values

BINS = 10
BAR = 40


def _pieces(tensor: TensorStorage) -> Iterator[Array]:
    for start, count in chunks(tensor.count):
        piece = values(tensor, start, count)
        yield np.abs(piece.astype(np.complex128)) if tensor.dtype.is_complex else piece


def _finite(piece: Array) -> Array:
    mask = np.isfinite(piece)
    return piece if mask.all() else piece[mask]


def lines(tensor: TensorStorage) -> Iterator[str]:
    count = nans = 0
    low, high = math.inf, -math.inf
    for piece in _pieces(tensor):
        finite = _finite(piece)
        nans += int(np.isnan(piece).sum()) if len(finite) < len(piece) else 0
        if len(finite):
            count += len(finite)
            low, high = min(low, finite.min().item()), max(high, finite.max().item())
    specials = f"NaN {nans:,}  infinite {tensor.count - count - nans:,}"
    if not count:
        yield specials
        return
    # Measured from the middle in units of half the range, sums neither overflow nor cancel.
    middle, reach = low / 2 + high / 2, (high / 2 - low / 2) or 1.0
    whole = isinstance(low, int) and high - low < BINS
    bins = int(high - low) + 1 if whole or low == high else BINS
    seen, mean, squares, heights = 0, 0.0, 0.0, np.zeros(bins, np.int64)
    for piece in filter(len, map(_finite, _pieces(tensor))):
        scaled = (piece.astype(np.float64) - middle) / reach
        places = (scaled + 1) * ((bins - 1) / 2) + 0.5 if whole else (scaled + 1) * (bins / 2)
        heights += np.bincount(places.astype(np.intp).clip(0, bins - 1), minlength=bins)
        own, share = float(scaled.mean()), len(piece) / (seen + len(piece))
        squares += float(np.square(scaled - own).sum()) + (own - mean) ** 2 * seen * share
        seen, mean = seen + len(piece), mean + (own - mean) * share
    spread = reach * math.sqrt(squares / (count - 1)) if count > 1 else math.nan
    form = "d" if isinstance(low, int) else ".6g"
    of = "  (of magnitudes)" * tensor.dtype.is_complex
    yield f"min {low:{form}}  max {high:{form}}  mean {middle + reach * mean:.6g}  std {spread:.6g}  {specials}{of}"
    for index, height in enumerate(heights.tolist()):
        start = middle + reach * (2 * index / bins - 1) if low < high else low
        edge = f"{low + index}" if whole else f"{start:.4g}"
        yield f"{edge:>11} |{'#' * math.ceil(BAR * height / heights.max()):<{BAR}} {height:,}"
