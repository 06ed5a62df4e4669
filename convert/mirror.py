"""Finding the models in folders, and the place of each in a mirror of those folders."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from convert.folders.source import SourceFolder, is_model_folder
from convert.folders.survey import weights_in
from readers.blobs.remote import places
from readers.blobs.remote.links import absolute, concealed, is_url, revealed
from readers.blobs.remote.places import Place
from readers.blobs.session import Session
from readers.errors import ConvertError, InputError
from readers.formats import plain_pickle
from readers.opening import detect, distributed, paths, shards
from readers.opening.paths import pipeline_folders
from writers.disk import folded
from writers.formats.format import Format
from writers.formats.safetensors_file import index_path

# Beside every model that transformers' Trainer saves, and never with weights in them.
_TRAINER_STATE = ("training_args.bin", "scheduler.pt")


@dataclass(frozen=True)
class FoundModel:
    """`stem` is the output's path within the mirror, less its suffix. `files` are all that the model is made of."""

    source: str
    stem: Path
    files: tuple[Place, ...]
    nbytes: int = 0
    failure: str | None = None  # why its server could not be asked

    def output(self, folder: Path, format: Format) -> Path:
        return folder / self.stem.parent / f"{self.stem.name}{format.suffixes[0]}"

    def is_at(self, place: Path) -> bool:
        return os.path.realpath(self.source) in (os.path.realpath(place), os.path.realpath(index_path(place)))


def _suffix_of(model: FoundModel) -> str:
    if os.path.isdir(model.source):
        return "folder"
    names = (file.name for file in model.files if not paths.INDEX.search(file.name))
    return Path(next(names, "")).suffix[1:].lower() or "file"


def outputs_of(models: Sequence[FoundModel], mirror: Path, format: Format) -> dict[FoundModel, Path]:
    """`model.ckpt` beside `model.safetensors` gives `model-ckpt`. Namesakes from different folders still clash."""
    outputs = {model: model.output(mirror, format) for model in models}
    elsewhere = {model: place for model, place in outputs.items() if not model.is_at(place)}
    taken = set(map(folded, elsewhere.values()))
    namesakes: dict[tuple[str, str], list[FoundModel]] = defaultdict(list)
    for model, place in elsewhere.items():
        namesakes[os.path.dirname(model.source), folded(place)].append(model)
    for group in namesakes.values():
        # Workflows and previews go by the name of the file that programs load today.
        group.sort(
            key=lambda model: (f".{_suffix_of(model)}" not in format.suffixes, _suffix_of(model) != "safetensors")
        )
        for model in group[1:]:
            if concealed(model.source) == concealed(group[0].source):  # only a query tells them apart, and no name can
                continue
            stem = f"{outputs[model].stem}-{_suffix_of(model)}"
            names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
            free = (place for place in map(outputs[model].with_stem, names) if folded(place) not in taken)
            outputs[model] = next(free)
            taken.add(folded(outputs[model]))
    return outputs


def _file(path: Place, inside: Path) -> FoundModel:
    return FoundModel(places.pinned(path), inside / paths.stem_of(path.name), tuple(paths.files_of(path)))


def _is_shard(path: Place) -> bool:
    return shards.SHARD.search(path.name) is not None


def _looks_like_weights(path: Place) -> bool:
    try:
        with Session() as session:
            return detect.reader_for(session.open(path)) not in (None, plain_pickle)
    except InputError:
        return False


