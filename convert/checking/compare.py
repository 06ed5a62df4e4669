"""Comparing an output with its plan, tensor by tensor, a chunk at a time.

Each entry of the plan computes the bytes that we would write. Those are demanded, of scales and markers too, unless
`_is_judged_by_values` says that sound encoders may differ.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convert.checking.blocks import Findings
from convert.checking.distance import along
from convert.checking.quantized import QuantizedCheck
from convert.planning.layout import Entry
from convert.planning.measuring import Measures
from convert.planning.output import OutputPlan
from convert.planning.plan import Plan
from convert.planning.reads import inputs_of
from convert.planning.rounding_record import guided_in
from convert.report import GUIDED, NEAREST
from readers.blobs.scratch import Scratch
from readers.blobs.session import Session
from readers.errors import OutputError, TensorError, blame
from readers.opening import detect
from readers.tensors.decode import decode
from readers.tensors.dtypes import Array
from readers.tensors.foresight import foresee
from readers.tensors.tensor import CHUNK_VALUES, TensorStorage
from writers.encodings.encode import Encoded, chunk_values
from writers.encodings.unfit import UnfitError
from writers.workers import for_each_chunk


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
    rounding: str = NEAREST
    guided_rmse: float | None = None


def _is_judged_by_values(entry: Entry) -> bool:
    dtype = entry.tensor.dtype
    return dtype.is_quantized and not entry.planned.is_copied and dtype is not entry.planned.weight.values.dtype


def _started(entry: Entry, found: TensorStorage) -> Comparison:
    """The result as far as the headers tell."""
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
    return result


def _differing(expected: TensorStorage, found: TensorStorage, any_nan: bool, start: int, count: int) -> Array | None:
    """Whether each block differs, if any does."""
    dtype = found.dtype
    with Scratch(dtype.nbytes(count)) as ours, Scratch(dtype.nbytes(count)) as theirs:
        expected.source.read_into(start, ours)
        found.source.read_into(start, theirs)
        a, b = np.frombuffer(ours, np.uint8), np.frombuffer(theirs, np.uint8)
        if np.array_equal(a, b):
            return None
        differs = np.asarray((a != b).reshape(-1, dtype.block_nbytes).any(axis=1))
        if any_nan and dtype.is_real:
            differs &= ~(np.isnan(decode(dtype, ours)) & np.isnan(decode(dtype, theirs)))
    return differs


def _conclude(result: Comparison, found: TensorStorage, findings: Findings) -> None:
    signal = findings.signal or 1
    result.rmse, result.rmse_bound = math.sqrt(findings.error / signal), math.sqrt(findings.allowed / signal)
    result.largest_error = findings.largest
    result.problem = result.problem or findings.problem(found.dtype)


def _chunk_values(tensor: TensorStorage) -> int:
    """Whole rows as they are encoded; a copy in less than is written at once, since arrays are made of it."""
    return chunk_values(tensor) if isinstance(tensor.source, Encoded) else CHUNK_VALUES


def compare(
    plan: Plan,
    found: Mapping[str, TensorStorage],
    threads: int | None,
    session: Session,
    measures: Measures,
    *,
    is_exact: bool = False,
    has_unknown_matrix: bool = False,
) -> list[Comparison]:
    """The tensors that both sides have, worst first. `is_exact` demands our very bytes of all."""
    entries = [entry for entry in plan.entries if entry.tensor.name in found]
    results = {entry.tensor.name: _started(entry, found[entry.tensor.name]) for entry in entries}
    entries = [entry for entry in entries if not results[entry.tensor.name].problem]
    findings: dict[str, Findings] = defaultdict(Findings)
    differences: dict[str, tuple[int, int]] = {}  # how many blocks, and the first element
    lock = threading.Lock()
    quantized = {
        name: QuantizedCheck(entry, found[name], measures.meter(entry.planned.weight), has_unknown_matrix, is_exact)
        for entry in entries
        if _is_judged_by_values(entry) and (name := entry.tensor.name)
    }

    def check(entry: Entry, result: Comparison, start: int, count: int) -> None:
        actual = found[result.name]
        if result.name in quantized:
            more, differs = quantized[result.name].check(start, count)
            with lock:
                findings[result.name].add(more, start // actual.dtype.block)
            differs = differs if is_exact else None
        else:
            differs = _differing(entry.tensor, actual, result.check == "cast" and not is_exact, start, count)
        if differs is not None and differs.any():
            first = start + int(differs.argmax()) * actual.dtype.block
            with lock:
                total, earliest = differences.get(result.name, (0, first))
                differences[result.name] = total + int(differs.sum()), min(first, earliest)

    def work(index: int, start: int, count: int) -> None:
        result = results[entries[index].tensor.name]
        try:
            with blame(tensor=result.name), np.errstate(all="ignore"):
                check(entries[index], result, start, count)
        except TensorError as error:
            cause = error.cause if isinstance(error, UnfitError) else error.args[0]
            result.problem = f"it cannot have come from the source: {cause}"

    foresee(inputs_of(plan.entries), session)
    for_each_chunk([entry.tensor for entry in entries], work, threads, "verify", _chunk_values)
    for name, (total, first) in differences.items():
        how = "from the source" if results[name].check == "copy" else "from the rounded source"
        results[name].problem = f"differs {how} in {total:,} places, first at element {first:,}"
    for name, each in findings.items():
        _conclude(results[name], found[name], each)
    guided = guided_in(plan.metadata)
    for entry in filter(lambda entry: entry.is_own, entries):
        result, weight, curve = results[entry.tensor.name], entry.planned.weight, entry.planned.curve
        result.rounding = GUIDED if result.name in guided else NEAREST
        if curve and result.name in quantized and not result.problem and not is_exact:  # its blocks may be others'
            result.guided_rmse = along(curve, weight.values, found[result.name])
        elif not result.problem:
            result.guided_rmse = measures.guided_rmse(weight)
    return sorted(results.values(), key=lambda result: (not result.problem, -(result.rmse or 0)))


def _failure(problem: str, tensor: str | None = None) -> OutputError:
    cause = f"verification failed, so nothing was written: {problem}; check the disk and the memory"
    return OutputError(cause, tensor=tensor)


def require_match(
    plan: OutputPlan, staged: Mapping[Path, Path], threads: int | None, session: Session, measures: Measures
) -> None:
    """--verify: each file must have the very bytes of its layout. `staged` has those that are elsewhere for now."""
    for part in plan.parts:
        with Session() as written:
            found: dict[str, TensorStorage] = {}
            for path, layout in part.files.items():
                file = written.open(staged.get(path, path))
                if file.size != layout.nbytes or file.read(0, len(layout.header)) != layout.header:
                    raise _failure("its header or size is not as planned")
                if layout.placed:
                    found |= detect.read_blob(file).root
            worst = compare(part.plan, found, threads, session, measures, is_exact=True)[0]
        if worst.problem:
            raise _failure(worst.problem, worst.name)
    for path, layout in plan.small_files.items():
        if not layout.is_in(staged.get(path, path)):
            raise _failure(f"{path} does not read back as written")
