"""What a batch is to do: the models that it finds, less those whose outputs would destroy something."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from os.path import realpath
from pathlib import Path
from typing import NamedTuple

from convert.batch import stamp
from convert.batch.task import Outcome
from convert.batch.walk import FoundModel, find_models
from readers.errors import InputError, OutputError
from readers.text import quoted
from writers import output
from writers.formats.format import Format
from writers.formats.safetensors_file import index_path


class Agenda(NamedTuple):
    places: dict[FoundModel, Path]  # the models to convert, and their outputs
    refused: list[Outcome]


def _resolved(place: Path) -> Path:
    """Through links to folders. A link in the output's own place is replaced, not followed."""
    return Path(realpath(place.parent), place.name)


def _is_in_place(model: FoundModel, place: Path) -> bool:
    return realpath(model.source) in (realpath(place), realpath(index_path(place)))


def refuse_shared_outputs(places: Mapping[FoundModel, Path]) -> None:
    sharing: dict[str, list[str]] = defaultdict(list)
    for model, place in places.items():
        sharing[os.path.normcase(_resolved(place))].append(quoted(model.source))
    clashes = [f"{' and '.join(names)} -> {Path(place).name}" for place, names in sharing.items() if len(names) > 1]
    if clashes:
        cause = "nothing was converted, as these inputs would share an output; rename one, or give each its --out-dir:"
        raise OutputError(cause, choices=clashes)


def over_an_input(model: FoundModel, place: Path) -> Outcome:
    reason = f"{place} is an input, which is never replaced; choose another --out-dir"
    return Outcome(model.source, str(place), "failed", reason)


def make_agenda(sources: Sequence[str], folder: Path, format: Format) -> Agenda:
    models = find_models(sources, folder)
    found = {model: model.output(folder, format) for model in models if not model.failure}
    if not models:
        raise InputError("no checkpoints were found there", path=", ".join(sources))
    elsewhere = {model: place for model, place in found.items() if not _is_in_place(model, place)}
    refuse_shared_outputs(elsewhere)
    # Where the mirror is the source folder, the walk also finds the last run's outputs.
    wanted = set(map(_resolved, elsewhere.values()))
    in_place = {
        model: place
        for model, place in found.items()
        if model not in elsewhere and not (_resolved(place) in wanted and stamp.read(place))
    }
    reason = "it is in its output's place, and an input is never replaced"
    agenda = Agenda({}, [Outcome(model.source, str(place), "skipped", reason) for model, place in in_place.items()])
    agenda.refused.extend(Outcome(model.source, "", "failed", model.failure) for model in models if model.failure)
    inputs = {realpath(file) for model in (*elsewhere, *in_place) for file in model.files if isinstance(file, Path)}
    for model, place in elsewhere.items():
        if any(realpath(file) in inputs for file in (place, *output.existing(place, sharded=False))):
            agenda.refused.append(over_an_input(model, place))
        else:
            agenda.places[model] = place
    return agenda
