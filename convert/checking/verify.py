"""`convert verify`: what there is to check, from its one or two paths. `files.py` checks each file."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from convert.checking.expected import as_written
from convert.checking.files import Verdict, verify_file, verify_pair
from convert.folders import survey
from convert.folders.plan import MARK, WITHOUT_HEADS, plan_folder
from convert.folders.source import Name, SourceFolder, is_model_folder
from convert.mirror import find_model_folders, find_models, outputs_of
from convert.models.tied_names import Tied
from convert.options import Options
from convert.planning import tied
from convert.planning.output import OutputPlan, Part
from convert.precision.chooser import Written
from readers.blobs.remote.links import is_url
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import ConvertError, InputError
from readers.opening import paths
from writers.formats.known import FORMATS
from writers.formats.safetensors_file import files_at


class Verdicts(NamedTuple):
    each: list[Verdict]
    are_of_folders: bool = False

    @property
    def ok(self) -> bool:
        return all(verdict.ok for verdict in self.each)

    @property
    def for_json(self) -> Any:
        return {"ok": self.ok, "results": self.each} if self.are_of_folders else self.each[0]


def _failed(source: str, output: Path | None, cause: object) -> Verdict:
    return Verdict(source, str(output) if output else None, ok=False, error=str(cause))


def _one_of_many(source: str, output: Path, options: Options) -> Verdict:
    try:
        return verify_pair(source, str(output), options, whole_set=True)
    except ConvertError as error:
        return _failed(source, output, error)


def _readable(files: list[Path], session: Session) -> Iterator[Contents]:
    for file in files:
        try:
            contents = paths.read_path(str(file), session)
        except InputError:
            continue
        if contents.flat:
            yield contents


def _mark_of(source: str, output: Path) -> object:
    """None unless `output` was written as a model folder, and is not just a place where converted files were put."""
    if not (is_model_folder(source) and os.path.isdir(output)):
        return None
    with Session() as session:
        weights = survey.weights_in(SourceFolder(source, output, session).sizes)
        files = (found for each in weights for found in _readable(each.files_in(output), session))
        return next((found.metadata[MARK] for found in files if MARK in found.metadata), None)


def _of_part(part: Part, asked: Options, session: Session) -> Verdict:
    found = [file for file in part.earlier() if file in (part.path, part.index)]
    if not found:
        return _failed(part.plan.source, part.path, f"{part.path}: missing from the output")
    options = part.options
    for written in _readable(found[:1], session):
        if asked.tied is None and not tied.is_recorded(written.metadata.items(), written.root):
            options = replace(options, tied=Tied.ALL)
    return _one_of_many(part.plan.source, found[0], options)


def _of_small_files(plan: OutputPlan, session: Session) -> Verdict:
    output = plan.destination.path
    verdict = Verdict(plan.source, str(output), checked=len(plan.small_files), warnings=plan.warnings)
    problems = []
    for path, layout in plan.small_files.items():
        name = path.relative_to(output).as_posix()
        if not os.path.exists(path):
            verdict.missing.append(name)
        elif not layout.is_in(path):
            problems.append(f"{name}: differs from what the input gives")
    verdict.error = "\n".join(problems) or None
    verdict.ok = not (problems or verdict.missing)
    verdict.unread_files = [SourceFolder(plan.source, output, session).address(Name(left.name)) for left in plan.left]
    return verdict


def _of_model_folder(source: str, output: Path, options: Options) -> list[Verdict]:
    """One verdict for each set of weights, and a last one for the small files."""

    def written(weights: survey.Weights) -> Written | None:
        """Types that were asked for are held to. Otherwise the config must be true of the types that are there."""
        found = None if options.type_requests else next(_readable(weights.files_in(output)[:1], session), None)
        return as_written(found, source) if found else None

    with Session(ignore_checksums=options.ignore_checksums) as session:
        plan = plan_folder(source, output, options, session, written, _mark_of(source, output) != WITHOUT_HEADS)
        return [*(_of_part(part, options, session) for part in plan.parts), _of_small_files(plan, session)]


def _of_mirror_of_files(source: str, mirror: Path, options: Options) -> Iterator[Verdict]:
    models = find_models([source], mirror)
    if not models:
        raise InputError("no checkpoints were found there", path=source)
    by_format = [outputs_of(models, mirror, format) for format in FORMATS]
    for model in models:
        if model.failure:
            raise InputError(model.failure, path=source)
        places = [outputs[model] for outputs in by_format if files_at(outputs[model], sharded=False)]
        if not places and len(models) == 1 and paths.models_in(mirror):
            places = [mirror]  # one model, in a folder of its own
        if not places:
            yield _failed(model.source, None, f"it has no output in {mirror}")
        yield from (_one_of_many(model.source, place, options) for place in places)


def _of_folders(source: str, output: Path, options: Options) -> list[Verdict]:
    """`output` is a model folder, a mirror of model folders, or a mirror of files."""
    if _mark_of(source, output):
        return _of_model_folder(source, output, options)
    folders, loose = ([], []) if is_url(source) else find_model_folders([source], output)
    places = {model.source: output / model.stem for model in folders}
    if not any(_mark_of(folder, place) for folder, place in places.items()):
        return list(_of_mirror_of_files(source, output, options))
    verdicts: list[Verdict] = []
    for folder, place in places.items():
        try:
            if os.path.isdir(place):
                verdicts += _of_model_folder(folder, place, options)
            else:
                verdicts.append(_failed(folder, None, f"it has no output in {output}"))
        except ConvertError as error:
            verdicts.append(_failed(folder, place, error))
    verdicts[-1].unread_files += loose
    return verdicts


def verify(source: str, output: str | None, options: Options) -> Verdicts:
    if output is None:
        return Verdicts([verify_file(source, options)])
    if (os.path.isdir(source) or is_url(source)) and os.path.isdir(output):
        return Verdicts(_of_folders(source, Path(output), options), are_of_folders=True)
    return Verdicts([verify_pair(source, output, options)])
