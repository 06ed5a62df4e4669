"""The record of which weights of a file were guided. `verify` holds those to other codes than the nearest."""

import contextlib
import json
from collections.abc import Sequence

from convert.planning.layout import Entry
from readers.errors import InputError
from readers.json_text import parse_json
from readers.metadata import Metadata

KEY = "ckpt_convert.rounding"
VERSION = 1  # of the method: any change in the codes that it gives under the same scales is a new one


def guided_in(metadata: Metadata) -> set[str]:
    with contextlib.suppress(InputError):
        match parse_json(str(metadata.get(KEY, "{}")), KEY):
            case {"guided": list(names)}:
                return {name for name in names if isinstance(name, str)}
    return set()


def guided_among(entries: Sequence[Entry], source: Metadata) -> list[str]:
    """A copy stays what it was."""
    earlier = guided_in(source)
    own = (entry for entry in entries if entry.is_own)
    return [e.tensor.name for e in own if e.planned.is_guided or (e.planned.is_exact and e.source_name in earlier)]


def recorded(entries: Sequence[Entry], source: Metadata) -> dict[str, str]:
    names = guided_among(entries, source)
    return {KEY: json.dumps({"version": VERSION, "guided": names}, separators=(",", ":"))} if names else {}
