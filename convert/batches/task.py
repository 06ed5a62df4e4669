"""One model of a batch: converted, or skipped because its output is up to date."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from convert import job
from convert.batches import stamp
from convert.batches.keepsakes import reasons_to_keep
from convert.batches.stamp import Stamp
from convert.cards.errand import Errand
from convert.checking.compare import require_match
from convert.options import FOLDER, Options
from convert.planning.measuring import Measures, measuring
from convert.planning.output import OutputPlan, Part
from convert.remarks import cautions
from readers.blobs.session import Session
from readers.errors import ConvertError, InputError, OutputError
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


class _Earlier(NamedTuple):
    """What is at a part's place. It is not whole if its index or one of its shards is lost."""

    files: list[Path]
    stamp: Stamp | None
    is_whole: bool


def _earlier(part: Part) -> _Earlier:
    files = part.earlier()
    if files and files[0] in (part.path, part.index) and (found := stamp.read(files[0])):
        return _Earlier(files, found, is_whole=True)
    # A whole file is not ours to replace on the word of some shards.
    shards = [] if part.path in files else files
    return _Earlier(files, next(filter(None, map(stamp.read, shards)), None), is_whole=False)


def _digest(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _stamped(plan: OutputPlan, stamps: Iterable[Stamp]) -> OutputPlan:
    root, is_folder = plan.destination
    small_files = {path.relative_to(root).as_posix(): _digest(each.pieces()) for path, each in plan.small_files.items()}
    parts = [
        part.with_metadata(record._replace(small_files=small_files).as_metadata(is_folder))
        for part, record in zip(plan.parts, stamps, strict=True)
    ]
    return replace(plan, parts=parts)


def _own_files(plan: OutputPlan, earlier: list[_Earlier], stamps: list[Stamp]) -> set[Path]:
    """Those of an earlier output of this source. Refuses what is another's."""
    root, own = plan.destination.path, set()
    for (files, found, _), wanted in zip(earlier, stamps, strict=True):
        if found is None and files:
            raise OutputError("it exists and has no batch stamp; pass --force to replace it", path=str(files[0]))
        if found and not found.has_source_of(wanted):
            cause = "it was made from another source; choose another --out-dir, or pass --force to replace it"
            raise OutputError(cause, path=str(root))
        own.update(files)
        for path in filter(os.path.isfile, plan.small_files) if found else ():
            if found and _digest([path.read_bytes()]) == found.small_files.get(path.relative_to(root).as_posix()):
                own.add(path)
    return own


def _what_goes(earlier: _Earlier, wanted: Stamp) -> str | None:
    if earlier.stamp is None:
        return "a file that no batch wrote" if earlier.files else None
    if not earlier.stamp.has_source_of(wanted):
        return "the output of another source"
    if earlier.stamp.digest == wanted.digest:
        return None
    if earlier.stamp.version > 1 and earlier.stamp.inputs != wanted.inputs:
        return "an earlier output, whose inputs have changed since"
    return "an earlier output, made with other options or by another release"


def _is_sound(plan: OutputPlan, options: Options, session: Session, measures: Measures) -> bool:
    """Its stamp says that this release made it, so it must have the very bytes."""
    try:
        require_match(plan, {}, options.threads, session, measures)
    except (InputError, OutputError):  # if the input is at fault, converting it says so
        return False
    session.finish_checks()
    session.require_unchanged()
    return True


def _convert(source: str, place: str, options: Options) -> Outcome:
    destination, warnings = Destination(Path(place), is_folder=options.to == FOLDER), []
    if not options.dry_run:
        destination.recover()
    errand = Errand.of(source, options.format_for(destination.path), options, whole_set=True) if options.vram else None
    with job.session_for(options, destination) as session:
        plan = job.plan_output(source, destination, errand.options if errand else options, session, whole_set=True)
        stamps = [stamp.make(plan, part, options, session) for part in plan.parts]
        earlier = list(map(_earlier, plan.parts))
        found = [each.stamp for each in earlier if each.stamp and each.is_whole]
        stamped = _stamped(plan, stamps)
        nbytes = sum(each.nbytes for each in (stamped.weights | plan.small_files).values())
        outcome = functools.partial(
            Outcome, source, place, source_bytes=session.nbytes, output_bytes=nbytes, keep=reasons_to_keep(plan)
        )
        is_current = [each.digest for each in found] == [each.digest for each in stamps]
        if is_current and all(map(os.path.exists, plan.small_files)):
            if not options.verify:
                return outcome("skipped", "up to date")
            with measuring(plan.entries, sums_error=True) as measures:
                is_sound = _is_sound(_stamped(plan, found), options, session, measures)
            if is_sound:
                return outcome("skipped", "up to date, and verified", warnings=cautions(measures.remarks()))
            warnings.append(f"the earlier {destination.path.name} failed verification")
        own = None if options.force else _own_files(plan, earlier, stamps)
        if not options.dry_run:  # to stay, or one model's failure could take it from under another
            destination.path.parent.mkdir(parents=True, exist_ok=True)
        report = job.carry_out(stamped, options, session, lambda path: own is None or path in own)
    report = errand.reported(report, plan) if errand else report
    warnings += report.warnings
    if report.card and report.card.is_offloaded:
        warnings.append(report.card.reason)
    if report.files_left_behind:
        warnings.append(f"left behind: {listed(file.name for file in report.files_left_behind)}")
    replaces = next(filter(None, map(_what_goes, earlier, stamps)), None)
    return outcome("planned" if options.dry_run else "converted", "", report.nbytes, warnings, replaces=replaces)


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
