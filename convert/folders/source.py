"""The folder that a model folder is made from. Its listing and its small files are read here and nowhere else."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from readers import limits
from readers.blobs.blob import Blob
from readers.blobs.remote import places
from readers.blobs.remote.places import Place, RemotePath
from readers.blobs.session import Session
from readers.errors import blame, damaged
from readers.json_text import parse_json
from readers.opening import paths

Name: TypeAlias = PurePosixPath  # of a file, within the folder

CONFIG, PIPELINE_INDEX, ADAPTER_CONFIG = "config.json", "model_index.json", "adapter_config.json"
MARKS = (CONFIG, PIPELINE_INDEX, ADAPTER_CONFIG)


def is_model_folder(source: str | Path) -> bool:
    with Session() as session:
        folder = session.locate(source) if isinstance(source, str) else source
        return places.is_dir(folder) and any(places.is_file(folder / mark) for mark in MARKS)


def _identity(place: Place) -> str:
    return places.pinned(place) if isinstance(place, RemotePath) else os.path.realpath(place)


def _walk(folder: Place, inside: Name, avoid: frozenset[str]) -> Iterator[tuple[Name, int]]:
    avoid |= {_identity(folder)}  # a link may lead back up
    for path in paths.listing(folder):
        if path.name.startswith("."):
            continue
        if not places.is_dir(path):
            yield inside / path.name, places.size_of(path)
        elif _identity(path) not in avoid:
            yield from _walk(path, inside / path.name, avoid)


@dataclass(frozen=True)
class SourceFolder:
    """`output` is passed over, should it lie inside."""

    source: str
    output: Path
    session: Session

    @functools.cached_property
    def sizes(self) -> dict[Name, int]:
        """Every file at any depth, but for hidden ones. Links are followed, since the hub's cache is made of them."""
        return dict(_walk(self.session.locate(self.source), Name(), frozenset({os.path.realpath(self.output)})))

    def _place(self, name: Name) -> Place:
        return self.session.locate(self.source) / str(name)

    def address(self, name: Name) -> str:
        """The file as an IN."""
        return str(self._place(name))

    def open(self, name: Name) -> Blob:
        return self.session.open(self._place(name))

    def was_opened(self, name: Name) -> bool:
        return self._place(name) in self.session.files

    def settings(self, name: Name) -> dict[str, Any]:
        """The object in a JSON file; an empty one if there is no such file."""
        if name not in self.sizes:
            return {}
        file = self.open(name)
        with blame(self.address(name)):
            limits.check(file.size, limits.HEADER_BYTES, "bytes in a config")
            parsed = parse_json(file.read(0, file.size), "it")
            if not isinstance(parsed, dict):
                raise damaged("it is no JSON object")
        return parsed
