"""How far one tensor's values are from another's."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from readers.blobs.scratch import Scratch
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values
from writers.encodings.decoding import bytes_of, is_decoded, read_floats
from writers.kernels import cache
from writers.kernels.arguments import FORMS, TILE, Sides

DIGITS = 6  # the kernel's sums of float32 have no more
METER = cache.Recipe("distance.meter", "error measuring")
_SMALLEST, _LARGEST = 1e-15, 1e15  # sizes whose squares add up well in float32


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


def _by_kernel(true: TensorStorage, found: TensorStorage, start: int, count: int) -> Distance | None:
    sums = np.zeros(5)
    with _side(true, start, count) as first, _side(found, start, count) as second:
        is_finite = cache.run(METER, Sides(*first, *second, count, sums))
    error, signal, differing, largest, peak = sums.tolist()
    is_in_range = all(size == 0 or _SMALLEST < size < _LARGEST for size in (largest, peak))
    return Distance(error, signal, int(differing), largest) if is_finite and is_in_range else None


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
