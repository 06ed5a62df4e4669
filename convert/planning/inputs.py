"""Opening a job's inputs, and gathering the tensors selected from them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convert import scaled
from convert.items import Item, Remarks
from convert.options import Options
from convert.planning import compose
from convert.planning.selection import Selection, select
from readers import structure
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import InputError, TensorError, UsageError, blame
from readers.formats.gguf_file import plain
from readers.json_text import parse_json
from readers.opening import paths
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import Computed
from readers.text import counted, listed
from readers.tree import Unreadable

_NOTHING = TensorStorage("", DType.F32, (0,), Computed("float32", lambda *_: NotImplemented))
_DEEPSPEED_KEYS = {"param_shapes", "ds_version", "ds_config"}


@dataclass
class Gathered:
    """`selection` is that of the main input, where it is a single checkpoint."""

    contents: Contents
    selection: Selection | None
    items: list[Item]


def unusual_names(contents: Contents) -> list[str]:
    return [name for name, ordinary in contents.globals.items() if not ordinary]


def _refuse_placeholders(contents: Contents, items: list[Item], remarks: Remarks) -> None:
    weights = [item for item in items if item.name.endswith(".weight") and not item.unreadable]
    empty = [item for item in weights if item.tensor.shape == (0,)]
    marked = isinstance(contents.root, dict) and not _DEEPSPEED_KEYS.isdisjoint(contents.root)
    cause = (
        "an empty placeholder, as DeepSpeed ZeRO-3 leaves; the weights are in the optimizer files, "
        "so run the zero_to_fp32.py in the checkpoint's folder and convert what that writes"
    )
    if empty and (marked or 1 < len(empty) > len(weights) / 2):
        for item in empty:
            item.unreadable = f"it is {cause}"
    elif empty:
        remarks.warnings.append(f"{empty[0].name} has no elements; it may be {cause}")


def _note_forms(items: list[Item], remarks: Remarks) -> None:
    for flag, becomes in (("quantized", "decoded to F32"), ("sparse", "made dense")):
        if names := [item.name for item in items if flag in item.tensor.saved.flags]:
            remarks.notes.append(f"{counted(len(names), flag + ' tensor')} {becomes}: {listed(names, 3)}")
    if names := [i.name for i in items if i.tensor.saved.dtype and "quantized" not in i.tensor.saved.flags]:
        remarks.notes.append(f"opaque or sub-byte types are taken as whole integers: {listed(names, 3)}")


def _open(source: str, options: Options, session: Session, remarks: Remarks, whole_set: bool = False) -> Gathered:
    contents = paths.read_path(source, session, whole_set)
    with blame(source):
        chosen = select(contents, options.key, options.all, options.ema)
        if not chosen.tensors:
            where = f"under '{chosen.key}'" if options.key else "in it"
            raise TensorError(f"there are no tensors {where}; `convert inspect --tree` shows what it holds")
    items = []
    for name, tensor in chosen.tensors:
        cause, tensor = (tensor.cause, _NOTHING) if isinstance(tensor, Unreadable) else (None, tensor)
        items.append(Item(name, name, tensor, tensor.dtype, tensor.dtype, unreadable=cause, path=source))
    remarks.left += chosen.remarks.left
    remarks.notes += chosen.remarks.notes
    if unusual := unusual_names(contents):
        remarks.notes.append(f"named in the file, and not run: {listed(unusual, 12)}")
    _refuse_placeholders(contents, items, remarks)
    _note_forms(items, remarks)
    scaled.find_schemes(items)
    return Gathered(contents, chosen, items)


def pipeline_folders(source: str | Path) -> list[Path]:
    """The component folders of a diffusers pipeline, the diffusion model first; none for anything else."""
    if not os.path.isdir(source):
        return []
    mains = [Path(source, name) for name in ("unet", "transformer") if os.path.isdir(Path(source, name))]
    rest = [path for path in paths.listing(Path(source)) if path.name == "vae" or path.name.startswith("text_encoder")]
    rest = [path for path in rest if path.is_dir()]
    configured = any((folder / "config.json").exists() for folder in mains) or Path(source, "model_index.json").exists()
    usual = any(any(folder.glob("diffusion_pytorch_model*")) for folder in mains)
    return mains[:1] + rest if mains and (configured or usual) else []


def _open_pipeline(source: str, folders: list[Path], options: Options, session: Session, remarks: Remarks) -> Gathered:
    if options.key or options.all or options.ema:
        raise UsageError("--key, --all and --ema are for one checkpoint; use --only, or name a subfolder", path=source)
    opened = {}
    for folder in folders:
        if folder is folders[0] or paths.models_in(folder):
            opened[folder.name] = _open(str(folder), Options(), session, remarks)
        else:
            remarks.warnings.append(f"{folder} holds no weights, so the output lacks that component")
    others = [p.name for p in paths.listing(Path(source)) if p.is_dir() and p not in folders and paths.models_in(p)]
    if others:
        remarks.notes.append(f"not joined, and converted one by one if needed: {listed(name + '/' for name in others)}")
    for name, part in opened.items():
        for item in part.items:
            item.origin = f"{name}/{item.origin}"
    items = compose.pipeline({name: part.items for name, part in opened.items()}, remarks)
    return Gathered(Contents("diffusers pipeline", {item.name: item.tensor for item in items}, flat=True), None, items)


def gather(source: str, options: Options, session: Session, remarks: Remarks, whole_set: bool = False) -> Gathered:
    if folders := pipeline_folders(source):
        main = _open_pipeline(source, folders, options, session, remarks)
    else:
        main = _open(source, options, session, remarks, whole_set)
    if options.joined:
        parts = {part: _open(path, Options(), session, remarks, True).items for part, path in options.joined.items()}
        main.items = compose.join(main.items, parts, remarks)
    if options.only:
        main.items = compose.only(main.items, options.only, remarks)
    return main


def open_contents(source: str, session: Session) -> Contents:
    """Everything in an input, before any selection."""
    if folders := pipeline_folders(source):
        return _open_pipeline(source, folders, Options(), session, Remarks()).contents
    return paths.read_path(source, session)


def refuse_unreadable(items: list[Item]) -> None:
    for item in items:
        if item.unreadable:
            raise InputError(f"{item.unreadable}. --exclude leaves a tensor out", path=item.path, tensor=item.origin)


def saved_object(contents: Contents) -> Any:
    """The nesting that was saved, also for a file that `--all` flattened."""
    if described := plain(contents.metadata.get(structure.KEY)):
        return structure.restore(parse_json(str(described), "its saved structure"), contents.root)
    return contents.root
