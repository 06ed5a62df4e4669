"""Sorting a source folder's files: weights to convert, small files to copy, and the rest."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from convert.folders import names
from convert.folders.names import WeightsFile, WeightsName
from convert.folders.source import CONFIG, PIPELINE_INDEX, Name, SourceFolder
from convert.report import FileLeftBehind
from readers.errors import InputError
from readers.opening import paths
from readers.text import listed, size_text

SMALL_BYTES = 100_000_000  # the largest tokenizers take a third of this

_TRAINING_FILE = re.compile(
    r"(optimizer|scheduler|scaler|rng_state|random_states|sampler|dl_state_dict|custom_checkpoint|training_args)"
    r"([-_.]\w+)*\.(pth?|bin|pkl)"
)
_TRAINING_FOLDER = re.compile(r"checkpoint-\d+|global_step\d+|optimizer_\d+")
_OTHER_RUNTIME = re.compile(
    r".*\.(h5|keras|msgpack|ot|onnx|onnx[._]data|ort|tflite|pb|mlmodel|gguf|pdparams)(\.index\.json)?|openvino_.*",
    re.IGNORECASE,
)
_LFS_POINTER = b"version https://git-lfs."

_TRAINING, _FOR_ANOTHER = "training state", "weights for another runtime"
_UNKNOWN = "weights under a name that no library looks for"


class Weights(NamedTuple):
    """One set of weights. `file` is the one to open: the whole, its index, or any of its shards."""

    name: WeightsName
    file: Name

    @property
    def folder(self) -> Name:
        return self.file.parent

    def files_in(self, output: Path) -> list[Path]:
        """What a loader would take for these weights in an output: a file, an index, shards. It opens the first."""
        place = output / self.folder
        found = (
            {place / each.name: names.parse(each.name) for each in paths.listing(place)} if os.path.isdir(place) else {}
        )
        loadable = [
            (file.preference, path)
            for path, file in found.items()
            if file and file.weights == self.name and not (file.is_pickle or file.is_misnamed)
        ]
        return [path for _, path in sorted(loadable)]


class Rest(NamedTuple):
    copied: list[Name]
    heads: list[Name]  # those of them that are checkpoints
    left: list[FileLeftBehind]
    warnings: list[str]


def _training_folder(name: Name) -> Name | None:
    return next((folder for folder in reversed(name.parents) if _TRAINING_FOLDER.fullmatch(folder.name)), None)


def weights_in(sizes: Collection[Name]) -> list[Weights]:
    """Each variant of each component, in the form that its library would load."""
    forms: dict[tuple[Name, WeightsName], dict[Name, WeightsFile]] = defaultdict(dict)
    for name in sizes:
        if (file := names.parse(name.name)) and not _training_folder(name):
            forms[name.parent, file.weights][name] = file
    found = [
        Weights(weights, min(files.items(), key=lambda pair: pair[1].preference)[0])
        for (_, weights), files in forms.items()
    ]
    return sorted(found, key=lambda each: (each.folder, each.name.stem.value, each.name.variant or ""))


def is_settings(name: Name) -> bool:
    return name.suffix == ".json" and not paths.INDEX.search(name.name)


def _why_left(name: Name, nbytes: int) -> str | None:
    if _TRAINING_FILE.fullmatch(name.name):
        return _TRAINING
    if _OTHER_RUNTIME.fullmatch(name.name):
        return _FOR_ANOTHER
    if names.parse(name.name):
        return "another form of weights that were converted"
    is_usable_as_it_is = name.suffix == ".safetensors" and nbytes <= SMALL_BYTES
    if (paths.WEIGHTS.search(name.name) or paths.INDEX.search(name.name)) and not is_usable_as_it_is:
        return _UNKNOWN
    return f"larger than {size_text(SMALL_BYTES)}" if nbytes > SMALL_BYTES else None


def _is_head(name: Name, source: SourceFolder) -> bool:
    """Whether it is a small checkpoint that a model's own code may open by name, and that would run no strange code."""
    if source.sizes[name] > SMALL_BYTES or paths.INDEX.search(name.name):
        return False
    try:
        contents = paths.read_path(source.address(name), source.session)
    except InputError:
        return False
    return all(contents.globals.values())


def _exports(sizes: Mapping[Name, int], weights: Collection[Weights]) -> set[Name]:
    """Subfolders such as `onnx/`, which hold the model for another runtime with its own copy of the small files."""
    ours = {folder for each in weights for folder in each.file.parents}
    return {Name(name.parts[0]) for name in sizes if name.parent.name and _OTHER_RUNTIME.fullmatch(name.name)} - ours


def _about_components(source: SourceFolder, weights: Collection[Weights]) -> Iterator[str]:
    have_weights = {each.folder for each in weights}
    for component in source.settings(Name(PIPELINE_INDEX)):
        if Name(component, CONFIG) in source.sizes and Name(component) not in have_weights:
            yield f"{component}/ has a config and no weights to convert, so the pipeline will not load without it"


def rest_of(
    source: SourceFolder,
    weights: Collection[Weights],
    read: Collection[Name],
    outdated: Collection[Name],
    takes_heads: bool,
) -> Rest:
    """`read` are the files that the weights were taken from, and `outdated` describe layers that were decoded."""
    exports = _exports(source.sizes, weights)
    copied: list[Name] = []
    heads: list[Name] = []
    left: dict[tuple[str, str], int] = defaultdict(int)
    for name, nbytes in source.sizes.items():
        if folder := _training_folder(name):
            left[f"{folder}/", _TRAINING] += nbytes
        elif Name(name.parts[0]) in exports:
            left[f"{name.parts[0]}/", _FOR_ANOTHER] += nbytes
        elif name in read:
            continue
        elif name in outdated:
            left[str(name), "its layers were decoded"] += nbytes
        elif (reason := _why_left(name, nbytes)) == _UNKNOWN and takes_heads and _is_head(name, source):
            heads.append(name)
        elif reason:
            left[str(name), reason] += nbytes
        else:
            copied.append(name)
    warnings = list(_about_components(source, weights))
    if unknown := [name for name, reason in left if reason == _UNKNOWN]:
        warnings.append(f"not in the new folder: {listed(unknown)}; if the model needs them, convert or copy them")
    if pointers := [str(name) for name in copied if source.open(name).read(0, len(_LFS_POINTER)) == _LFS_POINTER]:
        warnings.append(f"only Git LFS pointers: {listed(pointers)}; run `git lfs pull`, and convert again")
    left_behind = [FileLeftBehind(name, nbytes, reason) for (name, reason), nbytes in left.items()]
    return Rest(copied + heads, heads, left_behind, warnings)
