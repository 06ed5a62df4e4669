"""The folder that a model folder is made from. Its listing and its small files are read here and nowhere else."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from readers import limits
from readers.blobs.blob import Blob
from readers.blobs.session import Session
from readers.errors import blame, damaged
from readers.json_text import parse_json
from readers.opening import paths

Name: TypeAlias = PurePosixPath  # of a file, within the folder

CONFIG, PIPELINE_INDEX, ADAPTER_CONFIG = "config.json", "model_index.json", "adapter_config.json"
MARKS = (CONFIG, PIPELINE_INDEX, ADAPTER_CONFIG)


def is_model_folder(source: str | Path) -> bool:
    return any(os.path.isfile(Path(source, mark)) for mark in MARKS)


def _walk(folder: Path, inside: Name, avoid: frozenset[str]) -> Iterator[tuple[Name, int]]:
    avoid |= {os.path.realpath(folder)}  # a link may lead back up
    for path in paths.listing(folder):
        if path.name.startswith("."):
            continue
        if not os.path.isdir(path):
            yield inside / path.name, os.path.getsize(path) if os.path.exists(path) else 0
        elif os.path.realpath(path) not in avoid:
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
        return dict(_walk(Path(self.source), Name(), frozenset({os.path.realpath(self.output)})))

    def address(self, name: Name) -> str:
        """The file as an IN."""
        return str(Path(self.source, name))

    def open(self, name: Name) -> Blob:
        return self.session.open(Path(self.source, name))

    def was_opened(self, name: Name) -> bool:
        return Path(self.source, name) in self.session.files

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
