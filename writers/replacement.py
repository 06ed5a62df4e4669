"""Giving several files their names as if at once.

The old files go into a hidden folder, the new ones take their names, and the last of those renames commits.
Old and new files are never in sight together, and an index only ever stands over its whole set. A journal
in the folder tells old from new, so one routine settles a failed replacement and a killed one.
"""

import contextlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from readers.errors import OutputError
from writers.staging import flush_file, flush_folder, hidden_path, mark_of, partial_path

# No output has these names, since each has a suffix.
JOURNAL = "journal"
OBSOLETE = "obsolete"  # the journal's name once the old files may go

InSight = Callable[[], list[Path]]  # lists the files that bear an output's names


class _Journal(NamedTuple):
    """Each file's `mark_of` by name, in the order of moving."""

    old: dict[str, list[int]]
    new: dict[str, list[int]]


def aside_path(path: Path) -> Path:
    return hidden_path(path, "old")


def is_unsettled(path: Path) -> bool:
    return os.path.lexists(aside_path(path))


def _leaving_order(file: Path) -> tuple[bool, bool]:
    """The index, then shard 1: without that, the rest is no whole set, whether it counts from 0 or from 1."""
    return file.suffix != ".json", "-00001-of-" not in file.name


def replace(path: Path, new: list[Path], old: list[Path], in_sight: InSight) -> None:
    """Put the partials of `new`, the index last, in the place of `old`."""
    if len(new) == 1 and old in ([], new):
        partial_path(path).replace(path)
        if old:
            flush_folder(path.parent)
        return
    aside = aside_path(path)
    aside.mkdir()
    try:
        _exchange(aside, new, sorted(old, key=_leaving_order))
    except BaseException:
        settle(path, in_sight)
        raise
    with contextlib.suppress(OSError):  # the new output is whole, and the next run tries this again
        _discard(aside)


def _exchange(aside: Path, new: list[Path], old: list[Path]) -> None:
    def barrier() -> None:
        """A power cut may not undo what came before this and keep what comes after."""
        if old:
            flush_folder(aside)
            flush_folder(aside.parent)

    journal = _Journal(
        {file.name: mark_of(file) for file in old}, {file.name: mark_of(partial_path(file)) for file in new}
    )
    (aside / JOURNAL).write_text(json.dumps(journal))
    if old:
        flush_file(aside / JOURNAL)
    barrier()
    for file in old:
        file.replace(aside / file.name)
    barrier()
    for file in new[:-1]:
        partial_path(file).replace(file)
    barrier()
    partial_path(new[-1]).replace(new[-1])
    barrier()


def settle(path: Path, in_sight: InSight) -> None:
    """Finish a replacement that was cut short after it committed, and undo any other. The caller holds the lock."""
    aside = aside_path(path)
    if aside.is_symlink() or not aside.is_dir():
        raise OutputError("it is in the way of the output; delete it", path=str(aside))
    try:
        set_aside = set(os.listdir(aside))
        journal = _read_journal(aside)
        if journal is None:  # not begun, or over
            if OBSOLETE not in set_aside and set_aside - {JOURNAL}:
                raise _stuck(path, "its journal is lost", "delete that folder")
            _discard(aside)
            return
        arrived = [file for file in in_sight() if file.name in set_aside or mark_of(file) != journal.old.get(file.name)]
        if any(mark_of(file) != journal.new.get(file.name) for file in arrived):
            raise _stuck(path, "its files have been changed since", "delete that folder")
        if {file.name for file in arrived} == journal.new.keys():
            _discard(aside)
        else:
            _roll_back(aside, arrived, [name for name in journal.old if name in set_aside])
    except OSError as error:
        raise _stuck(path, f"cannot be undone ({error.strerror})", "run this again") from None


def _read_journal(aside: Path) -> _Journal | None:
    try:
        old, new = json.loads((aside / JOURNAL).read_bytes())
        return _Journal(dict(old), dict(new))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def _roll_back(aside: Path, arrived: list[Path], departed: list[str]) -> None:
    for file in arrived:
        file.unlink()
    flush_folder(aside.parent)
    for name in reversed(departed):
        (aside / name).replace(aside.with_name(name))
    flush_folder(aside.parent)
    (aside / JOURNAL).unlink()
    aside.rmdir()


def _discard(aside: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        (aside / JOURNAL).replace(aside / OBSOLETE)
    for name in sorted(os.listdir(aside), key=lambda name: name == OBSOLETE):
        (aside / name).unlink()
    aside.rmdir()


def _stuck(path: Path, cause: str, way_out: str) -> OutputError:
    return OutputError(
        f"a replacement of it was cut short, and {cause}; what was set aside of the earlier output is in "
        f"{aside_path(path)}: move that back, or {way_out}",
        path=str(path),
    )
