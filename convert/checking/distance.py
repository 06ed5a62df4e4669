"""How far two models' weights are apart, a chunk at a time."""

from collections.abc import Sequence
from dataclasses import replace

from convert.precision.curves import Curve, CurveError
from convert.weights import Weight
from readers.errors import TensorError, blame
from readers.monitor import Phase
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values
from writers.encodings.decoding import floats_of
from writers.encodings.distance import Distance, distance, summed
from writers.encodings.encode import KERNEL_VALUES
from writers.encodings.meter import sampled_rows
from writers.workers import for_each_chunk

CHUNK_VALUES = 1 << 19


def _blame_one(pair: tuple[Weight, Weight], start: int, count: int) -> None:
    """Reads each by itself, so that an error can name its file."""
    for weight in pair:
        with blame(weight.path, weight.source_name):
            values(weight.values, start, count)


def distances(pairs: Sequence[tuple[Weight, Weight]], threads: int | None, phase: Phase) -> list[Distance]:
    """From the first of each pair to the second, which has as many values."""
    parts: list[list[Distance]] = [[] for _ in pairs]
    compiled = sum(first.values.count for first, _ in pairs) >= 8 * KERNEL_VALUES  # several would be needed

    def work(index: int, start: int, count: int) -> None:
        first, second = pairs[index]
        try:
            parts[index].append(distance(first.values, second.values, start, count, compiled))
        except TensorError:
            _blame_one(pairs[index], start, count)
            raise

    tensors = [replace(first.values, name=first.name) for first, _ in pairs]
    for_each_chunk(tensors, work, threads, phase, lambda _: CHUNK_VALUES if compiled else CHUNK_VALUES // 2)
    return list(map(summed, parts))


def along(curve: Curve, true: TensorStorage, found: TensorStorage) -> float | None:
    """The error of a time-fed layer's output, from the rows that a conversion measures too."""
    error, (height, length) = CurveError(curve), true.shape
    for run in sampled_rows(height):
        sides = (floats_of(side, run.start * length, len(run) * length, compiled=False) for side in (true, found))
        error.add(run.start, *(side.reshape(-1, length) for side in sides))
    return error.relative_rmse
