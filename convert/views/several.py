"""`convert inspect` on many models: a line for each."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from convert.mirror import find_models
from convert.options import Options
from convert.views.listing import table
from convert.views.overview import overview
from readers.errors import ConvertError, InputError
from readers.opening import distributed, paths
from readers.opening.paths import pipeline_folders
from readers.text import counted, size_text


def _is_one_model(folder: Path) -> bool:
    """Whether a conversion would take the folder as one model."""
    try:
        return bool(pipeline_folders(folder) or distributed.metadata_files(folder) or paths.model_of(folder))
    except InputError:
        return False


def models_among(sources: Sequence[str]) -> list[str] | None:
    """The models in these files and folders; none if they are just one, which then gets the whole screen."""
    found = []
    for source in sources:
        if os.path.isdir(source) and not _is_one_model(Path(source)):
            found += [model.source for model in find_models([source], Path(os.devnull))] or [source]
        else:
            found.append(source)
    return None if found == list(sources[:1]) else found


def overviews(models: Sequence[str], options: Options) -> list[dict[str, Any]]:
    """For each model, the fields of its overview, or its `source` and an `error`."""
    results = []
    for source in models:
        try:
            results.append(overview(source, options, with_tree=False) | {"error": None})
        except ConvertError as error:
            error.path = None if error.path == source else error.path
            results.append({"source": source, "error": " ".join(str(error).split("\n"))})
    return results


def _damage(facts: dict[str, Any]) -> str | None:
    if facts["error"] or not facts["unreadable"]:
        return facts["error"]  # type: ignore[no-any-return]
    first = facts["unreadable"][0]
    return f"{counted(len(facts['unreadable']), 'tensor')} cannot be read, as {first['name']}: {first['cause']}"


def _main_type(facts: dict[str, Any]) -> str:
    """The one with the most values. A scheme goes by its own name, and not by that of its codes."""
    packed = sum(scheme["parameters"] for scheme in facts["schemes"])
    return str(facts["schemes"][0]["name"] if 2 * packed > facts["parameters"] else next(iter(facts["types"]), ""))


def _row(facts: dict[str, Any]) -> tuple[str, ...]:
    if facts["error"]:
        return facts["source"], "UNREADABLE", "", ""
    model = "UNREADABLE" if facts["unreadable"] else facts["model"] or facts["format"]
    return facts["source"], model, _main_type(facts), size_text(facts["nbytes"])


def _by_folder(results: Sequence[dict[str, Any]]) -> Iterator[str]:
    """For a terminal, where a whole path does not fit beside the rest."""
    rows: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for source, *facts in map(_row, results):
        folder, name = os.path.split(source.rstrip("/"))
        rows[folder or os.curdir].append((name, *facts))
    for folder, own in rows.items():
        yield folder
        yield from table(own, "<<<>")


def lines(results: Sequence[dict[str, Any]], is_terminal: bool) -> Iterator[str]:
    yield from _by_folder(results) if is_terminal else table(list(map(_row, results)), "<<<>")
    yield from (f"{facts['source']}: {damage}" for facts in results if (damage := _damage(facts)))
    yield f"{counted(len(results), 'model')}, {size_text(sum(facts.get('nbytes', 0) for facts in results))}"
