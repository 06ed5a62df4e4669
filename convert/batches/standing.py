"""A planned output beside what lies at its place: is that ours, and is it up to date?"""

import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from convert.batches import stamp
from convert.batches.stamp import Stamp
from convert.checking.compare import require_match
from convert.options import Options
from convert.planning.measuring import Measures
from convert.planning.output import OutputPlan, Part
from readers.blobs.session import Session
from readers.errors import InputError, OutputError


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


class Standing:
    """`wanted` has the stamp that each part is to get, and `found` those of the parts that are there and whole."""

    def __init__(self, plan: OutputPlan, options: Options, session: Session) -> None:
        self.plan, self._options, self._session = plan, options, session
        self._earlier = list(map(_earlier, plan.parts))
        self.wanted = [stamp.make(plan, part, options, session) for part in plan.parts]
        self.found = [each.stamp for each in self._earlier if each.stamp and each.is_whole]

    @property
    def is_current(self) -> bool:
        has_the_digests = [each.digest for each in self.found] == [each.digest for each in self.wanted]
        return has_the_digests and all(map(os.path.exists, self.plan.small_files))

    @property
    def replaces(self) -> str | None:
        return next(filter(None, map(_what_goes, self._earlier, self.wanted)), None)

    def stamped(self, stamps: Iterable[Stamp]) -> OutputPlan:
        plan = self.plan
        root, is_folder = plan.destination
        digests = {path.relative_to(root).as_posix(): _digest(each.pieces()) for path, each in plan.small_files.items()}
        parts = [
            part.with_metadata(record._replace(small_files=digests).as_metadata(is_folder))
            for part, record in zip(plan.parts, stamps, strict=True)
        ]
        return replace(plan, parts=parts)

    def replaceable(self) -> Callable[[Path], bool]:
        """The files of an earlier output of this source. Refuses what is another's, but for --force."""
        if self._options.force:
            return lambda _: True
        root, own = self.plan.destination.path, set()
        for (files, found, _), wanted in zip(self._earlier, self.wanted, strict=True):
            if found is None and files:
                raise OutputError("it exists and has no batch stamp; pass --force to replace it", path=str(files[0]))
            if found and not found.has_source_of(wanted):
                cause = "it was made from another source; choose another --out-dir, or pass --force to replace it"
                raise OutputError(cause, path=str(root))
            own.update(files)
            for path in filter(os.path.isfile, self.plan.small_files) if found else ():
                if found and _digest([path.read_bytes()]) == found.small_files.get(path.relative_to(root).as_posix()):
                    own.add(path)
        return own.__contains__

    def is_sound(self, measures: Measures) -> bool:
        """Its stamp says that this release made it, so it must have the very bytes."""
        try:
            require_match(self.stamped(self.found), {}, self._options.threads, self._session, measures)
        except (InputError, OutputError):  # if the input is at fault, converting it says so
            return False
        self._session.finish_checks()
        self._session.require_unchanged()
        return True
