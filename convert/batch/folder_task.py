"""One model folder of a batch: converted, unless its output is up to date."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from convert.batch import stamp
from convert.folders import job
from convert.folders.plan import FolderPlan, plan_folder
from convert.folders.source import SourceFolder
from convert.folders.verify import verify_folder
from convert.options import Options
from convert.report import Report
from readers.blobs.session import Session
from readers.errors import ConvertError
from readers.json_text import parse_json
from readers.opening import paths
from writers import folder
from writers.workers import Progress

# The digest of each small file as it was written. One that has been edited since is no longer ours to replace.
FILES_KEY = "ckpt_convert.files"


def _digest(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _recorded_digests(weights: Path) -> dict[str, str]:
    try:
        with Session() as session:
            record = parse_json(paths.read_path(str(weights), session).metadata.get(FILES_KEY, "{}"), FILES_KEY)
    except ConvertError:
        return {}
    return record if isinstance(record, dict) else {}


def _stamped(plan: FolderPlan, stamps: list[stamp.Stamp]) -> FolderPlan:
    digests = json.dumps({str(name): _digest(folder.pieces(layout)) for name, layout in plan.small_files.items()})
    parts = [
        part.with_metadata({stamp.KEY: record.as_text(), FILES_KEY: digests})
        for part, record in zip(plan.parts, stamps, strict=True)
    ]
    return replace(plan, parts=parts)


def convert_folder(source: str, destination: Path, options: Options, progress: Progress | None) -> Report | None:
    """Gives None if there was nothing to do."""
    started = time.perf_counter()
    if not options.dry_run:
        folder.recover(destination)
    with job.session_for(options, destination) as session:
        plan = plan_folder(SourceFolder(source, destination, session), options)
        stamps = [stamp.make(replace(part.plan, source=source), destination, options, session) for part in plan.parts]
        is_current = all(os.path.exists(destination / name) for name in plan.small_files)
        ours: set[Path] = set()
        digests: dict[str, str] = {}
        for part, wanted in zip(plan.parts, stamps, strict=True):
            earlier = part.weights.files_in(destination)
            found = stamp.read(earlier[0]) if earlier else None
            is_current &= found is not None and found.digest == wanted.digest
            if found and found.has_source_of(wanted):
                ours.update(earlier)
                digests |= _recorded_digests(earlier[0])
            elif found and not options.force:
                raise stamp.from_another_source(destination)
        if is_current and options.verify:
            is_current = all(verdict.ok for verdict in verify_folder(source, destination, options, progress))
        if is_current:
            return None

        def may_replace(path: Path) -> bool:
            if options.force or path in ours:
                return True
            if not (recorded := digests.get(path.relative_to(destination).as_posix())) or not path.is_file():
                return False
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == recorded

        return job.carry_out(_stamped(plan, stamps), destination, options, progress, started, may_replace)
