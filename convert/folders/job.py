"""One model folder, from its plan to the finished folder."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from convert.checking import compare
from convert.folders.plan import FolderPlan, plan_folder
from convert.folders.source import SourceFolder
from convert.job import guarded, input_statuses
from convert.options import FOLDER, Options
from convert.planning.reads import temporary_room
from convert.planning.reporting import report_of
from convert.precision.labels import about_name
from convert.report import Report
from readers.blobs.session import Session
from readers.errors import OutputError, blame
from writers import folder
from writers.formats.layout import Layout
from writers.workers import Progress


def session_for(options: Options, destination: Path) -> Session:
    return Session(ignore_checksums=options.ignore_checksums, spill_folder=folder.nearest_existing(destination))


def run(source: str, destination: Path, options: Options, progress: Progress | None = None) -> Report:
    started = time.perf_counter()
    with session_for(options, destination) as session:
        plan = plan_folder(SourceFolder(source, destination, session), options)
        return carry_out(plan, destination, options, progress, started, lambda _: options.force)


def carry_out(
    plan: FolderPlan,
    destination: Path,
    options: Options,
    progress: Progress | None,
    started: float,
    may_replace: Callable[[Path], bool],
) -> Report:
    session = plan.source.session
    by_part = [part.files(destination) for part in plan.parts]
    small_files = {destination / name: layout for name, layout in plan.small_files.items()}
    order = folder.Order(
        destination,
        small_files,
        {path: guarded(layout) for files in by_part for path, layout in files.items()},
        rivals=lambda: [path for part in plan.parts for path in part.weights.files_in(destination)],
        inputs=input_statuses(session),
        may_replace=may_replace,
        temporary=temporary_room((part.plan for part in plan.parts), session),
    )

    def approve(staged: Callable[[Path], Path]) -> None:
        session.finish_checks()
        if options.verify:
            for part, files in zip(plan.parts, by_part, strict=True):
                written = {staged(path): layout for path, layout in files.items() if layout.placed}
                compare.require_match(part.plan, written, options.threads, progress)
            for path, layout in order.files.items():
                is_compared = layout.placed and path not in small_files
                if not is_compared and not folder.holds(staged(path), layout):
                    raise OutputError("it does not read back as written; check the disk", path=str(path))
        session.require_unchanged()

    warnings = []
    if options.dry_run:
        try:
            folder.rehearse(order)
        except (OutputError, OSError) as obstacle:
            warnings.append(f"a real run would stop: {obstacle}")
    else:
        with blame(plan.source.source):
            warnings += folder.write(order, options.threads, progress, approve)
    return _report(plan, by_part, order, options, warnings, time.perf_counter() - started)


def merged(each: list[tuple[str, list[str]]]) -> list[str]:
    """From each part's label and remarks. What all parts say is said once, and of the whole."""
    counts = Counter(text for _, texts in each for text in set(texts))
    said = (text if counts[text] == len(each) else _about(label, text) for label, texts in each for text in texts)
    return list(dict.fromkeys(said))


def _about(label: str, text: str) -> str:
    return f"{label.rstrip('/:')}: {text}" if label else text


def _report(
    plan: FolderPlan,
    by_part: list[dict[Path, Layout]],
    order: folder.Order,
    options: Options,
    warnings: list[str],
    seconds: float,
) -> Report:
    session = plan.source.session
    reports = []
    for part, files in zip(plan.parts, by_part, strict=True):
        tensors = (entry.tensor for entry in part.plan.entries)
        about_variant = about_name(part.weights.name.file_name, tensors, part.options.type, part.plan.format)
        reports.append((part.label, report_of(part.plan, files, part.options, session, about_variant, seconds)))
    _, largest = max(reports, key=lambda pair: pair[1].nbytes)
    about_name_of_folder = about_name(
        order.path.name,
        (entry.tensor for part in plan.parts for entry in part.plan.entries),
        options.type,
        plan.parts[0].plan.format,
    )
    return replace(
        largest,
        source=plan.source.source,
        source_format=f"model folder, {largest.source_format}",
        files=list(map(str, order.files)),
        folder=str(order.path),
        format=FOLDER,
        nbytes=order.nbytes,
        key=largest.key if len(reports) == 1 else None,
        tensors=[
            replace(tensor, name=label + tensor.name, source_name=label + tensor.source_name)
            for label, report in reports
            for tensor in report.tensors
        ],
        left_behind=[replace(left, name=label + left.name) for label, report in reports for left in report.left_behind],
        files_left_behind=plan.left,
        notes=merged([(label, report.notes) for label, report in reports]) + plan.notes,
        warnings=[
            *merged([(label, report.warnings) for label, report in reports]),
            *plan.warnings,
            *about_name_of_folder,
            *warnings,
        ],
        model=largest.model if len({part.weights.folder for part in plan.parts}) == 1 else None,
        command=None,
        loads_in=[],  # the verdicts are on single files
    )
