"""Checking a model folder against the folder that it was made from."""

import os
from dataclasses import replace
from pathlib import Path

from convert.checking.verify import Verdict, verify_pair
from convert.folders import survey
from convert.folders.plan import MARK, FolderPlan, Part, plan_folder, weights_and_options
from convert.folders.source import Name, SourceFolder, is_model_folder
from convert.models.tied_names import Tied
from convert.options import Options
from convert.planning import tied
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import ConvertError, InputError
from readers.opening import paths
from writers.folder import holds
from writers.workers import Progress


def _readable(file: Path, session: Session) -> Contents | None:
    try:
        contents = paths.read_path(str(file), session)
    except InputError:
        return None
    return contents if contents.flat else None


def is_ours(source: str, output: Path) -> bool:
    """Whether `output` was written as a model folder, and is not just a place where converted files were put."""
    if not (is_model_folder(source) and os.path.isdir(output)):
        return False
    with Session() as session:
        weights = survey.weights_in(SourceFolder(source, output, session).sizes)
        written = (_readable(file, session) for each in weights for file in each.files_in(output))
        return any(contents and MARK in contents.metadata for contents in written)


def _verify_part(
    part: Part, output: Path, written: Contents | None, asked: Options, progress: Progress | None
) -> Verdict:
    source, name = part.plan.source, part.weights.name
    place = output / part.weights.folder
    found = [file for file in part.weights.files_in(output) if file.name in (name.file_name, name.index_name)]
    if not found:
        return Verdict(
            source, str(place / name.file_name), ok=False, error=f"{place / name.file_name}: missing from the output"
        )
    options = part.options
    if asked.tied is None and written and not tied.is_recorded(written.metadata.items(), written.root):
        options = replace(options, tied=Tied.ALL)
    try:
        return verify_pair(source, str(found[0]), options, progress, whole_set=True)
    except ConvertError as error:
        return Verdict(source, str(found[0]), ok=False, error=str(error))


def _verify_small_files(plan: FolderPlan, output: Path) -> Verdict:
    verdict = Verdict(plan.source.source, str(output), checked=len(plan.small_files), warnings=plan.warnings)
    problems = []
    for name, layout in plan.small_files.items():
        if not os.path.exists(output / name):
            verdict.missing.append(str(name))
        elif not holds(output / name, layout):
            problems.append(f"{name}: differs from what the input gives")
    verdict.error = "\n".join(problems) or None
    verdict.ok = not (problems or verdict.missing)
    verdict.unread_files = [plan.source.address(Name(left.name)) for left in plan.left]
    return verdict


def verify_folder(source: str, output: Path, options: Options, progress: Progress | None) -> list[Verdict]:
    """One verdict for each set of weights, and a last one for the small files."""
    with Session(ignore_checksums=options.ignore_checksums) as session:
        folder = SourceFolder(source, output, session)
        written = {
            weights: contents
            for weights in weights_and_options(folder, options)
            for file in weights.files_in(output)[:1]
            if (contents := _readable(file, session))
        }
        # Types that were asked for are held to. Otherwise the config must be true of the types that are there.
        types = {weights: {name: t.dtype for name, t in contents.root.items()} for weights, contents in written.items()}
        plan = plan_folder(folder, options, None if options.type_requests else types)
        verdicts = [_verify_part(part, output, written.get(part.weights), options, progress) for part in plan.parts]
        return [*verdicts, _verify_small_files(plan, output)]
