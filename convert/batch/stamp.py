"""The record by which a batch knows that an output is its own, and up to date."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from convert.options import Options
from readers.blobs.blob import Blob
from readers.blobs.session import Session
from readers.errors import ConvertError
from readers.formats.gguf_file import plain
from readers.json_text import parse_json
from readers.opening import paths
from writers import output

KEY = "ckpt_convert.stamp"
VERSION = 1
ENDS_BYTES = 1 << 16


def _described(options: Options) -> dict[str, Any]:
    """Whatever changes the output, less any path. Defaults are left out, so a new option outdates nothing."""
    described = {
        "key": options.key,
        "all": options.all,
        "ema": options.ema,
        "include": options.include,
        "exclude": options.exclude,
        "strip_prefix": options.strip_prefix,
        "rename": [(pattern.pattern, text) for pattern, text in options.rename],
        "add_prefix": options.add_prefix,
        "type": options.type and options.type.name,
        "tensor_type_rules": [(pattern.pattern, request.name) for pattern, request in options.tensor_type_rules],
        "target": options.target != "auto" and options.target,
        "joined": list(options.joined),
        "only": options.only,
        "imatrix": bool(options.imatrix),
        "metadata": dict(options.metadata),
        "max_shard_size": options.max_shard_size,
        "ignore_checksums": options.ignore_checksums,
    }
    return {name: value for name, value in described.items() if value}


def _ends(file: Blob) -> bytes:
    """Most formats start with their header; a zip ends with its directory, checksums included."""
    return file.read(0, ENDS_BYTES) + file.read(max(ENDS_BYTES, file.size - ENDS_BYTES), ENDS_BYTES)


def make(options: Options, session: Session, listing: list[Any]) -> str:
    """`listing` has each tensor's name, type and shape: the header's content, however long it is."""
    files = [(file.size, hashlib.sha256(_ends(file)).hexdigest()) for file in session.files.values()]
    text = json.dumps([_described(options), files, listing], sort_keys=True)
    return json.dumps({"version": VERSION, "digest": hashlib.sha256(text.encode()).hexdigest()})


def read(destination: Path) -> str | None:
    """The stamp of a whole, readable output, if it has one of a version that we know."""
    try:
        with Session() as session:
            first, *_ = output.existing(destination, sharded=False) or [destination]
            text = plain(paths.read_path(os.fspath(first), session).metadata.get(KEY))
        record = parse_json(text, "its stamp") if isinstance(text, str) else None
    except ConvertError:
        return None
    return text if isinstance(record, dict) and record.get("version") == VERSION else None


def on_first_shard(destination: Path) -> bool:
    """Whether shards that have no index beside them carry a stamp."""
    shards = output.existing(destination, sharded=True)
    return bool(shards) and read(shards[0]) is not None
