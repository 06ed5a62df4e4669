"""Finding the models in folders, and the place of each in a mirror of those folders."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from readers.blobs.remote import places
from readers.blobs.remote.links import absolute, is_url, revealed
from readers.blobs.remote.places import Place
from readers.blobs.session import Session
from readers.errors import ConvertError, InputError
from readers.formats import plain_pickle
from readers.opening import detect, distributed, paths, shards
from readers.opening.pipelines import pipeline_folders
from writers.formats.format import Format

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
