"""One model of a batch: converted, or skipped because its output is up to date."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from convert import job
from convert.batches.keepsakes import reasons_to_keep
from convert.batches.standing import Standing
from convert.cards.errand import Errand
from convert.options import FOLDER, Options
from convert.planning.measuring import measuring
from convert.remarks import cautions
from readers.errors import ConvertError
from readers.monitor import Monitor, Watch
from readers.text import listed
from writers.output import Destination


@dataclass(frozen=True)
class Outcome:
    """Public, as the JSON of `convert batch`. `status` is converted, skipped, failed or, in a dry run, planned.

    `nbytes` is what this run writes. The two sizes are 0 where there is no output. `keep` says what only the source
    has, and `replaces` what lay in the output's place.
    """

    source: str
    output: str
    status: str
    reason: str = ""
    nbytes: int = 0
    warnings: list[str] = field(default_factory=list)
    source_bytes: int = 0
    output_bytes: int = 0
    keep: list[str] = field(default_factory=list)
    replaces: str | None = None


# Starts a conversion from a source to a place. One that runs elsewhere need not report its progress.
Start: TypeAlias = Callable[[str, Path, Monitor], Future[Outcome]]


def _convert(source: str, place: str, options: Options) -> Outcome:
    destination, warnings = Destination(Path(place), is_folder=options.to == FOLDER), []
    if not options.dry_run:
        destination.recover()
    errand = Errand.of(source, options.format_for(destination.path), options, whole_set=True) if options.vram else None
    with job.session_for(options, destination) as session:
        plan = job.plan_output(source, destination, errand.options if errand else options, session, whole_set=True)
        standing = Standing(plan, options, session)
        stamped = standing.stamped(standing.wanted)
        nbytes = sum(each.nbytes for each in (stamped.weights | plan.small_files).values())
        outcome = functools.partial(
            Outcome, source, place, source_bytes=session.nbytes, output_bytes=nbytes, keep=reasons_to_keep(plan)
        )
        if standing.is_current:
            if not options.verify:
                return outcome("skipped", "up to date")
            with measuring(plan.entries, sums_error=True) as measures:
                is_sound = standing.is_sound(measures)
            if is_sound:
                return outcome("skipped", "up to date, and verified", warnings=cautions(measures.remarks()))
            warnings.append(f"the earlier {destination.path.name} failed verification")
        may_replace = standing.replaceable()
        if not options.dry_run:  # to stay, or one model's failure could take it from under another
            destination.path.parent.mkdir(parents=True, exist_ok=True)
        report = job.carry_out(stamped, options, session, may_replace)
    report = errand.reported(report, plan) if errand else report
    warnings += report.warnings
    if report.card and report.card.is_offloaded:
        warnings.append(report.card.reason)
    if report.files_left_behind:
        warnings.append(f"left behind: {listed(file.name for file in report.files_left_behind)}")
    status = "planned" if options.dry_run else "converted"
    return outcome(status, "", report.nbytes, warnings, replaces=standing.replaces)


def convert_one(source: str, place: str, typed: Mapping[str, Any], monitor: Monitor) -> Outcome:
    """Takes and gives plain values, since it may run on another machine."""
    try:
        with Watch(monitor):
            return _convert(source, place, Options.parse(typed))
    except ConvertError as error:
        error.path = None if error.path == source else error.path
        return Outcome(source, place, "failed", str(error))
    except OSError as error:
        return Outcome(source, place, "failed", f"{error.filename}: {error.strerror}; check the folder's permissions")
