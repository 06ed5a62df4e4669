"""Comparing an output's metadata with its plan's.

The output must have what the input or --metadata gave it. It may have more: a batch's stamp, or a --metadata that
`verify` was not told of. What we derive ourselves differs from release to release, and so fails nothing.
"""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convert.options import Options
from convert.planning.plan import Plan
from readers import structure
from readers.blobs.blob import Blob, MemoryBlob
from readers.blobs.session import Session
from readers.errors import InputError
from readers.json_text import parse_json
from readers.metadata import QUANTIZED_LAYERS, Metadata, describes_bytes
from readers.opening import detect
from readers.text import shorten
from writers.formats.gguf_file import ARCHITECTURE

_RECORDS = (structure.KEY, QUANTIZED_LAYERS)  # JSON without which the tensors mean less, or something else
_FRAMEWORK = "format"  # ours to set in safetensors, whatever the input had


@dataclass(frozen=True)
class KeyProblem:
    key: str
    problem: str


def _as_stored(plan: Plan, like: Blob) -> Metadata:
    """The plan's metadata as it reads back from a file of its format, which has types of its own, or only text."""
    (layout,) = plan.format.files(Path(), [[]], plan.metadata).values()
    return detect.read_blob(MemoryBlob(like, layout.header)).metadata


def _parsed(value: Any) -> Any:
    try:
        return parse_json(value, "metadata") if isinstance(value, str) else value
    except InputError:
        return value


def _pieces(value: Any) -> list[Any]:
    """The parts of which a message shows the first that differs: a list's items, a saved structure's entries."""
    match value:
        case {"nodes": list(nodes), **rest}:
            return [*(piece for node in nodes for piece in _pieces(node)), rest]
        case dict() if len(value) == 1:
            ((kind, content),) = value.items()
            return [kind, *(content if isinstance(content, list) else [content])]
        case list():
            return value
    return [value]


def _difference(expected: Any, found: Any) -> str | None:
    for ours, theirs in itertools.zip_longest(_pieces(expected), _pieces(found)):
        if repr(ours) != repr(theirs):  # tells 1 from 1.0 and True, and takes NaN for NaN
            return f"it has {shorten(repr(theirs), 80)} in place of {shorten(repr(ours), 80)}"
    return None


def _problem(key: str, expected: Metadata, found: Metadata) -> str | None:
    if key not in found:
        return "missing from the output"
    if key in expected.gguf_bytes and key in found.gguf_bytes:
        if expected.gguf_bytes[key] == found.gguf_bytes[key]:
            return None
        return _difference(expected[key], found[key]) or "its type has changed"
    if expected[key] == found[key]:
        return None
    if key in _RECORDS:
        return _difference(_parsed(expected[key]), _parsed(found[key]))
    return _difference(expected[key], found[key])


def compare_metadata(
    plan: Plan, found: Metadata, options: Options, session: Session
) -> tuple[list[KeyProblem], list[str]]:
    """Mismatches, and warnings."""
    problems: list[KeyProblem] = []
    warnings: list[str] = []
    is_labelled = plan.model is not None and plan.format.has_standard_keys and bool(plan.target.label(plan.model))
    expected = _as_stored(plan, next(iter(session.files.values())))
    for key in expected:
        is_asked = key in options.metadata
        if key == _FRAMEWORK and not plan.format.has_standard_keys:
            continue
        if describes_bytes(key) and key not in _RECORDS and not is_asked:
            continue
        # Earlier releases stored what --metadata gave as text, whatever the key's type.
        if is_asked and found.get(key) == options.metadata[key]:
            continue
        if not (problem := _problem(key, expected, found)):
            continue
        is_carried = key in plan.opened.contents.metadata and not (key == ARCHITECTURE and is_labelled)
        if is_asked or key in _RECORDS or (is_carried and key not in found):
            problems.append(KeyProblem(key, problem))
        elif is_carried:
            problems.append(KeyProblem(key, f"{problem}; if --metadata changed it, pass that here too"))
        elif key in found:
            warnings.append(f"metadata {key}: {problem}")
    return problems, warnings
