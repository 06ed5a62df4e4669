"""How far one tensor's values are from another's."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from readers.blobs.scratch import Scratch
from readers.tensors.dtypes import Array, DType
from readers.tensors.steps import Factors
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import Computed, values
from writers.encodings.decoding import bytes_of, is_decoded, read_floats
from writers.kernels import cache
from writers.kernels.arguments import FORMS, TILE, Sides
from writers.kernels.layouts import BLOCKS

DIGITS = 6  # the kernel's sums of float32 have no more
_FP8 = (DType.F8_E4M3, DType.F8_E5M2)
_SMALLEST, _LARGEST = 1e-24, 1e30  # sums of squares that float32 adds up well


def rounded(number: float, digits: int = DIGITS) -> float:
    return float(f"{number:.{digits}g}")


class Distance(NamedTuple):
    """The sums are of squares, over the places where both values are finite. `not_finite` counts others that differ."""

    error: float = 0.0
    signal: float = 0.0
    differing: int = 0
    largest: float = 0.0
    not_finite: int = 0

    @property
    def relative_rmse(self) -> float:
        """1 where there is no ratio to take: from all zeros, or to NaN or infinity."""
        if not self.differing:
            return 0.0
        ratio = self.error / self.signal if self.signal and not self.not_finite else math.nan
        return rounded(math.sqrt(ratio)) if math.isfinite(ratio) else 1.0


def summed(parts: Iterable[Distance]) -> Distance:
    """Smallest first, so that it does not matter which thread finished when."""
    errors, signals, differing, largest, not_finite = map(sorted, zip(Distance(), *parts, strict=True))
    return Distance(sum(errors), sum(signals), sum(differing), max(largest), sum(not_finite))


def _squares(numbers: Array) -> float:
    return float(np.einsum("i,i", numbers, numbers))


def _by_numpy(true: Array, found: Array) -> Distance:
    differs = true != found
    wide = np.result_type(true, found, np.float64)
    true, found = true.astype(wide), found.astype(wide)
    not_finite = 0
    if not (is_finite := np.isfinite(true) & np.isfinite(found)).all():
        differs &= ~(np.isnan(true) & np.isnan(found))
        not_finite = int(np.count_nonzero(differs & ~is_finite))
        true, found = true[is_finite], found[is_finite]
    errors = np.abs(found - true)
    largest = min(float(errors.max(initial=0)), np.finfo(np.float64).max)
    return Distance(_squares(errors), _squares(np.abs(true)), int(np.count_nonzero(differs)), largest, not_finite)


@contextlib.contextmanager
def _side(tensor: TensorStorage, start: int, count: int) -> Iterator[tuple[memoryview, int]]:
    if tensor.dtype in FORMS and not is_decoded(tensor):
        with bytes_of(tensor, start, count) as data:
            yield data, FORMS.index(tensor.dtype)
    else:
        with Scratch(DType.F32.nbytes(count)) as room:
            yield read_floats(tensor, start, room, True, DType.F32), FORMS.index(DType.F32)


@functools.cache
def _meter(dtype: DType) -> cache.Recipe:
    return cache.Recipe("distance.meter", "error measuring", dtype)


def _codes_and_scale(tensor: TensorStorage, start: int) -> tuple[TensorStorage, float] | None:
    """If the meter can decode them itself, which is quicker."""
    match tensor.source.step if isinstance(tensor.source, Computed) else None:
        case Factors(levels, scales, None) if levels.dtype in _FP8 and scales.count == 1:
            return levels, float(values(scales)[0])
    is_known = tensor.dtype in _FP8 or (tensor.dtype in BLOCKS and start % tensor.dtype.block == 0)
    return (tensor, 1.0) if is_known else None


def _by_kernel(true: TensorStorage, found: TensorStorage, start: int, count: int) -> Distance | None:
    sums = np.zeros(4)
    with _side(true, start, count) as (data, form):
        if coded := _codes_and_scale(found, start):
            codes, scale = coded
            with bytes_of(codes, start, count) as stored:
                is_finite = cache.run(_meter(codes.dtype), Sides(data, form, stored, 0, scale, count, sums))
        else:
            with _side(found, start, count) as second:
                is_finite = cache.run(_meter(DType.F32), Sides(data, form, *second, 1.0, count, sums))
        error, signal, differing, largest = sums.tolist()
        is_signal_sound = _SMALLEST < signal < _LARGEST or not np.frombuffer(data, np.uint64).any()
    is_error_sound = _SMALLEST < error < _LARGEST or not differing
    is_sound = is_finite and is_signal_sound and is_error_sound
    return Distance(error, signal, int(differing), largest) if is_sound else None


def _numbers(tensor: TensorStorage, start: int, count: int) -> Array:
    found = values(tensor, start, count)
    return found.astype(np.float32) if found.dtype == np.float16 else found  # numpy is slow at float16


def distance(true: TensorStorage, found: TensorStorage, start: int, count: int, compiled: bool) -> Distance:
    """Over a range of the two. `compiled` allows kernels."""
    in_tiles = count - count % TILE
    if compiled and in_tiles and all(each.dtype.is_real and each.dtype is not DType.F64 for each in (true, found)):
        with contextlib.suppress(cache.NoKernelError):
            if most := _by_kernel(true, found, start, in_tiles):
                rest = count - in_tiles
                return summed([most, distance(true, found, start + in_tiles, rest, False)]) if rest else most
    with np.errstate(all="ignore"):
        return _by_numpy(_numbers(true, start, count), _numbers(found, start, count))
