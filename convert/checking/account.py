"""What an input holds and its output does not.

A comparison starts from the plan, and cannot see what the plan overlooked. This starts from the input: every file
in its folder, and every tensor in its saved object.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from convert.lora.config import weights_path
from convert.options import Options
from convert.planning.plan import Plan
from convert.planning.selection import Selection, select
from convert.remarks import LeftOut, left_out
from convert.report import LeftBehind, left_behind
from readers import structure
from readers.blobs.remote import places
from readers.blobs.remote.links import absolute
from readers.blobs.remote.places import RemotePath
from readers.blobs.session import Session
from readers.opening import paths
from readers.text import counted, listed
from readers.tree import TENSOR_TYPES, join

_NUMBERING = re.compile(r"-\d+-of-\d+")


def _each(left: LeftOut) -> list[LeftBehind]:
    """A subtree as its single tensors and plain values."""
    if left.subtree is None or not left.tensors or isinstance(left.subtree.node, TENSOR_TYPES):
        return [left_behind(left)]
    tree, top, above = left.subtree
    found: list[LeftBehind] = []

    def expand(path: str, node: object) -> list[tuple[str, object]]:
        inside = tree.children(node)
        for name, value in inside if isinstance(node, dict | list) else ():
            if not tree.holds_tensors(value):
                sizes = tree.encoded_arrays(value)  # arrays that we have only as bytes are no plain values
                found.append(LeftBehind(join(left.name, join(path, name)), len(sizes), sum(sizes), left.reason))
        return inside

    for name, tensor in tree.walk(top, expand, above):
        found.append(LeftBehind(join(left.name, name), 1, getattr(tensor, "nbytes", 0), left.reason))
    return found


def _overlooked(selection: Selection, known_names: Collection[str], folder: str = "") -> Iterator[LeftBehind]:
    """The tensors of a saved object that the plan neither takes nor says that it leaves."""
    tree = selection.tree
    known = {id(tensor) for name, tensor in selection.tensors if folder + name in known_names}
    for left in left_out(selection.remarks):
        if left.subtree and left.tensors:
            known.update(map(id, tree.distinct(left.subtree.node, left.subtree.above)))
    if unknown := {id(tensor) for tensor in tree.distinct(tree.root)} - known:
        for name, tensor in tree.walk(tree.root):
            if id(tensor) in unknown:
                yield LeftBehind(folder + name, 1, getattr(tensor, "nbytes", 0), "the conversion overlooks it")


def tensors(plan: Plan, options: Options, session: Session) -> tuple[list[LeftBehind], list[str]]:
    """All that is left behind, one by one, and warnings."""
    left = [each for subtree in left_out(plan.remarks) for each in _each(subtree)]
    if structure.KEY in plan.opened.contents.metadata and structure.KEY not in plan.metadata:
        left.append(LeftBehind(structure.KEY, 0, 0, "--all keeps it"))
    known_names = {each.name for each in left}
    parts: dict[str, None] = {}
    for entry in plan.entries:
        for origin in entry.planned.weight.inputs:
            known_names.add(origin.name)
            parts[origin.path] = None
    overlooked = list(_overlooked(plan.opened.selection, known_names)) if plan.opened.selection else []
    loras = {weights_path(lora.path, session) for lora in options.lora}  # a classifier's head comes from one
    for path in parts:
        if path != plan.source and path not in loras:  # a pipeline's folder, or a component that is joined
            folder = "" if path in options.joined.values() else f"{Path(path).name}/"
            overlooked += _overlooked(select(paths.read_path(path, session, whole_set=True)), known_names, folder)
    if not overlooked:
        return left, []
    names = listed(each.name for each in overlooked)
    return left + overlooked, [f"the output lacks {counted(len(overlooked), 'tensor')} for no known reason: {names}"]


def _files_of(source: str, read: Collection[str], session: Session) -> Iterator[str]:
    """All in a folder. Of a file, those that are numbered like one that was read."""
    if os.path.isdir(source):
        for place, subfolders, names in os.walk(source):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            yield from (os.path.join(place, name) for name in names if not name.startswith("."))
        return
    named, _ = paths.split_member(source, session)
    if isinstance(named, RemotePath) and named.is_dir():
        yield from map(str, places.files_under(named))
        return
    folder = named.parent
    beside = (Path(file).name for file in read if os.path.dirname(file) == absolute(str(folder)))
    if sets := {_NUMBERING.sub("/", name) for name in beside if _NUMBERING.search(name)}:
        yield from (str(path) for path in paths.listing(folder) if _NUMBERING.sub("/", path.name) in sets)


def files(sources: Sequence[str], session: Session) -> tuple[list[str], list[str]]:
    """The inputs' files that were not read, and warnings."""
    read = {absolute(str(file)) for file in session.files}
    unread = sorted(
        {file for source in sources for file in _files_of(source, read, session) if absolute(file) not in read}
    )
    if with_weights := [file for file in unread if paths.WEIGHTS.search(file) or _NUMBERING.search(Path(file).name)]:
        return unread, [f"not read, and so not in the output: {listed(with_weights)}"]
    return unread, []
