"""`convert verify`: one file's soundness, or an output against its input."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from convert.checking.compare import Comparison, compare
from convert.options import Options
from convert.planning import inputs
from convert.planning.plan import make_plan
from convert.remarks import LeftOut, cautions, left_out
from convert.report import LeftBehind, left_behind
from readers.blobs.scratch import Scratch
from readers.blobs.session import Session
from readers.errors import InputError, blame
from readers.opening import paths
from readers.tensors.decode import UNDECODABLE, decode
from readers.tensors.tensor import TensorStorage
from readers.tree import TENSOR_TYPES, Tree, join
from writers.formats import safetensors_file
from writers.formats.gguf_file import IMATRIX_COUNT
from writers.formats.known import format_of
from writers.workers import Progress, for_each_chunk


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


def verify_file(source: str, options: Options, progress: Progress | None) -> Verdict:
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

        def work(index: int, start: int, count: int) -> None:
            dtype = tensors[index].dtype
            with Scratch(dtype.nbytes(count)) as data, blame(tensor=tensors[index].name):
                tensors[index].source.read_into(start, data)
                if (dtype.is_real or dtype.is_complex) and dtype not in UNDECODABLE:
                    found = decode(dtype, data)
                    if not np.isfinite(found).all():
                        with lock:
                            counts[index].nan += int(np.isnan(found).sum())
                            counts[index].infinite += int(np.isinf(found).sum())

        for_each_chunk(tensors, work, options.threads, progress)
        verdict.checksums = session.check_every_member()
        verdict.checked, verdict.ok = len(tensors), not verdict.tensors
        verdict.not_finite = [count for count in counts if count.nan or count.infinite]
        verdict.warnings = session.warnings + ["there are no tensors in it"] * (not tensors)
    return verdict


def _each(left: LeftOut) -> list[LeftBehind]:
    """A subtree as its single tensors and plain values."""
    if left.subtree is None or not left.tensors or isinstance(left.subtree.node, TENSOR_TYPES):
        return [left_behind(left)]
    tree, top, above = left.subtree
    found: list[LeftBehind] = []

    def expand(path: str, node: object) -> list[tuple[str, object]]:
        inside = tree.children(node)
        plain = (
            [name for name, value in inside if not tree.holds_tensors(value)] if isinstance(node, dict | list) else []
        )
        found.extend(LeftBehind(join(left.name, join(path, name)), 0, 0, left.reason) for name in plain)
        return inside

    for name, tensor in tree.walk(top, expand, above):
        found.append(LeftBehind(join(left.name, name), 1, getattr(tensor, "nbytes", 0), left.reason))
    return found


def verify_pair(
    source: str, output: str, options: Options, progress: Progress | None, whole_set: bool = False
) -> Verdict:
    index = safetensors_file.index_path(Path(output))
    place = str(index) if index.exists() and not Path(output).exists() else output
    with Session(ignore_checksums=options.ignore_checksums) as session:
        written = paths.read_path(place, session)
        if not written.flat:
            raise InputError(
                "it is no safetensors or GGUF file; give the original first and the output second", path=output
            )
        found: dict[str, TensorStorage] = written.root
        # Types that were asked for are held to. Otherwise each tensor is judged at the type that it has.
        asked = options.type or options.tensor_type_rules
        existing_types = None if asked else {name: tensor.dtype for name, tensor in found.items()}
        plan = make_plan(
            source, format_of(written), options, session, whole_set=whole_set, existing_types=existing_types
        )
        with blame(source):
            results = compare(plan, found, IMATRIX_COUNT in written.metadata, options.threads, progress)
            session.finish_checks()
            left = [entry for subtree in left_out(plan.remarks) for entry in _each(subtree)]
    names = dict.fromkeys(entry.tensor.name for entry in plan.entries)
    missing = [name for name in names if name not in found]
    extra = [name for name in found if name not in names]
    ok = not (missing or extra or any(result.problem for result in results))
    warnings = session.warnings + cautions(plan.remarks)
    return Verdict(source, output, ok, len(results), 0, results, missing, extra, [], left, warnings)
