"""Checking a mirror against the folder that it was made from."""

from pathlib import Path

from convert.batch.walk import find_models
from convert.checking.verify import Verdict, verify_pair
from convert.options import Options
from readers.errors import ConvertError, InputError
from readers.opening import paths
from writers.formats.known import FORMATS
from writers.output import existing
from writers.workers import Progress


def verify_mirror(source: str, folder: Path, options: Options, progress: Progress | None) -> list[Verdict]:
    """Each model in a folder against what `convert batch` wrote for it."""
    verdicts, models = [], find_models([source], folder)
    if not models:
        raise InputError("no checkpoints were found there", path=source)
    for model in models:
        if model.failure:
            raise InputError(model.failure, path=source)
        places = [model.output(folder, format) for format in FORMATS]
        places = [place for place in places if existing(place, sharded=False)]
        if not places and len(models) == 1 and paths.models_in(folder):
            places = [folder]  # one model, in a folder of its own
        if not places:
            verdicts.append(Verdict(model.source, None, ok=False, error=f"it has no output in {folder}"))
        for place in places:
            try:
                verdicts.append(verify_pair(model.source, str(place), options, progress, whole_set=True))
            except ConvertError as error:
                verdicts.append(Verdict(model.source, str(place), ok=False, error=str(error)))
    return verdicts
