"""What the originals have and a batch's outputs lack. People ask before they delete anything."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from convert.mirror import FoundModel
from convert.planning.output import OutputPlan
from convert.planning.plan import Plan
from convert.planning.selection import is_optimizer
from convert.precision.planned import SPENT
from convert.remarks import LeftOut, left_out
from readers.text import listed, size_text
from readers.tree import is_module

# Plain values that only say how far a training run had come.
_COUNTERS = re.compile(r"(global_|current_)?(epoch|step|iter|iteration)s?|pytorch-lightning_version")


def _is_training_state(left: LeftOut) -> bool:
    """An optimizer's, or a list of them, as Lightning saves."""
    if left.subtree is None:
        return False
    tree, node, _ = left.subtree
    return is_optimizer(node) or any(is_optimizer(child) for _, child in tree.children(node))


def _with_size(entries: Sequence[LeftOut]) -> str:
    nbytes = sum(entry.nbytes for entry in entries)
    return listed((entry.name for entry in entries), 2) + (f" ({size_text(nbytes)})" if nbytes else "")


def _of_plan(plan: Plan) -> Iterator[str]:
    selection = plan.opened.selection
    if selection is None:
        yield "a pipeline, whose configs are not in the output"
    elif plan.opened.contents.sources or is_module(selection.node):
        yield "a whole pickled module, whose architecture is not in the output"
    left = [entry for entry in left_out(plan.remarks) if entry.reason != SPENT]
    if training := [entry for entry in left if _is_training_state(entry)]:
        yield f"training state: {_with_size(training)}"
    rest = [entry for entry in left if not _is_training_state(entry)]
    if others := [entry for entry in rest if entry.tensors]:
        yield f"other tensors: {_with_size(others)}"
    if values := [entry for entry in rest if not (entry.tensors or _COUNTERS.fullmatch(entry.name))]:
        yield f"plain values: {listed((entry.name for entry in values), 4)}"


def reasons_to_keep(plan: OutputPlan) -> list[str]:
    reasons = [reason for part in plan.parts for reason in _of_plan(part.plan)]
    if plan.left:
        reasons.append(f"other files: {listed((file.name for file in plan.left), 4)}")
    return list(dict.fromkeys(reasons))


def other_files(sources: Sequence[str], mirror: Path, models: Iterable[FoundModel]) -> list[str]:
    """Previews, notes and whatever else lies in the source folders and is no part of a model."""
    taken = {os.path.abspath(file) for model in models for file in model.files if isinstance(file, Path)}
    found: list[str] = []
    seen = {os.path.realpath(mirror)}
    for source in sources:
        for folder, inside, names in os.walk(source, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                inside.clear()
                continue
            seen.add(real)
            inside[:] = [name for name in inside if not name.startswith(".")]
            found += (os.path.join(folder, name) for name in names if not name.startswith("."))
    return sorted(path for path in found if os.path.abspath(path) not in taken)
