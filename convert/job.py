"""One conversion, from the plan to the finished file."""

import os
import time
from pathlib import Path

from convert.checking import compare
from convert.options import Options
from convert.planning.plan import Plan, make_plan
from convert.report import Report, TensorReport, left_behind
from convert.targets import sdcpp
from readers.blobs.session import Session
from readers.errors import OutputError, blame
from writers import output
from writers.workers import Progress


def session_for(options: Options, destination: Path) -> Session:
    return Session(ignore_checksums=options.ignore_checksums, spill_folder=destination.parent)


def run(source: str, destination: Path, options: Options, progress: Progress | None = None) -> Report:
    started, writer = time.perf_counter(), options.writer(destination)
    with session_for(options, destination) as session:
        plan = make_plan(source, writer, options, session)
        return carry_out(plan, destination, options, session, progress, started)


def _statuses(session: Session) -> list[os.stat_result]:
    return [file.status for file in session.files.values()]


def carry_out(
    plan: Plan, destination: Path, options: Options, session: Session, progress: Progress | None, started: float
) -> Report:
    files = plan.files(destination, options.max_shard_size)

    def approve(written: list[Path]) -> None:
        session.finish_checks()
        if options.verify:
            compare.require_match(plan, written, options.threads, progress)

    if options.dry_run:
        try:
            output.check_destination(destination, files, _statuses(session), options.force)
            output.check_space(destination, sum(layout.nbytes for layout in files.values()))
        except (OutputError, OSError) as error:
            plan.remarks.warnings.append(f"a real run would stop: {error}")
    else:
        with blame(plan.source):
            output.write(
                destination,
                files,
                _statuses(session),
                force=options.force,
                threads=options.threads,
                progress=progress,
                approve=approve,
            )
    tensors = [
        TensorReport(
            i.name,
            i.origin,
            i.tensor.shape,
            i.source_dtype.name,
            i.dtype.name,
            i.dtype.nbytes(i.tensor.count),
            i.reason,
        )
        for i in plan.items
    ]
    return Report(
        source=plan.source,
        source_format=plan.format,
        source_bytes=session.nbytes,
        files=list(map(str, files)),
        format=plan.writer.NAME,
        nbytes=sum(layout.nbytes for layout in files.values()),
        model=str(plan.model) if plan.model else None,
        target=plan.target,
        key=plan.key,
        tensors=tensors,
        left_behind=list(map(left_behind, plan.remarks.left)),
        notes=plan.remarks.notes,
        warnings=session.warnings + plan.remarks.warnings,
        command=sdcpp.command(plan.model, list(files)[-1]) if plan.target == "sd.cpp" else None,
        dry_run=options.dry_run,
        verified=options.verify and not options.dry_run,
        seconds=round(time.perf_counter() - started, 3),
    )
