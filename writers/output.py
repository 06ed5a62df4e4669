"""Writing an output, whole or in shards, so that nothing is ever lost or left half written."""

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from readers.errors import OutputError
from readers.text import size_text
from writers import stream
from writers.formats.layout import Layout
from writers.formats.safetensors_file import index_path
from writers.staging import Staging, partial_path, signals_held
from writers.workers import Progress


def _shards_beside(path: Path, hidden: bool = False) -> list[Path]:
    pattern = rf"{re.escape(path.stem)}-\d{{5}}-of-\d{{5}}{re.escape(path.suffix)}"
    pattern = rf"\.{pattern}\.partial" if hidden else pattern
    return [path.with_name(name) for name in sorted(os.listdir(path.parent)) if re.fullmatch(pattern, name)]


def existing(path: Path, sharded: bool) -> list[Path]:
    """The files of an earlier output at `path`: the whole file, or an index and its shards."""
    found = [old for old in (index_path(path), path) if os.path.lexists(old)]
    if (sharded or index_path(path) in found) and os.path.isdir(path.parent):
        found += _shards_beside(path)
    return found


class MissingFolderError(OutputError):
    """The output's folder does not exist."""


def check_destination(path: Path, new: Iterable[Path], inputs: Iterable[os.stat_result], force: bool) -> list[Path]:
    """Refuse what cannot or may not be written. Gives the files that would be replaced."""
    new = list(new)
    if not os.path.isdir(path.parent):
        raise MissingFolderError(f"the folder {path.parent} does not exist; create it first", path=str(path))
    old = existing(path, len(new) > 1)
    read = {(status.st_dev, status.st_ino) for status in inputs}
    for file in (*old, *map(partial_path, (path, *new))):
        if os.path.isdir(file):
            raise OutputError("it is a folder; give the name of a file", path=str(file))
        if os.path.exists(file) and ((status := file.stat()).st_dev, status.st_ino) in read:
            raise OutputError("it is also an input; choose another name for the output", path=str(file))
        if os.path.exists(file) and not os.path.isfile(file):
            raise OutputError("it is not a regular file; choose another name", path=str(file))
    if old and not force:
        raise OutputError("it exists already; pass --force to replace it", path=str(old[0]))
    return old


def check_space(path: Path, nbytes: int) -> None:
    usage = shutil.disk_usage(path.parent)
    if usage.total and nbytes > usage.free:  # some network file systems report no sizes at all
        raise OutputError(
            f"not enough disk space: it needs {size_text(nbytes)}, and {size_text(usage.free)} is free; "
            "free some, choose another disk or a smaller --type",
            path=str(path),
        )


def write(
    path: Path,
    files: dict[Path, Layout],
    inputs: list[os.stat_result],
    *,
    force: bool,
    threads: int | None,
    progress: Progress | None,
    approve: Callable[[list[Path]], None],
) -> list[str]:
    """Gives warnings for the report.

    `approve` sees the finished partial files that hold tensors, and may raise to keep the old output.
    """
    total = sum(tensor.nbytes for layout in files.values() for tensor, _ in layout.placed)
    before = 0

    def report(done: int, _: int, tensor: str) -> None:
        if progress:
            progress(before + done, total, tensor)

    try:
        check_destination(path, files, inputs, force)
        with Staging(path) as staging:
            staging.claim()
            for abandoned in _shards_beside(path, hidden=True) if len(files) > 1 else ():
                abandoned.unlink()
            check_space(path, sum(layout.nbytes for layout in files.values()))
            for file, layout in files.items():
                partial = staging.create(file)
                stream.fill(partial, layout, threads, report)
                before += sum(tensor.nbytes for tensor, _ in layout.placed)
                if partial.stat().st_size != layout.nbytes or not layout.check(partial):
                    raise OutputError("it does not read back as written; check the disk", path=str(file))
            approve([partial_path(file) for file, layout in files.items() if layout.placed])
            with signals_held():
                _publish(staging, path, list(files), check_destination(path, files, inputs, force))
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        way_out = "free some disk space, or choose another disk" if full else "check the folder and its permissions"
        raise OutputError(f"cannot be written ({error.strerror or error}); {way_out}", path=str(path)) from None
    return []


def _publish(staging: Staging, path: Path, new: list[Path], old: list[Path]) -> None:
    """In an order that never shows an index over missing or mixed shards."""
    index = index_path(path)
    if len(new) > 1 and index in old:
        index.unlink()
    for file in new:
        staging.publish(file)
    for file in old:
        if file not in new:
            file.unlink()
