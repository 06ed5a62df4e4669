"""Giving finished files their names, as if at once.

They wait in `new/` of a hidden work folder. The files that they replace go into its `old/`, and then the new ones take
their names; the last of those renames commits. Old and new files are never in sight together, and an index only ever
stands over its whole set. A journal lists both, so that `settle` can undo an exchange that failed or was killed.
"""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from readers.errors import InputError, OutputError
from readers.opening.shards import inside_folder
from writers.disk import of_any_length
from writers.in_use import patiently
from writers.staging import BusyError, flush_file, flush_folder, locked, mark_of, signals_held

_NEW, _OLD, _JOURNAL = "new", "old", "journal"


def _move(file: Path, place: Path) -> None:
    if not place.parent.is_dir():
        place.parent.mkdir(parents=True)
    patiently(lambda: file.replace(place))


def _leaving_order(file: Path) -> tuple[bool, bool]:
    """The index, then shard 1: without that, the rest is no whole set, whether it counts from 0 or from 1."""
    return ".index." not in file.name, "-00001-of-" not in file.name


@dataclass(frozen=True)
class Exchange:
    """For files in the folder of `anchor`, or below it. The work folder and the lock are named after `anchor`."""

    anchor: Path

    def _hidden(self, role: str) -> Path:
        """Always the same for one anchor, so the next run finds what a killed one left."""
        name = os.fsencode(self.anchor.name)
        return self.anchor.with_name(
            f".{self.anchor.name if len(name) < 200 else hashlib.sha256(name).hexdigest()}.{role}"
        )

    @property
    def work(self) -> Path:
        return of_any_length(self._hidden("partial"))  # a staged file's path has the output's name in it twice

    @property
    def lock(self) -> Path:
        return self._hidden("lock")

    def staged(self, path: Path) -> Path:
        """Where a file is made."""
        return self.work / _NEW / path.relative_to(self.anchor.parent)

    @contextlib.contextmanager
    def begun(self, output: Path, is_private: bool) -> Iterator[None]:
        """Holds the lock and a fresh work folder. Whatever happens inside, one whole output or none is left."""
        with locked(self.lock, output):
            self._settle(output)
            try:
                self.work.mkdir()
                (self.work / _NEW).mkdir()
                if is_private:
                    with contextlib.suppress(OSError):  # a file system without permissions
                        self.work.chmod(0o700)
                yield
            finally:
                self._settle(output)

    def recover(self, output: Path) -> None:
        """Clear up after a run that was killed."""
        if os.path.lexists(self.lock) or os.path.isdir(self.work):
            with contextlib.suppress(BusyError), locked(self.lock, output):
                self._settle(output)

    def commit(self, new: list[Path], old: list[Path]) -> None:
        """The last of `new` is the file that a loader opens."""
        folders = {path.parent for path in (*new, *old)}

        def barrier() -> None:
            """A power cut may not undo what came before this and keep what comes after."""
            for folder in folders if old else ():
                flush_folder(folder)

        if len(new) > 1 or old not in ([], new):  # else one rename does it all
            old = sorted(old, key=_leaving_order)
            self._write_journal(new, old)
            for path in old:
                _move(path, self.work / _OLD / path.relative_to(self.anchor.parent))
            barrier()
            for path in new[:-1]:
                _move(self.staged(path), path)
            barrier()
        _move(self.staged(new[-1]), new[-1])
        barrier()

    def rescue(self) -> Path | None:
        """After a commit that failed: puts the old files back, and gives the folder that now holds the new ones."""
        names = (f"{self.anchor.name}.new{number if number > 1 else ''}" for number in itertools.count(1))
        folder = next(itertools.filterfalse(os.path.lexists, map(self.anchor.with_name, names)))
        with signals_held(), contextlib.suppress(OSError):
            if self._undo() is None:
                _move(self.work / _NEW, folder)
                return folder
        return None

    def _write_journal(self, new: list[Path], old: list[Path]) -> None:
        def name(path: Path) -> str:
            return path.relative_to(self.anchor.parent).as_posix()

        made = {folder for path in new for folder in path.parents if not os.path.lexists(folder)}
        journal = {
            "new": {name(path): mark_of(self.staged(path)) for path in new},
            "old": list(map(name, old)),
            "made": sorted(map(name, made), reverse=True),
        }
        (self.work / _JOURNAL).write_text(json.dumps(journal))
        if old:
            flush_file(self.work / _JOURNAL)
            flush_folder(self.work)

    def _settle(self, output: Path) -> None:
        """Undo an exchange that did not commit, and remove the work folder."""
        work = self.work
        if work.is_symlink() or not work.is_dir():
            work.unlink(missing_ok=True)  # earlier releases had the unfinished file itself here
            return
        with signals_held():
            try:
                cause = self._undo()
            except OSError as error:
                cause = f"cannot be undone ({error.strerror})"
            if cause:
                raise OutputError(
                    f"a replacement of it was cut short, and {cause}; the earlier files are in {work / _OLD}: "
                    f"move back what you need, and delete {work}",
                    path=str(output),
                )
            with contextlib.suppress(OSError):  # the output is whole, and the next run tries this again
                # With the journal gone first, what a kill leaves of `new/` cannot be taken for an exchange half done.
                if (work / _OLD).exists():
                    (work / _OLD).replace(work / "obsolete")
                (work / _JOURNAL).unlink(missing_ok=True)
                shutil.rmtree(work)

    def _undo(self) -> str | None:
        """Gives the obstacle, if there is one."""
        folder, waiting, aside = self.anchor.parent, self.work / _NEW, self.work / _OLD
        try:
            journal = json.loads((self.work / _JOURNAL).read_bytes())
            new = {inside_folder(name): mark for name, mark in journal["new"].items()}
            old, made = ([inside_folder(name) for name in journal[key]] for key in ("old", "made"))
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, InputError):
            return "its journal is lost" if os.path.lexists(aside) else None
        arrived = [name for name in new if not os.path.lexists(waiting / name)]
        if len(arrived) == len(new):
            return None
        departed = [name for name in old if os.path.lexists(aside / name)]
        in_sight = [name for name in dict.fromkeys(arrived + departed) if os.path.lexists(folder / name)]
        for name in in_sight:
            if name not in arrived or mark_of(folder / name) != new[name]:
                return f"{name} has been changed since"
        for name in reversed(in_sight):
            _move(folder / name, waiting / name)
        for name in reversed(departed):
            _move(aside / name, folder / name)
        for name in made:
            with contextlib.suppress(OSError):
                (folder / name).rmdir()
        flush_folder(folder)
        return None
