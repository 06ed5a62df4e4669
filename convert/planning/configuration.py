"""The pass that carries what diffusers' configuration says into one file, or says that it is lost."""

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from convert.models.configuration import SCHEDULER, Config, Marker
from convert.models.parts import DIFFUSION, HEADER_CONFIG
from convert.remarks import Caution, Note
from convert.targets.verdict import Finding, no, unknown
from convert.weights import Draft, Origin, Weight
from readers.blobs.remote import places
from readers.blobs.remote.places import Place
from readers.opening.paths import pipeline_folders
from readers.schemes.scheme import UndecodableError
from readers.schemes.settings import object_in
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import Computed
from readers.text import listed, shorten


class Configured(NamedTuple):
    """A draft with its markers, and what else came of its configuration."""

    draft: Draft
    header: Mapping[str, str] = {}
    lost: Finding | None = None  # why a loader would run it otherwise than diffusers does


def _config_of(source: Place, joined: Collection[str]) -> Config:
    """Any other file may lie beside a stranger's config.json, so only diffusers' own names count."""
    if folders := pipeline_folders(source):
        folder = folders[0]
    elif places.is_dir(source):
        folder = source
    elif source.name.startswith("diffusion_pytorch_model"):
        folder = source.parent
    else:
        return {}
    if not (config := object_in(folder / "config.json")):
        return {}
    for name in joined if folders else ():
        config |= {f"{name}.{key}": value for key, value in object_in(source / name / "config.json").items()}
    whole = folder if isinstance(folder, places.RemotePath) else folder.absolute()
    is_in_pipeline = whole.name.startswith(("unet", "transformer"))
    scheduler = object_in(whole.parent / "scheduler" / "scheduler_config.json") if is_in_pipeline else {}
    return config | {SCHEDULER + key: value for key, value in scheduler.items()}


def _weight(name: str, marker: Marker, path: str) -> Weight:
    source = Computed("float32", lambda _, count: np.full(count, marker.value or 0))
    tensor = TensorStorage(name, DType.F32, (0,) if marker.value is None else (1,), source)
    return Weight(name, tensor, (Origin(path, marker.key, 0, tensor.dtype, 0),), tensor)


def _shown(value: Any) -> str:
    return shorten(json.dumps(value), 40)


def configured(draft: Draft, source: Place, may_mark: bool, written: Collection[str] | None = None) -> Configured:
    """`written` has the names of an output that is being verified, which an earlier release may have left unmarked."""
    model = draft.model
    if model is None or model.kind != DIFFUSION:
        return Configured(draft)
    try:
        config = _config_of(source, model.family.kept_apart)
    except UndecodableError as error:
        doubt = f"{error}, so the model's settings are not known"
        return Configured(draft.saying(Caution(doubt)) if may_mark else draft, lost=unknown(doubt))
    rules = model.family.configuration
    named = {(model.prefix if each.is_inside else "") + each.name: each for each in rules.markers(config)}
    lacking = {name: marker for name, marker in named.items() if name not in draft.shapes}
    keys = listed(dict.fromkeys(marker.key for marker in lacking.values()))
    result = Configured(draft)
    if not may_mark and rules.is_guessed:
        lacking = {}
    if lacking and not may_mark:
        return Configured(draft, lost=no(f"only its configuration has {keys}", "marks that"))
    if lacking and written is not None and not any(name in written for name in lacking):
        result = Configured(draft.saying(Caution(f"the output has no marker for {keys}; convert it again")))
    elif lacking:
        markers = Draft(tuple(_weight(name, marker, draft.weights[0].path) for name, marker in lacking.items()))
        result = Configured(
            (draft + markers).saying(Note(f"{listed(lacking)} was added, for the configuration's {keys}"))
        )
    if rules.for_header and config and may_mark:
        result = result._replace(header={HEADER_CONFIG: json.dumps({"transformer": rules.for_header(config)})})
    for key, found, assumed in rules.contradicted(config):
        cause = f"its configuration has {key} {_shown(found)}, and the loaders take {_shown(assumed)} for granted"
        return result._replace(draft=result.draft.saying(Caution(cause)) if may_mark else result.draft, lost=no(cause))
    return result
