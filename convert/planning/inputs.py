"""Opening a job's inputs: a checkpoint, a pipeline's folders, and components to join."""

from dataclasses import dataclass
from pathlib import Path

from convert.options import Options
from convert.planning import compose
from convert.planning.checkpoint import weights_of
from convert.planning.layout import as_stored
from convert.planning.selection import Selection, select
from convert.remarks import Caution, Note, Remark
from convert.weights import Draft
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import InputError, TensorError, UsageError, blame
from readers.opening import paths
from readers.opening.pipelines import pipeline_folders
from readers.text import listed


@dataclass(frozen=True)
class Opened:
    """A pipeline has no one `selection`."""

    contents: Contents
    selection: Selection | None
    draft: Draft


def _checkpoint(source: str, options: Options, session: Session, whole_set: bool = False, folder: str = "") -> Opened:
    contents = paths.read_path(source, session, whole_set)
    with blame(source):
        selection = select(contents, options.key, options.all, options.ema)
        if not selection.tensors:
            where = f"under '{selection.key}'" if options.key else "in it"
            raise TensorError(f"there are no tensors {where}; `convert inspect --tree` shows what it holds")
    return Opened(contents, selection, weights_of(contents, selection, source, folder))


def _pipeline(source: str, folders: list[Path], options: Options, session: Session) -> Opened:
    if options.key or options.all or options.ema:
        raise UsageError("--key, --all and --ema are for one checkpoint; use --only, or name a subfolder", path=source)
    drafts: dict[str, Draft] = {}
    remarks: list[Remark] = []
    for folder in folders:
        if folder is folders[0] or paths.models_in(folder):
            drafts[folder.name] = _checkpoint(str(folder), Options(), session, folder=f"{folder.name}/").draft
        else:
            remarks.append(Caution(f"{folder} holds no weights, so the output lacks that component"))
    others = [path for path in paths.listing(Path(source)) if path.is_dir() and path not in folders]
    if names := [f"{path.name}/" for path in others if paths.models_in(path)]:
        remarks.append(Note(f"not joined, and converted one by one if needed: {listed(names)}"))
    draft = compose.pipeline(drafts).saying(*remarks)
    root = {tensor.name: tensor for tensor in as_stored(draft.weights)}
    return Opened(Contents("diffusers pipeline", root, flat=True), None, draft)


def open_input(source: str, options: Options, session: Session, whole_set: bool = False) -> Opened:
    """`whole_set` takes a shard for all its siblings."""
    if folders := pipeline_folders(source):
        return _pipeline(source, folders, options, session)
    return _checkpoint(source, options, session, whole_set)


def open_components(options: Options, session: Session) -> dict[str, Draft]:
    return {part: _checkpoint(path, Options(), session, whole_set=True).draft for part, path in options.joined.items()}


def open_contents(source: str, session: Session) -> Contents:
    """Everything in an input, before any selection."""
    if folders := pipeline_folders(source):
        return _pipeline(source, folders, Options(), session).contents
    return paths.read_path(source, session)


def refuse_unreadable(draft: Draft) -> None:
    for weight in draft.weights:
        if weight.unreadable:
            cause = f"{weight.unreadable}. --exclude leaves a tensor out"
            raise InputError(cause, path=weight.path, tensor=weight.source_name)
