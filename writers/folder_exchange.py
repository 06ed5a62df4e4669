"""Moving finished files into a folder that exists, as if at once.

The work folder has the finished files in `new/`. The files that they replace go into its `old/`, and then the new
ones take their names; the last of those renames commits. A journal lists both, so that `settle` can undo an exchange
that failed or was killed.
"""

import contextlib
import json
import os
import shutil
from pathlib import Path

from readers.errors import InputError, OutputError
from readers.opening.shards import inside_folder
from writers.staging import flush_file, flush_folder, mark_of

NEW, _OLD, _JOURNAL = "new", "old", "journal"


def _move(file: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    file.replace(place)


def exchange(folder: Path, work: Path, new: list[Path], old: list[Path]) -> None:
    """The caller holds the lock, and calls `settle` afterwards whatever happens."""
    arriving, leaving = ([path.relative_to(folder) for path in paths] for paths in (new, old))
    made = {place for name in arriving for place in name.parents if not os.path.lexists(folder / place)}
    journal = {
        "new": {name.as_posix(): mark_of(work / NEW / name) for name in arriving},
        "old": [name.as_posix() for name in leaving],
        "made": sorted((place.as_posix() for place in made), reverse=True),
    }
    (work / _JOURNAL).write_text(json.dumps(journal))
    flush_file(work / _JOURNAL)
    flush_folder(work)
    for name in leaving:
        _move(folder / name, work / _OLD / name)
    for name in arriving:
        _move(work / NEW / name, folder / name)
    for place in {path.parent for path in new} if old else ():
        flush_folder(place)


def settle(folder: Path, work: Path) -> None:
    """Undo an exchange that did not commit, and remove the work folder."""
    if not os.path.lexists(work):
        return
    if work.is_symlink() or not work.is_dir():
        raise OutputError("it is in the way of the output; delete it", path=str(work))
    try:
        _undo(folder, work)
    except OSError as error:
        raise _stuck(folder, work, f"cannot be undone ({error.strerror})") from None
    # With the journal gone first, what a kill leaves of `new/` cannot be mistaken for an exchange half done.
    with contextlib.suppress(FileNotFoundError):
        (work / _OLD).rename(work / "obsolete")
    (work / _JOURNAL).unlink(missing_ok=True)
    shutil.rmtree(work)


def _undo(folder: Path, work: Path) -> None:
    try:
        journal = json.loads((work / _JOURNAL).read_bytes())
        new = {inside_folder(name): mark for name, mark in journal["new"].items()}
        old, made = ([inside_folder(name) for name in journal[key]] for key in ("old", "made"))
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, InputError):
        if os.path.lexists(work / _OLD):
            raise _stuck(folder, work, "its journal is lost") from None
        return  # nothing had moved yet
    arrived = [name for name in new if not os.path.lexists(work / NEW / name)]
    if len(arrived) == len(new):
        return
    for name in reversed(arrived):
        if os.path.lexists(folder / name):
            if mark_of(folder / name) != new[name]:
                raise _stuck(folder, work, f"{name} has been changed since")
            _move(folder / name, work / NEW / name)
    for name in reversed(old):
        if os.path.lexists(work / _OLD / name):
            if os.path.lexists(folder / name):
                raise _stuck(folder, work, f"{name} has been changed since")
            _move(work / _OLD / name, folder / name)
    for name in made:
        with contextlib.suppress(OSError):
            (folder / name).rmdir()


def _stuck(folder: Path, work: Path, cause: str) -> OutputError:
    return OutputError(
        f"a replacement of its files was cut short, and {cause}; the earlier files are in {work / _OLD}: "
        f"move back what you need, and delete {work}",
        path=str(folder),
    )
