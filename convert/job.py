"""A conversion, from its source to the finished output; or several of one source, in one pass."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from convert.destination import asked_format, require_free, resolve
from convert.options import Options
from convert.planning.measuring import Measures, measuring
from convert.planning.output import OutputPlan, plan_file
from convert.planning.reads import schedule_of
from convert.planning.reporting import report_of
from convert.report import Report
from readers.blobs.files import FileBlob
from readers.blobs.session import Session
from readers.blobs.spill import Room
from readers.errors import ConvertError, OutputError, UsageError, blame, set_aside
from readers.tensors.foresight import foresee, room_for
from writers import disk, output
from writers.encodings.encode import recipes_for
from writers.kernels.ahead import compiled_ahead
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


@dataclass(frozen=True, eq=False)
class Job:
    """`seal` has the last word on the finished files, before they take their names."""

    plan: OutputPlan
    options: Options
    may_replace: Callable[[Path], bool]
    sums_error: bool = False
    seal: Callable[[Mapping[Path, Path], Measures], None] = lambda *_: None

    def output(self, session: Session, temporary: Room, measures: Measures | None = None) -> Output:
        plan, options = self.plan, self.options

        def approve(staged: Mapping[Path, Path]) -> None:
            assert measures
            session.finish_checks()
            if options.verify:
                from convert.checking.compare import require_match

                require_match(plan, staged, options.threads, session, measures)
            session.require_unchanged()
            self.seal(staged, measures)

        return Output(
            plan.destination,
            plan.weights,
            plan.small_files,
            rivals=lambda: [path for part in plan.parts for path in part.earlier()],
            may_replace=self.may_replace,
            inputs=[file.status for file in session.files.values() if isinstance(file, FileBlob)],
            temporary=temporary,
            approve=approve,
        )


def _require_room(jobs: Sequence[Job], temporary: Room) -> None:
    """For all together. Each output checks for its own."""
    if len(jobs) > 1:
        folder = jobs[0].plan.destination.folder
        nbytes = sum(each.nbytes for job in jobs for each in job.plan.weights.values())
        with blame(str(folder)):
            disk.require_space(folder, nbytes, temporary)


def _rehearsed(job: Job, jobs: Sequence[Job], session: Session, temporary: Room) -> Report:
    report = report_of(job.plan, job.options, session)
    try:
        _require_room(jobs, temporary)
        output.rehearse(job.output(session, temporary))
    except (OutputError, OSError) as obstacle:
        return replace(report, warnings=[*report.warnings, f"a real run would stop: {obstacle}"])
    return report


def carry_out_together(jobs: Sequence[Job], session: Session) -> dict[Job, Report | ConvertError]:
    """From one read of their source, and with the same way of running."""
    source, running = jobs[0].plan.source, jobs[0].options
    schedule = schedule_of([job.plan.entries for job in jobs], is_remote=session.remote is not None)
    temporary = room_for(schedule.inputs, session.spill, beside=schedule.kept_bytes)
    if running.dry_run:
        return {job: _rehearsed(job, jobs, session, temporary) for job in jobs}
    _require_room(jobs, temporary)
    failures: dict[Job, ConvertError] = {}
    measures: dict[Job, Measures] = {}
    recipes = recipes_for(tensor for job in jobs for tensor in job.plan.tensors)
    with blame(source), compiled_ahead(recipes, running.threads), ExitStack() as meters:
        for job in jobs:
            with set_aside(failures, job):
                meter = measuring(job.plan.entries, job.sums_error or running.verify, is_read_back=running.verify)
                measures[job] = meters.enter_context(meter)
        outputs = {job.output(session, temporary, each): job for job, each in measures.items()}
        session.keeper.make_room(schedule.kept_bytes)
        foresee(schedule.inputs, session)
        for failed, error in output.write_together(list(outputs), running.threads, schedule.times).items():
            failures[outputs[failed]] = error
    for error in failures.values():
        error.path = error.path or source
    return {job: failures.get(job) or report_of(job.plan, job.options, session, measures[job]) for job in jobs}


def carry_out(plan: OutputPlan, options: Options, session: Session, may_replace: Callable[[Path], bool]) -> Report:
    (result,) = carry_out_together([Job(plan, options, may_replace)], session).values()
    if isinstance(result, ConvertError):
        raise result
    return result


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
