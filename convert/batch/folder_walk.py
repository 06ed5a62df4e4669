"""Finding the model folders among a batch's inputs, and the place of each in a mirror."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from convert.batch.walk import FoundModel
from convert.folders.source import SourceFolder, is_model_folder
from convert.folders.survey import weights_in
from readers.blobs.session import Session
from readers.errors import InputError
from readers.opening import paths


class Found(NamedTuple):
    """`loose` are the inputs that are in no model folder."""

    folders: list[FoundModel]
    loose: list[str]


def _model(folder: Path, stem: Path, mirror: Path) -> FoundModel | None:
    """None for a folder with a config and no weights of a library's."""
    try:
        with Session() as session:
            sizes = SourceFolder(str(folder), mirror, session).sizes
    except InputError:  # reported when it is converted, so that it stops nothing else
        return FoundModel(str(folder), stem, ())
    return FoundModel(str(folder), stem, tuple(folder / name for name in sizes)) if weights_in(sizes) else None


def _walk(folder: Path, inside: Path, mirror: Path, avoid: frozenset[str]) -> Iterator[FoundModel | str]:
    stem = inside if inside.name else Path(Path(os.path.abspath(folder)).name)
    if is_model_folder(folder) and (model := _model(folder, stem, mirror)):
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
            yield from _walk(path, inside / path.name, mirror, avoid)


def find_model_folders(sources: Sequence[str], mirror: Path) -> Found:
    folders: dict[str, FoundModel] = {}
    loose: list[str] = []
    for source in sources:
        if not os.path.lexists(source):  # a folder on the hub; or else converting it says so
            folders[source] = FoundModel(source, Path(Path(source).name.partition("@")[0]), ())
            continue
        avoid = frozenset({os.path.realpath(mirror)})
        for found in _walk(Path(source), Path(), mirror, avoid) if os.path.isdir(source) else [source]:
            if isinstance(found, str):
                loose.append(found)
            else:
                folders.setdefault(os.path.abspath(found.source), found)
    return Found(list(folders.values()), loose)
