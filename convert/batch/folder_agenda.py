"""What `batch --to folder` is to do."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from convert.batch.agenda import Agenda, over_an_input, refuse_shared_outputs
from convert.batch.folder_walk import find_model_folders
from convert.batch.task import Outcome
from convert.folders import names
from convert.folders.plan import check_options
from convert.folders.source import is_model_folder
from convert.options import Options
from readers.errors import InputError


def make_folder_agenda(sources: Sequence[str], mirror: Path, options: Options) -> Agenda:
    check_options(options)
    folders, loose = find_model_folders(sources, mirror)
    if not folders:
        cause = "no model folders were found there; for single checkpoints, pass --to safetensors"
        raise InputError(cause, path=", ".join(sources))
    places = {model: mirror / model.stem for model in folders}
    refuse_shared_outputs(places)
    reason = "it is in no model folder; --to safetensors converts it"
    agenda = Agenda({}, [Outcome(source, "", "skipped", reason) for source in loose])
    inputs = {os.path.realpath(model.source) for model in folders}
    for model, place in places.items():
        if os.path.realpath(place) in inputs:
            agenda.refused.append(over_an_input(model, place))
        else:
            agenda.places[model] = place
    return agenda


def from_model_folders(outcomes: Iterable[Outcome]) -> list[str]:
    """The sources that `--to folder` would have given their configs."""

    def is_in_one(source: Path) -> bool:
        return is_model_folder(source) or bool(names.parse(source.name) and is_model_folder(source.parent))

    return [outcome.source for outcome in outcomes if is_in_one(Path(outcome.source))]
