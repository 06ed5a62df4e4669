"""What a batch is to do: the models that it finds, less those whose outputs would destroy something."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from os.path import realpath
from pathlib import Path
from typing import NamedTuple

from convert.batches import stamp
from convert.batches.task import Outcome
from convert.folders import names
from convert.folders.plan import check_options
from convert.folders.source import is_model_folder
from convert.mirror import FoundModel, find_model_folders, find_models, outputs_of
from convert.options import FOLDER, Options
from readers.errors import InputError, OutputError
from readers.text import quoted
from writers.disk import folded
from writers.formats.format import Format
from writers.formats.safetensors_file import files_at


class Agenda(NamedTuple):
    places: dict[FoundModel, Path]  # the models to convert, and their outputs
    refused: list[Outcome]
    models: list[FoundModel]  # with the refused, and without earlier outputs that lie among them


def _resolved(place: Path) -> Path:
    """Through links to folders. A link in the output's own place is replaced, not followed."""
    return Path(realpath(place.parent), place.name)


def _refuse_shared_outputs(places: Mapping[FoundModel, Path]) -> None:
    sharing: dict[str, list[str]] = defaultdict(list)
    for model, place in places.items():
        sharing[folded(_resolved(place))].append(quoted(model.source))
    clashes = [f"{' and '.join(names)} -> {Path(place).name}" for place, names in sharing.items() if len(names) > 1]
    if clashes:
        cause = "nothing was converted, as these inputs would share an output; rename one, or give each its --out-dir:"
        raise OutputError(cause, choices=clashes)


def _sparing(inputs: Iterable[object], wanted: Agenda) -> Agenda:
    """Less the models whose outputs would replace one of the inputs."""
    agenda, real = wanted._replace(places={}), {realpath(file) for file in inputs if isinstance(file, Path)}
    for model, place in wanted.places.items():
        if any(realpath(file) in real for file in (place, *files_at(place, sharded=False))):
            reason = f"{place} is an input, which is never replaced; choose another --out-dir"
            agenda.refused.append(Outcome(model.source, str(place), "failed", reason))
        else:
            agenda.places[model] = place
    return agenda


def _of_files(sources: Sequence[str], folder: Path, format: Format) -> Agenda:
    models = find_models(sources, folder)
    found = outputs_of([model for model in models if not model.failure], folder, format)
    if not models:
        raise InputError("no checkpoints were found there", path=", ".join(sources))
    elsewhere = {model: place for model, place in found.items() if not model.is_at(place)}
    _refuse_shared_outputs(elsewhere)
    # Where the mirror is the source folder, the walk also finds the last run's outputs.
    wanted = set(map(_resolved, elsewhere.values()))
    in_place = {
        model: place
        for model, place in found.items()
        if model not in elsewhere and not (_resolved(place) in wanted and stamp.read(files_at(place, sharded=False)[0]))
    }
    reason = "it is in its output's place, and an input is never replaced"
    refused = [Outcome(model.source, str(place), "skipped", reason) for model, place in in_place.items()]
    refused += (Outcome(model.source, "", "failed", model.failure) for model in models if model.failure)
    models = [*elsewhere, *in_place]
    return _sparing((file for model in models for file in model.files), Agenda(elsewhere, refused, models))


def _of_folders(sources: Sequence[str], mirror: Path) -> Agenda:
    folders, loose = find_model_folders(sources, mirror)
    if not folders:
        cause = "no model folders were found there; for single checkpoints, pass --to safetensors"
        raise InputError(cause, path=", ".join(sources))
    places = {model: mirror / model.stem for model in folders}
    _refuse_shared_outputs(places)
    reason = "it is in no model folder; --to safetensors converts it"
    refused = [Outcome(source, "", "skipped", reason) for source in loose]
    return _sparing((Path(model.source) for model in folders), Agenda(places, refused, folders))


def make_agenda(sources: Sequence[str], mirror: Path, options: Options) -> Agenda:
    if options.to == FOLDER:
        check_options(options)
        return _of_folders(sources, mirror)
    return _of_files(sources, mirror, options.format_for(Path(f"model.{options.to}")))


def is_from_a_model_folder(outcome: Outcome) -> bool:
    """Whether `--to folder` would have given it its config."""
    source = Path(outcome.source)
    return is_model_folder(source) or bool(names.parse(source.name) and is_model_folder(source.parent))
