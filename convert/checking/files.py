"""One file's soundness, or an output against its input."""

import os
import threading
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from convert.checking import account
from convert.checking.compare import Comparison, compare
from convert.checking.expected import expected_plan
from convert.checking.metadata import KeyProblem, compare_metadata
from convert.checking.overall import overall_rmse
from convert.options import Options
from convert.planning import inputs
from convert.planning.measuring import measuring
from convert.remarks import cautions
from convert.report import LeftBehind
from readers.blobs.scratch import Scratch
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import InputError, blame
from readers.opening import paths
from readers.tensors.decode import UNDECODABLE, decode
from readers.tensors.dtypes import Array, DType
from readers.tensors.foresight import foresee
from readers.tensors.tensor import TensorStorage
from readers.tree import Tree
from writers.encodings.decoding import floats_of, held, reader_of
from writers.encodings.encode import KERNEL_VALUES
from writers.formats import safetensors_file
from writers.formats.gguf_file import IMATRIX_COUNT
from writers.workers import for_each_chunk


@dataclass
class NotFinite:
    name: str
    nan: int = 0
    infinite: int = 0


@dataclass
class Verdict:
    """These fields are public, as the JSON of `convert verify`."""

    source: str
    output: str | None
    ok: bool = True
    checked: int = 0
    checksums: int = 0
    tensors: list[Comparison] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    extra: list[str] = field(default_factory=list)
    not_finite: list[NotFinite] = field(default_factory=list)
    left_behind: list[LeftBehind] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    metadata: list[KeyProblem] = field(default_factory=list)
    unread_files: list[str] = field(default_factory=list)
    overall_rmse: float | None = None


def _numbers(data: memoryview, dtype: DType, compiled: bool) -> Array:
    count = dtype.count(len(data))
    return (
        floats_of(held(data, dtype, (count,)), 0, count, True) if compiled and reader_of(dtype) else decode(dtype, data)
    )


def verify_file(source: str, options: Options) -> Verdict:
    verdict = Verdict(source, None)
    with Session(ignore_checksums=options.ignore_checksums) as session, blame(source):
        root = inputs.open_contents(source, session).root
        names: dict[int, str] = {}
        tensors: list[TensorStorage] = []
        for name, tensor in Tree(root).walk(root):
            if not isinstance(tensor, TensorStorage):
                verdict.tensors.append(Comparison(name, "?", "read", tensor.cause))
            elif id(tensor) not in names:
                names[id(tensor)] = name
                tensors.append(TensorStorage(name, tensor.dtype, tensor.shape, tensor.source))
        session.check_growth(sum(tensor.nbytes for tensor in tensors))
        counts, lock = [NotFinite(tensor.name) for tensor in tensors], threading.Lock()
        compiled = sum(tensor.count for tensor in tensors) >= KERNEL_VALUES

        def work(index: int, start: int, count: int) -> None:
            dtype = tensors[index].dtype
            with Scratch(dtype.nbytes(count)) as data, blame(tensor=tensors[index].name):
                tensors[index].source.read_into(start, data)
                if (dtype.is_real or dtype.is_complex) and dtype not in UNDECODABLE:
                    found = _numbers(data, dtype, compiled)
                    if not np.isfinite(found).all():
                        with lock:
                            counts[index].nan += int(np.isnan(found).sum())
                            counts[index].infinite += int(np.isinf(found).sum())

        foresee(tensors, session)
        for_each_chunk(tensors, work, options.threads, "verify")
        verdict.checksums = session.check_every_member()
        session.require_unchanged()
        verdict.checked, verdict.ok = len(tensors), not verdict.tensors
        verdict.not_finite = [count for count in counts if count.nan or count.infinite]
        verdict.warnings = session.warnings + ["there are no tensors in it"] * (not tensors)
    return verdict


def _read_output(output: str, session: Session) -> Contents:
    index = safetensors_file.index_path(Path(output))
    written = paths.read_path(str(index) if os.path.exists(index) and not os.path.exists(output) else output, session)
    if not written.flat:
        raise InputError(
            "it is no safetensors or GGUF file; give the original first and the output second", path=output
        )
    return written


def verify_pair(source: str, output: str, options: Options, whole_set: bool = False) -> Verdict:
    verdict = Verdict(source, output)
    with Session(ignore_checksums=options.ignore_checksums) as session:
        written = _read_output(output, session)
        found: dict[str, TensorStorage] = written.root
        if options.fit and not options.fit.is_per_weight and session.nbytes > options.fit.amount:
            verdict.error = f"its {session.nbytes} bytes are larger than --fit {options.fit.text}"
        plan = expected_plan(written, source, options, session, whole_set)
        lacks_matrix = IMATRIX_COUNT in written.metadata and IMATRIX_COUNT not in plan.metadata
        with blame(source):
            with measuring(plan.entries, sums_error=True) as measures:
                verdict.tensors = compare(
                    plan, found, options.threads, session, measures, has_unknown_matrix=lacks_matrix
                )
            verdict.overall_rmse = overall_rmse(plan, written, output, verdict.tensors, measures, options.threads)
            session.finish_checks()
            verdict.metadata, about_metadata = compare_metadata(plan, written.metadata, options, session)
            verdict.left_behind, about_tensors = account.tensors(plan, options, session)
            verdict.unread_files, about_files = account.files([source, *options.joined.values()], session)
        session.require_unchanged()
    names = dict.fromkeys(entry.tensor.name for entry in plan.entries)
    verdict.checked = len(verdict.tensors)
    verdict.missing = [name for name in names if name not in found]
    verdict.extra = [name for name in found if name not in names]
    verdict.warnings = session.warnings + cautions(plan.remarks)
    verdict.warnings += cautions(measures.remarks()) + about_files + about_tensors + about_metadata
    if lacks_matrix:
        verdict.warnings.append("it was made with an importance matrix; pass that as --imatrix for a closer check")
    problems = verdict.missing, verdict.extra, verdict.metadata, any(result.problem for result in verdict.tensors)
    verdict.ok = not any(problems) and not verdict.error
    return verdict