def _folder(folder: Place, inside: Path, avoid: set[str]) -> Iterator[FoundModel]:
    avoid = avoid | {os.path.realpath(str(folder))}  # a link may lead back up
    if (parts := pipeline_folders(folder)) or distributed.metadata_files(folder):
        files = tuple(file for part in parts or [folder] for file in paths.listing(part) if file.is_file())
        yield FoundModel(places.pinned(folder), inside if inside.name else Path(folder.resolve().name), files)
        return
    found = [_file(path, inside) for path in paths.models_in(folder) if path.name not in _TRAINER_STATE]
    yield from found
    taken = {file for model in found for file in model.files}
    for path in paths.listing(folder):
        if path.name.startswith(".") or path in taken or path.name in _TRAINER_STATE:
            continue
        if path.is_dir():
            if os.path.realpath(str(path)) not in avoid:
                try:
                    yield from _folder(path, inside / path.name, avoid)
                except InputError:  # reported when it is converted, so that it stops nothing else
                    yield FoundModel(places.pinned(path), inside / path.name, ())
        elif _looks_like_weights(path):
            yield _file(path, inside)


def _models_at(source: str, mirror: Path, session: Session) -> list[FoundModel]:
    path, member = paths.split_member(source, session)
    if places.is_dir(path):
        return list(_folder(path, Path(), {os.path.realpath(mirror)}))
    if member:
        return [
            FoundModel(source, Path(paths.stem_of(path.name), paths.stem_of(re.sub(r"[/\\*?]", "_", member))), (path,))
        ]
    return [_file(path, Path())]


def _models_or_failure(source: str, mirror: Path, session: Session) -> list[FoundModel]:
    try:
        return _models_at(source, mirror, session)
    except ConvertError as error:
        if not is_url(source):
            raise
        return [FoundModel(source, Path(), (), failure=error.args[0])]


def find_models(sources: Sequence[str], mirror: Path) -> list[FoundModel]:
    found: dict[str, FoundModel] = {}
    with Session() as session:
        for model in (model for source in sources for model in _models_or_failure(source, mirror, session)):
            # The shards of one set, given one by one, are still one model.
            identity = max(map(str, filter(_is_shard, model.files)), default=model.source)
            found.setdefault(revealed(absolute(identity)), model)
        return [replace(model, nbytes=sum(map(places.size_of, model.files))) for model in found.values()]


def _model_folder(folder: Path, stem: Path, mirror: Path) -> FoundModel | None:
    """None for a folder with a config and no weights of a library's."""
    try:
        with Session() as session:
            sizes = SourceFolder(str(folder), mirror, session).sizes
    except InputError:  # reported when it is converted, so that it stops nothing else
        return FoundModel(str(folder), stem, ())
    return FoundModel(str(folder), stem, tuple(folder / name for name in sizes)) if weights_in(sizes) else None


def _model_folders(folder: Path, inside: Path, mirror: Path, avoid: frozenset[str]) -> Iterator[FoundModel | str]:
    stem = inside if inside.name else Path(Path(os.path.abspath(folder)).name)
    if is_model_folder(folder) and (model := _model_folder(folder, stem, mirror)):
        yield model
        return
    avoid |= {os.path.realpath(folder)}  # a link may lead back up
    try:
        below = paths.listing(folder)
    except InputError:
        yield FoundModel(str(folder), stem, ())
        return
    yield from map(str, paths.models_in(folder))
    for path in below:
        if (
            isinstance(path, Path)
            and os.path.isdir(path)
            and not path.name.startswith(".")
            and os.path.realpath(path) not in avoid
        ):
            yield from _model_folders(path, inside / path.name, mirror, avoid)


def find_model_folders(sources: Sequence[str], mirror: Path) -> tuple[list[FoundModel], list[str]]:
    """Also gives the inputs that are in no model folder."""
    folders: dict[str, FoundModel] = {}
    loose: list[str] = []
    for source in sources:
        if not os.path.lexists(source):  # a folder on the hub; or else converting it says so
            folders[source] = FoundModel(source, Path(Path(source).name.partition("@")[0]), ())
            continue
        avoid = frozenset({os.path.realpath(mirror)})
        for found in _model_folders(Path(source), Path(), mirror, avoid) if os.path.isdir(source) else [source]:
            if isinstance(found, str):
                loose.append(found)
            else:
                folders.setdefault(os.path.abspath(found.source), found)
    return list(folders.values()), loose
