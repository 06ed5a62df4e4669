"""The record by which a batch knows that an output is its own, what it was made from, and whether it is up to date.

It holds only digests, so that no path or time can be read from an output.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from convert.mixes import TypeRequest
from convert.options import OPTIONS, Options
from convert.planning.output import OutputPlan, Part
from convert.version import VERSION as RELEASE
from readers.blobs.files import FileBlob
from readers.blobs.remote.blob import RemoteBlob
from readers.blobs.session import Session
from readers.errors import ConvertError
from readers.json_text import parse_json
from readers.opening import paths
from writers.formats.safetensors_file import SMALL_FILES, STAMP

VERSION = 2
ENDS_BYTES = 1 << 16


class Stamp(NamedTuple):
    """Version 1 has only a `digest`, of other facts, so its outputs are ours and out of date."""

    version: int
    digest: str | None  # of all that decides the output
    place: str | None  # of the way from the output to its source
    inputs: str | None  # of the input files as they were
    small_files: Mapping[str, str] = {}  # of each as it was written. One that has been edited since is no longer ours
    errors: str | None = None  # those that a ladder measured as it wrote the file

    def as_metadata(self, is_folder: bool) -> dict[str, str]:
        record = {key: value for key, value in self._asdict().items() if value is not None}
        files = {SMALL_FILES: json.dumps(record.pop("small_files"))}
        return {STAMP: json.dumps(record)} | (files if is_folder else {})

    def has_source_of(self, other: "Stamp") -> bool:
        """An input may be replaced in its place, or be moved as it is. Version 1 did not record its source."""
        return self.version == 1 or self.place == other.place or self.inputs == other.inputs


def _as_text(value: object) -> str:
    """For what JSON has no form."""
    if isinstance(value, re.Pattern):
        return str(value.pattern)
    if isinstance(value, TypeRequest):
        return value.name
    raise TypeError(f"a stamp cannot record a {type(value).__name__}")


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=_as_text).encode()).hexdigest()


def _described(options: Options) -> dict[str, Any]:
    """Whatever changes the output, less any path."""
    defaults, described = Options(), {}
    for name, option in OPTIONS.items():
        value = getattr(options, name)
        if option.changes_output and value != getattr(defaults, name):
            described[name] = option.with_paths(value, lambda _: True) if option.is_input else value
    return described


def _state(file: FileBlob | RemoteBlob) -> tuple[object, ...]:
    """No program can set the change time, so it tells a file from one that was moved or copied over it.

    The ends are for file systems with coarse times: most formats start with their header, and a zip ends with its
    checksums. The inode is left out, since some file systems number their files anew at each mount.
    """
    ends = file.read(0, ENDS_BYTES) + file.read(max(ENDS_BYTES, file.size - ENDS_BYTES), ENDS_BYTES)
    if isinstance(file, RemoteBlob):
        return file.size, file.version, hashlib.sha256(ends).hexdigest()
    return file.size, file.status.st_mtime_ns, file.status.st_ctime_ns, hashlib.sha256(ends).hexdigest()


def _way(destination: Path, source: Path) -> str:
    """The same from any working folder, and wherever the two are mounted."""
    # A link to a file is itself the source, as in a model hub's cache, where it leads to each new revision.
    real = source.resolve() if source.is_dir() else source.parent.resolve() / source.name
    try:
        return Path(os.path.relpath(real, destination.parent.resolve())).as_posix()
    except ValueError:  # on another drive
        return real.as_posix()


def make(plan: OutputPlan, part: Part, options: Options, session: Session) -> Stamp:
    destination = plan.destination.path
    source, member = paths.split_member(plan.source, session)
    inputs = _digest(list(map(_state, session.files.values())), member)
    listing = [(entry.tensor.name, entry.tensor.dtype.name, entry.tensor.shape) for entry in part.plan.entries]
    # Any release may have corrected what it writes.
    digest = _digest(RELEASE, _described(options), inputs, listing)
    way = _way(destination, source) if isinstance(source, Path) else source.store.lasting_name(source.parts) or inputs
    return Stamp(VERSION, digest, _digest(way, member), inputs)


def read(path: Path) -> Stamp | None:
    """That of a file or a whole set of shards, if it can be read and is of a version that we know."""
    try:
        with Session() as session:
            metadata = paths.read_path(os.fspath(path), session).metadata
        record, files = (parse_json(str(metadata.get(key, "{}")), key) for key in (STAMP, SMALL_FILES))
    except ConvertError:
        return None
    if not isinstance(record, dict) or record.get("version") not in (1, VERSION):
        return None
    digests = record.get("digest"), record.get("place"), record.get("inputs")
    return Stamp(record["version"], *digests, files if isinstance(files, dict) else {}, record.get("errors"))
