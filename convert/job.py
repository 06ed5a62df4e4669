"""One conversion, from the plan to the finished file."""

import os
import time
from dataclasses import replace
from pathlib import Path

from convert.options import Options
from convert.planning.plan import Plan, make_plan
from convert.planning.reads import foresee_comparing, foresee_writing, temporary_room
from convert.planning.reporting import report_of
from convert.precision.labels import about_name
from convert.report import Report
from readers.blobs.files import FileBlob
from readers.blobs.session import Session
from readers.errors import OutputError, blame
from readers.text import counted, size_text
from writers import output
from writers.address_space import spare_bytes
from writers.formats.layout import Layout
from writers.workers import Progress

REOPENING_BYTES_A_TENSOR = 800  # with the next, a fifth above what safetensors takes for 480,000
REOPENING_HEADER_COPIES = 4


def session_for(options: Options, destination: Path) -> Session:
    return Session(ignore_checksums=options.ignore_checksums, spill_folder=destination.parent)


def run(source: str, destination: Path, options: Options, progress: Progress | None = None) -> Report:
    started = time.perf_counter()
    format = options.format_for(destination)
    with session_for(options, destination) as session:
        plan = make_plan(source, format, options, session)
        return carry_out(plan, destination, options, session, progress, started, makes_folder=True)


def input_statuses(session: Session) -> list[os.stat_result]:
    return [file.status for file in session.files.values() if isinstance(file, FileBlob)]


def _require_room_to_reopen(layout: Layout) -> None:
    """A finished file is reopened by its format's library, which may abort the process if it runs out of memory."""
    needed = REOPENING_BYTES_A_TENSOR * len(layout.placed) + REOPENING_HEADER_COPIES * len(layout.header)
    if needed > (spare := spare_bytes()):
        raise OutputError(
            f"out of memory: checking a file of {counted(len(layout.placed), 'tensor')} takes about "
            f"{size_text(needed)}, and the limit leaves {size_text(spare)}; raise it (`ulimit -v`), or take fewer "
            "tensors with --include"
        )


def guarded(layout: Layout) -> Layout:
    def check(path: Path) -> bool:
        _require_room_to_reopen(layout)  # threads and kernels have taken their share by then
        return layout.check(path)

    return replace(layout, check=check)


def _rehearse(
    plan: Plan, destination: Path, files: dict[Path, Layout], options: Options, session: Session
) -> OutputError | OSError | None:
    """What would stop a real run."""
    try:
        output.check_destination(destination, files, input_statuses(session), options.force)
        output.check_space(
            destination, sum(layout.nbytes for layout in files.values()), temporary_room([plan], session)
        )
    except (OutputError, OSError) as error:
        return error
    return None


def carry_out(
    plan: Plan,
    destination: Path,
    options: Options,
    session: Session,
    progress: Progress | None,
    started: float,
    *,
    makes_folder: bool = False,
) -> Report:
    files = plan.files(destination, options.max_shard_size)
    warnings = about_name(destination.name, (entry.tensor for entry in plan.entries), options.type, plan.format)

    def approve(written: list[Path]) -> None:
        session.finish_checks()
        if options.verify:
            layouts = (layout for layout in files.values() if layout.placed)
            foresee_comparing(plan, session)
            from convert.checking import compare

            compare.require_match(plan, dict(zip(written, layouts, strict=True)), options.threads, progress)
        session.require_unchanged()

    if options.dry_run:
        obstacle = _rehearse(plan, destination, files, options, session)
        if obstacle and not (makes_folder and isinstance(obstacle, output.MissingFolderError)):
            warnings.append(f"a real run would stop: {obstacle}")
    else:
        if makes_folder:
            destination.parent.mkdir(parents=True, exist_ok=True)
        foresee_writing(plan, files.values(), session)
        with blame(plan.source):
            warnings += output.write(
                destination,
                {path: guarded(layout) for path, layout in files.items()},
                input_statuses(session),
                force=options.force,
                threads=options.threads,
                progress=progress,
                approve=approve,
                temporary=temporary_room([plan], session),
            )
    return report_of(plan, files, options, session, warnings, time.perf_counter() - started)
