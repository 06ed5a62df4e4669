"""One conversion, from its source to the finished output."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from convert.destination import asked_format, require_free, resolve
from convert.options import Options
from convert.planning.measuring import measuring
from convert.planning.output import OutputPlan, plan_file
from convert.planning.reads import inputs_of
from convert.planning.reporting import report_of
from convert.report import Report
from readers.blobs.files import FileBlob
from readers.blobs.session import Session
from readers.errors import OutputError, UsageError, blame
from readers.tensors.foresight import foresee, room_for
from writers import disk, output
from writers.output import Destination, Output


def session_for(options: Options, destination: Destination) -> Session:
    return Session(ignore_checksums=options.ignore_checksums, spill_folder=disk.nearest_existing(destination.folder))


def plan_output(
    source: str, destination: Destination, options: Options, session: Session, whole_set: bool = False
) -> OutputPlan:
    if destination.is_folder:
        from convert.folders.plan import plan_folder

        return plan_folder(source, destination.path, options, session)
    return plan_file(source, destination.path, options, session, whole_set)


def carry_out(plan: OutputPlan, options: Options, session: Session, may_replace: Callable[[Path], bool]) -> Report:
    inputs = inputs_of(part.plan for part in plan.parts)
    planned = Output(
        plan.destination,
        plan.weights,
        plan.small_files,
        rivals=lambda: [path for part in plan.parts for path in part.earlier()],
        may_replace=may_replace,
        inputs=[file.status for file in session.files.values() if isinstance(file, FileBlob)],
        temporary=room_for(inputs, session.spill),
    )

    def approve(staged: Mapping[Path, Path]) -> None:
        session.finish_checks()
        if options.verify:
            from convert.checking.compare import require_match

            require_match(plan, staged, options.threads, session, measures)
        session.require_unchanged()

    if options.dry_run:
        try:
            output.rehearse(planned)
        except (OutputError, OSError) as obstacle:
            report = report_of(plan, options, session)
            return replace(report, warnings=[*report.warnings, f"a real run would stop: {obstacle}"])
        return report_of(plan, options, session)
    with blame(plan.source), measuring(plan.entries, options.verify, is_read_back=options.verify) as measures:
        foresee(inputs, session)
        output.write(planned, options.threads, approve)
    return report_of(plan, options, session, measures)


def _converted(source: str, destination: Destination, options: Options) -> tuple[Report, OutputPlan]:
    if options.fit:
        require_free(source, destination, options)
    with session_for(options, destination) as session:
        plan = plan_output(source, destination, options, session)
        return carry_out(plan, options, session, lambda _: options.force), plan


def _errand(source: str, out: str | None, options: Options) -> Report:
    from convert.cards.errand import Errand

    if out is not None and options.comfyui is not None:
        raise UsageError("--comfyui chooses the output's place; leave out OUT")
    errand = Errand.of(source, asked_format(out, options), options)
    if out is None and errand.needs_no_file:
        return errand.report_of_the_source()
    return errand.reported(*_converted(source, errand.destination(out), errand.options))


def run(source: str, out: str | None, options: Options) -> Report:
    started = time.perf_counter()
    if options.is_an_errand:
        report = _errand(source, out, options)
    else:
        report, _ = _converted(source, resolve(source, out, options), options)
    return replace(report, seconds=round(time.perf_counter() - started, 3))
