"""One model of a batch: converted, or skipped because its output is up to date."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from convert import job
from convert.batch import stamp
from convert.batch.folder_task import convert_folder
from convert.batch.stamp import Stamp
from convert.checking.compare import require_match
from convert.options import FOLDER, Options
from convert.planning.plan import Plan, make_plan
from convert.planning.reads import foresee_comparing
from readers.blobs.session import Session
from readers.errors import ConvertError, InputError, OutputError
from readers.text import listed
from writers import output
from writers.encodings.encode import watching_for_zeros
from writers.workers import Progress


@dataclass(frozen=True)
class Outcome:
    """Public, as the JSON of `convert batch`. `status` is converted, skipped, failed or, in a dry run, planned."""

    source: str
    output: str
    status: str
    reason: str = ""
    nbytes: int = 0
    warnings: list[str] = field(default_factory=list)


# Starts a conversion from a source to a place. One that runs elsewhere need not report its progress.
Start: TypeAlias = Callable[[str, Path, Progress], Future[Outcome]]


def _stamped(plan: Plan, record: Stamp) -> Plan:
    return replace(plan, metadata=plan.metadata | {stamp.KEY: record.as_text()})


def _may_replace(destination: Path, found: Stamp | None, wanted: Stamp, options: Options) -> bool:
    """Whether there is an earlier output of this source. Refuses what is another's, unless under --force."""
    if options.force:
        return True
    exists = bool(output.existing(destination, sharded=False))
    if found is None and (exists or options.max_shard_size):
        found = stamp.on_first_shard(destination)
    if found is None and exists:
        raise OutputError("it exists and has no batch stamp; pass --force to replace it", path=str(destination))
    if found and not found.has_source_of(wanted):
        raise stamp.from_another_source(destination)
    return found is not None


def _is_sound(plan: Plan, destination: Path, options: Options, session: Session, progress: Progress | None) -> bool:
    """Its stamp says that this release made it, so it must have the very bytes."""
    foresee_comparing(plan, session)
    try:
        require_match(plan, plan.files(destination, options.max_shard_size), options.threads, progress)
    except (InputError, OutputError):  # if the input is at fault, converting it says so
        return False
    session.finish_checks()
    session.require_unchanged()
    return True


def _convert(source: str, place: str, options: Options, progress: Progress | None) -> Outcome:
    started, destination = time.perf_counter(), Path(place)
    if not options.dry_run:
        output.recover(destination)
    with job.session_for(options, destination) as session:
        plan = make_plan(source, options.format_for(destination), options, session, whole_set=True)
        wanted, found = stamp.make(plan, destination, options, session), stamp.read(destination)
        warnings = []
        if found and found.digest == wanted.digest:
            if not options.verify:
                return Outcome(source, place, "skipped", "up to date")
            with watching_for_zeros([entry.tensor for entry in plan.entries]) as about_zeros:
                is_sound = _is_sound(_stamped(plan, found), destination, options, session, progress)
            if is_sound:
                return Outcome(source, place, "skipped", "up to date, and verified", warnings=about_zeros)
            warnings.append(f"the earlier {destination.name} failed verification")
        options = replace(options, force=_may_replace(destination, found, wanted, options))
        plan = _stamped(plan, wanted)
        report = job.carry_out(plan, destination, options, session, progress, started, makes_folder=True)
    status = "planned" if options.dry_run else "converted"
    return Outcome(source, place, status, "", report.nbytes, warnings + report.warnings)


def _convert_folder(source: str, place: str, options: Options, progress: Progress | None) -> Outcome:
    if (report := convert_folder(source, Path(place), options, progress)) is None:
        return Outcome(source, place, "skipped", "up to date, and verified" if options.verify else "up to date")
    left = (
        [f"left behind: {listed(file.name for file in report.files_left_behind)}"] if report.files_left_behind else []
    )
    status = "planned" if options.dry_run else "converted"
    return Outcome(source, place, status, "", report.nbytes, report.warnings + left)


def convert_one(source: str, place: str, typed: Mapping[str, Any], progress: Progress | None = None) -> Outcome:
    """Takes and gives plain values, since it may run on another machine."""
    try:
        options = Options.parse(typed)
        return (_convert_folder if options.to == FOLDER else _convert)(source, place, options, progress)
    except ConvertError as error:
        error.path = None if error.path == source else error.path
        return Outcome(source, place, "failed", str(error))
    except OSError as error:
        return Outcome(source, place, "failed", f"{error.filename}: {error.strerror}; check the folder's permissions")
