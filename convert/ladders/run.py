"""Running a ladder: what is missing is written in one pass, and then all its files are listed."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from convert import job
from convert.batches.standing import Standing
from convert.cards.room import room_on_card
from convert.ladders import errors, table
from convert.ladders.errors import Errors
from convert.ladders.results import CONVERTED, FAILED, PLANNED, SKIPPED, Ladder, Step
from convert.ladders.rungs import Rung, gathered_once, plan_rung, rungs_of, table_path
from convert.option_values import Strings
from convert.options import Options
from convert.planning.measuring import Measures, measuring
from convert.planning.output import OutputPlan
from convert.planning.reporting import report_of
from convert.report import Report
from readers.blobs.remote.waiting import check_wanted
from readers.blobs.session import Session
from readers.errors import ConvertError, set_aside
from readers.tensors.tensor import chunks
from writers import output
from writers.encodings.decoding import bytes_of
from writers.encodings.encode import LONG_CHUNK_BYTES
from writers.formats.layout import copy_of
from writers.output import Destination
from writers.workers import for_each_chunk


@dataclass(eq=False)
class _File:
    """A rung that could be planned. It has `errors` once it is known to be there."""

    rung: Rung
    standing: Standing
    plan: OutputPlan  # with its stamp
    errors: Errors | None = None

    def look_for_it(self, session: Session) -> None:
        found = Errors.parse(self.standing.found[0].errors) if self.standing.is_current else None
        if found and self.rung.options.verify:
            with measuring(self.plan.entries, sums_error=True) as measures:
                found = found if self.standing.is_sound(measures) else None
        self.errors = found

    def job(self) -> job.Job:
        def seal(staged: Mapping[Path, Path], measures: Measures) -> None:
            errors.seal(self.standing, staged, measures)
            self.errors = Errors.of(measures)

        return job.Job(self.plan, self.rung.options, self.standing.replaceable(), sums_error=True, seal=seal)

    def step(self, report: Report, status: str) -> Step:
        (part,) = self.plan.parts
        weights = {entry.planned.weight for entry in part.plan.entries}
        count = sum(weight.values.count for weight in weights if not weight.is_marker)
        room, replaces = room_on_card(part.plan), self.standing.replaces
        verb = "would replace" if status == PLANNED else "replaced"
        return Step(
            str(part.path),
            self.rung.label,
            status,
            "up to date" if status == SKIPPED else "",
            report.nbytes,
            round(8 * report.nbytes / count, 2) if count else None,
            *(self.errors or Errors()),
            loads_in=report.loads_in,
            card_gb=room.usual_card if room else None,
            notes=report.notes + self.plan.notes,
            warnings=report.warnings + ([f"{verb} {replaces}"] if replaces else []),
        )


def _with_digests(steps: Sequence[Step], threads: int | None) -> list[Step]:
    """Of the files as they lie on the disk, a thread to each."""
    digests = {}
    with Session() as session:
        there = (step.output for step in steps if step.status in (CONVERTED, SKIPPED))
        files = [tensor for path in there for tensor, _ in copy_of(path, session.open(Path(path))).placed]
        files.sort(key=lambda file: -file.nbytes)

        def work(index: int, _: int, nbytes: int) -> None:
            digest = hashlib.sha256()
            for start, count in chunks(nbytes, LONG_CHUNK_BYTES):
                check_wanted()
                with bytes_of(files[index], start, count) as data:
                    digest.update(data)
            digests[files[index].name] = digest.hexdigest()

        for_each_chunk(files, work, threads, "verify", lambda file: file.count)
    return [replace(step, sha256=digests.get(step.output)) for step in steps]


def _steps(files: Mapping[Path, _File], session: Session, failures: dict[Path, ConvertError]) -> dict[Path, Step]:
    steps: dict[Path, Step] = {}
    jobs: dict[job.Job, Path] = {}
    for path, file in files.items():
        with set_aside(failures, path):
            file.look_for_it(session)
            if file.errors:
                steps[path] = file.step(report_of(file.plan, file.rung.options, session), SKIPPED)
            else:
                jobs[file.job()] = path
    for each, result in job.carry_out_together(list(jobs), session).items() if jobs else ():
        path = jobs[each]
        if isinstance(result, ConvertError):
            failures[path] = result
        else:
            steps[path] = files[path].step(result, PLANNED if result.dry_run else CONVERTED)
    return steps


def run_ladder(source: str, folder: str, types: Strings | None, fits: Strings | None, options: Options) -> Ladder:
    rungs, place = rungs_of(source, folder, types, fits, options), table_path(source, folder)
    output.rehearse(table.as_output(place, "", options.force))
    files: dict[Path, _File] = {}
    failures: dict[Path, ConvertError] = {}
    with job.session_for(options, Destination(place)) as session:
        gathered = gathered_once(source, options, session)
        for path, rung in rungs.items():
            with set_aside(failures, path):
                if not options.dry_run:
                    Destination(path).recover()
                standing = Standing(plan_rung(gathered, path, rung.options, session), rung.options, session)
                files[path] = _File(rung, standing, errors.stamped(standing, Errors()))
        found = _steps(files, session, failures)
        plans = [part.plan for path in found for part in files[path].plan.parts]
        room = room_on_card(plans[0]) if plans else None
    steps = [
        found.get(path) or Step(str(path), rung.label, FAILED, str(failures[path])) for path, rung in rungs.items()
    ]
    has_table = bool(found) and not options.dry_run
    ladder = Ladder(
        ok=not failures,
        source=source,
        source_bytes=session.nbytes,
        model=str(plans[0].model) if plans and plans[0].model else None,
        table=str(place) if has_table else None,
        results=_with_digests(steps, options.threads) if has_table else steps,
        card_task=room.task if room else None,
        dry_run=options.dry_run,
    )
    if has_table:
        output.write(table.as_output(place, table.markdown(ladder), options.force), threads=1)
    return ladder
