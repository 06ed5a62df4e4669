"""One model of a batch: converted, or skipped because its output is up to date."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from convert import job
from convert.batch import stamp
from convert.options import Options
from convert.planning.plan import make_plan
from readers.errors import ConvertError, OutputError
from writers import output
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


def _convert(source: str, place: str, options: Options, progress: Progress | None) -> Outcome:
    started, destination = time.perf_counter(), Path(place)
    with job.session_for(options, destination) as session:
        plan = make_plan(source, options.format_for(destination), options, session, whole_set=True)
        wanted = stamp.make(plan, options, session)
        if old := output.existing(destination, sharded=False):
            found = stamp.read(destination)
            newest = max(file.status.st_mtime_ns for file in session.files.values())
            if found == wanted and all(file.stat().st_mtime_ns >= newest for file in old):
                return Outcome(source, place, "skipped", "up to date")
            if found is None and not options.force:
                raise OutputError("it exists and has no batch stamp; pass --force to replace it", path=place)
        # Shards without their index are what an interrupted run of ours leaves.
        if old or (options.max_shard_size and stamp.on_first_shard(destination)):
            options = replace(options, force=True)
        stamped = replace(plan, metadata=plan.metadata | {stamp.KEY: wanted})
        report = job.carry_out(stamped, destination, options, session, progress, started, makes_folder=True)
    return Outcome(source, place, "planned" if options.dry_run else "converted", "", report.nbytes, report.warnings)


def convert_one(source: str, place: str, typed: Mapping[str, Any], progress: Progress | None = None) -> Outcome:
    """Takes and gives plain values, since it may run on another machine."""
    try:
        return _convert(source, place, Options.parse(typed), progress)
    except ConvertError as error:
        error.path = None if error.path == source else error.path
        return Outcome(source, place, "failed", str(error))
    except OSError as error:
        return Outcome(source, place, "failed", f"{error.filename}: {error.strerror}; check the folder's permissions")
