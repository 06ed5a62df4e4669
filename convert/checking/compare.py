"""Comparing an output with its plan, tensor by tensor, a chunk at a time."""

import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from convert.planning.layout import Entry
from convert.planning.plan import Plan
from readers.blobs.scratch import Scratch
from readers.blobs.session import Session
from readers.errors import OutputError, TensorError, blame
from readers.opening import detect
from readers.tensors.decode import decode
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values
from writers.encodings.portable import UnfitError
from writers.encodings.rows import encoding_of
from writers.formats.gguf_file import IMATRIX_COUNT
from writers.workers import Progress, for_each_chunk

RMS_STEPS = 0.55  # plain rounding is off by half a step at worst
LARGEST_STEPS = 2.0  # a search may clip a group's largest value to serve the rest
SUBNORMAL_SLACK = 2.0**-17  # the float16 scale of a tiny block is coarse
WEIGHTED_SLACK = 4.0  # an importance matrix moves error onto the unimportant columns


@dataclass
class Comparison:
    """One tensor's result. `check` is `copy`, `cast` or `quantized`; the figures are for the last only."""

    name: str
    type: str
    check: str
    problem: str | None = None
    rmse: float | None = None
    rmse_bound: float | None = None
    largest_error: float | None = None


@dataclass
class _Sums:
    differing: int = 0
    first: float = math.inf
    error: float = 0.0
    signal: float = 0.0
    allowed: float = 0.0
    largest: float = 0.0


def _exact(expected: TensorStorage, found: TensorStorage, cast: bool, start: int, count: int) -> _Sums:
    dtype = found.dtype
    with Scratch(dtype.nbytes(count)) as ours, Scratch(dtype.nbytes(count)) as theirs:
        expected.source.read_into(start, ours)
        found.source.read_into(start, theirs)
        a, b = np.frombuffer(ours, np.uint8), np.frombuffer(theirs, np.uint8)
        if np.array_equal(a, b):
            return _Sums()
        differs = (a != b).reshape(-1, dtype.block_nbytes).any(axis=1)
        if cast and dtype.is_real:
            differs &= ~(np.isnan(decode(dtype, ours)) & np.isnan(decode(dtype, theirs)))
    return _Sums(int(differs.sum()), start + int(differs.argmax()) * dtype.block if differs.any() else math.inf)


def _lossy(true: TensorStorage, found: TensorStorage, slack: float, start: int, count: int) -> _Sums:
    x = values(true, start, count).astype(np.float32, copy=False)
    error = np.abs(values(found, start, count) - x).reshape(-1, 32)
    peaks = np.abs(x).reshape(-1, max(1, found.dtype.block // 32), 32).max(axis=2)
    # A group's scale is a small multiple of its block's, so a quiet group beside a loud one is coarse.
    peaks = np.maximum(peaks, peaks.max(axis=1, keepdims=True) / 4).reshape(-1)
    step = peaks * (encoding_of(found.dtype).step * slack) + SUBNORMAL_SLACK
    worst = error.max(axis=1)
    over = ~(worst <= LARGEST_STEPS * slack * step)
    return _Sums(
        int(over.sum()),
        start + 32 * int(over.argmax()) if over.any() else math.inf,
        float(np.square(error).sum(dtype=np.float64)),
        float(np.square(x).sum(dtype=np.float64)),
        32 * RMS_STEPS**2 * float(np.square(step).sum(dtype=np.float64)),
        float(worst.max()),
    )


def _conclude(result: Comparison, sums: _Sums) -> None:
    if result.check != "quantized":
        if sums.differing:
            how = "from the source" if result.check == "copy" else "from the rounded source"
            result.problem = f"differs {how} in {sums.differing:,} places, first at element {sums.first:,}"
        return
    result.rmse, result.rmse_bound = (math.sqrt(total / (sums.signal or 1)) for total in (sums.error, sums.allowed))
    result.largest_error = sums.largest
    if not sums.error <= sums.allowed:
        result.problem = f"relative RMSE {result.rmse:.3g} is above the bound of {result.rmse_bound:.3g}"
    elif sums.differing:
        result.problem = (
            f"errors of up to {sums.largest:.3g} are too large for the type, first near element {sums.first:,}"
        )


def _prepare(entry: Entry, found: TensorStorage) -> tuple[Comparison, TensorStorage]:
    """The result so far, and the tensor to compare with."""
    planned = entry.tensor
    if entry.companion:
        true = entry.companion.tensor
    else:
        true = planned if entry.planned.is_copied else entry.planned.weight.values
    check = "copy" if found.dtype is true.dtype else "quantized" if found.dtype.is_quantized else "cast"
    result = Comparison(planned.name, found.dtype.name, check)
    is_scalar_as_one = (planned.shape, found.shape) == ((), (1,))
    if found.shape != planned.shape and not is_scalar_as_one:
        result.problem = f"its shape is {list(found.shape)}, not {list(planned.shape)}"
    elif found.dtype is not planned.dtype:
        result.problem = f"its type is {found.dtype}, not {planned.dtype}"
    return result, true if check == "quantized" else planned


def compare(
    plan: Plan, found: Mapping[str, TensorStorage], weighted: bool, threads: int | None, progress: Progress | None
) -> list[Comparison]:
    """The tensors that both sides have, worst first."""
    prepared = [_prepare(entry, found[entry.tensor.name]) for entry in plan.entries if entry.tensor.name in found]
    pending = [(result, expected, found[result.name], _Sums()) for result, expected in prepared if not result.problem]
    lock = threading.Lock()

    def work(index: int, start: int, count: int) -> None:
        result, expected, actual, total = pending[index]
        try:
            with blame(tensor=result.name), np.errstate(all="ignore"):
                if result.check == "quantized":
                    sums = _lossy(expected, actual, WEIGHTED_SLACK if weighted else 1.0, start, count)
                else:
                    sums = _exact(expected, actual, result.check == "cast", start, count)
        except TensorError as error:
            cause = error.cause if isinstance(error, UnfitError) else error.args[0]
            result.problem = f"it cannot have come from the source: {cause}"
            return
        with lock:
            total.first, total.largest = min(total.first, sums.first), max(total.largest, sums.largest)
            for name in ("differing", "error", "signal", "allowed"):
                setattr(total, name, getattr(total, name) + getattr(sums, name))

    for_each_chunk([replace(actual, name=r.name) for r, _, actual, _ in pending], work, threads, progress)
    for result, _, _, total in pending:
        _conclude(result, total)
    return sorted((result for result, _ in prepared), key=lambda r: (not r.problem, -(r.rmse or 0)))


def require_match(plan: Plan, files: list[Path], threads: int | None, progress: Progress | None) -> None:
    """--verify: read the finished files back before they take their names."""
    with Session() as session:
        found = {name: t for file in files for name, t in detect.read_blob(session.open(file)).root.items()}
        results = compare(plan, found, IMATRIX_COUNT in plan.metadata, threads, progress)
    if results[0].problem:
        cause = f"verification failed, so nothing was written: {results[0].problem}; check the disk and the memory"
        raise OutputError(cause, tensor=results[0].name)
