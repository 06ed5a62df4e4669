"""The record by which a batch knows that an output is its own, and up to date."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from convert.options import OPTIONS, Options
from convert.planning.plan import Plan
from convert.precision.mixes import TypeRequest
from readers.blobs.blob import Blob
from readers.blobs.session import Session
from readers.errors import ConvertError
from readers.json_text import parse_json
from readers.opening import paths
from writers import output

KEY = "ckpt_convert.stamp"
VERSION = 1
ENDS_BYTES = 1 << 16


def _as_text(value: object) -> str:
    """For what JSON has no form."""
    if isinstance(value, re.Pattern):
        return str(value.pattern)
    if isinstance(value, TypeRequest):
        return value.name
    raise TypeError(f"a stamp cannot record a {type(value).__name__}")


def _described(options: Options) -> dict[str, Any]:
    """Whatever changes the output, less any path. Defaults are left out, so a new option outdates nothing."""
    defaults, described = Options(), {}
    for name, option in OPTIONS.items():
        value = getattr(options, name)
        if option.changes_output and value != getattr(defaults, name):
            described[name] = True if option.is_input else value
    return described


def _ends(file: Blob) -> bytes:
    """Most formats start with their header; a zip ends with its directory, checksums included."""
    return file.read(0, ENDS_BYTES) + file.read(max(ENDS_BYTES, file.size - ENDS_BYTES), ENDS_BYTES)


def make(plan: Plan, options: Options, session: Session) -> str:
    # The header's content, however long it is.
    listing = [(entry.source_name, entry.source_type.name, entry.tensor.shape) for entry in plan.entries]
    files = [(file.size, hashlib.sha256(_ends(file)).hexdigest()) for file in session.files.values()]
    text = json.dumps([_described(options), files, listing], sort_keys=True, default=_as_text)
    return json.dumps({"version": VERSION, "digest": hashlib.sha256(text.encode()).hexdigest()})


def read(destination: Path) -> str | None:
    """The stamp of a whole, readable output, if it has one of a version that we know."""
    try:
        with Session() as session:
            first, *_ = output.existing(destination, sharded=False) or [destination]
            text = paths.read_path(os.fspath(first), session).metadata.get(KEY)
        record = parse_json(text, "its stamp") if isinstance(text, str) else None
    except ConvertError:
        return None
    return text if isinstance(record, dict) and record.get("version") == VERSION else None


def on_first_shard(destination: Path) -> bool:
    """Whether shards that have no index beside them carry a stamp."""
    shards = output.existing(destination, sharded=True)
    return bool(shards) and read(shards[0]) is not None
