"""What a pass over an encoded weight can tell on its way, while each band's values and codes are at hand."""

import contextlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import Shape, TensorStorage
from readers.text import listed
from writers.encodings.decoding import floats_of, held
from writers.encodings.distance import Distance, distance, summed
from writers.encodings.encode import Encoded
from writers.encodings.unfit import rule_option
from writers.encodings.vanishing import Tally
from writers.kernels.arguments import Rows

RUNS, RUN_ROWS = 8, 8  # a modulation matrix is six in one, each with a scale of its own

Listener: TypeAlias = Callable[[int, Array, Array], object]  # a first row's number, true rows, and those as stored


def sampled_rows(height: int, run_rows: int = RUN_ROWS) -> list[range]:
    """Evenly spaced runs, or all."""
    if height <= RUNS * run_rows:
        return [range(height)]
    firsts = ((2 * run + 1) * (height - run_rows) // (2 * RUNS) for run in range(RUNS))
    return [range(first, first + run_rows) for first in firsts]


class Meter:
    """Notices values that become zeros, gives its `listeners` the sampled rows, and may sum the error."""

    def __init__(self, source: Encoded, sums_error: bool) -> None:
        self.source, self._sums_error = source, sums_error
        self.listeners: list[Listener] = []
        self.by_band: dict[int, Distance] = {}  # by its first value. A band may be encoded twice
        self.checksums: dict[int, int] = {}  # of the same bands' blocks, if they are to be read back
        self.keeps_checksums = False
        weight = source.weight
        self._true_type = DType.F64 if weight.dtype is DType.F64 else source.form
        self.tally = Tally(self._true_type, source.dtype, weight.shape)
        if source.is_layer:
            self.listeners.append(self.tally.add_rows)

    @property
    def distance(self) -> Distance | None:
        """Once every band has passed."""
        source = self.source
        is_whole = len(self.by_band) == -(-source.weight.count // (source.band * source.length))
        return summed(self.by_band.values()) if is_whole else None

    def add(self, first: int, rows: Rows, true_values: memoryview) -> None:
        source, length = self.source, rows.length
        if not source.is_layer:
            self.tally.add(first * length, true_values, rows.codes[: source.dtype.nbytes(rows.total)])
        if not (self._sums_error or self.listeners):
            return
        shape: Shape = (rows.total // length, length)
        runs = sampled_rows(source.weight.count // length) if self.listeners else []
        runs = [part for run in runs if (part := range(max(run.start, first), min(run.stop, first + shape[0])))]
        if not (self._sums_error or runs):
            return
        sides = held(true_values, self._true_type, shape), source.decoded(rows)
        if self._sums_error and first * length not in self.by_band:
            self.by_band[first * length] = distance(*sides, 0, rows.total, source.compiled)
            if self.keeps_checksums:
                self.checksums[first * length] = zlib.crc32(rows.codes[: source.dtype.nbytes(rows.total)])
        has_reader = source.guide.chooses_levels and source.dtype.is_quantized  # no kernel is compiled for a sample
        for run in runs:
            span = (run.start - first) * length, len(run) * length
            true, found = (source.unrotated(floats_of(side, *span, has_reader).reshape(-1, length)) for side in sides)
            for listener in self.listeners:
                listener(run.start, true, found)


def _is_rounded(source: Encoded) -> bool:
    """Any other is only widened."""
    return source.encoder is not None or source.weight.dtype is DType.F64


@contextlib.contextmanager
def metered(tensors: Sequence[TensorStorage], sums_error: bool = False) -> Iterator[dict[TensorStorage, Meter]]:
    """Around a pass over these tensors. Those that are rounded get a meter."""
    meters = {
        tensor: Meter(source, sums_error)
        for tensor in tensors
        if isinstance(source := tensor.source, Encoded) and _is_rounded(source)
    }
    for meter in meters.values():
        meter.source.on_band = meter.add
    try:
        yield meters
    finally:
        for meter in meters.values():
            meter.source.on_band = None


def about_zeros(meters: dict[TensorStorage, Meter]) -> Iterator[str]:
    """A warning for each type that zeroed most of some tensors."""
    names: dict[tuple[str, DType], list[str]] = {}
    for tensor, meter in meters.items():
        if meter.tally.lost_share() > 0.5:
            names.setdefault((meter.source.title, tensor.dtype), []).append(tensor.name)
    for (title, dtype), zeroed in names.items():
        wider = "f64" if dtype is DType.F32 else "f32" if dtype is DType.BF16 else "bf16"
        yield (
            f"{title} turned most non-zero values into zeros in {listed(zeroed)}; "
            f"keep them with {rule_option(zeroed, wider)}"
        )
