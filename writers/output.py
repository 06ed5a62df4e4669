"""Writing an output, whole or in shards, so that nothing is ever lost or left half written."""

import contextlib
import errno
import functools
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from readers.blobs.spill import Room
from readers.errors import OutputError
from readers.text import size_text
from writers import replacement, stream
from writers.encodings.encode import watching_for_zeros
from writers.formats.layout import Layout
from writers.formats.safetensors_file import index_path
from writers.staging import Staging, flush_file, inherit_access, lock_path, partial_path, signals_held
from writers.workers import Progress

FAT32_BYTES = (1 << 32) - 1
_TEMPORARY = "a temporary copy of compressed, rearranged or sparse input"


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
    for file in (*old, *map(partial_path, (path, *new)), lock_path(path)):
        if os.path.isdir(file):
            raise OutputError("it is a folder; give the name of a file", path=str(file))
        if os.path.exists(file) and ((status := file.stat()).st_dev, status.st_ino) in read:
            raise OutputError("it is also an input; choose another name for the output", path=str(file))
        if os.path.exists(file) and not os.path.isfile(file):
            raise OutputError("it is not a regular file; choose another name", path=str(file))
    if old and not force:
        raise OutputError("it exists already; pass --force to replace it", path=str(old[0]))
    return old


def check_space(path: Path, nbytes: int, temporary: Room | None = None) -> None:
    """`temporary` is what reading the input will take while the output is written."""
    beside = 0
    if temporary and temporary.nbytes:
        if os.stat(temporary.folder).st_dev == os.stat(path.parent).st_dev:
            beside = temporary.nbytes
        elif (free := _free_bytes(temporary.folder)) < temporary.nbytes:
            raise OutputError(
                f"not enough disk space: {_TEMPORARY} needs {size_text(temporary.nbytes)}, and {size_text(free)} is "
                "free; free some, or create the output's folder first, so that the copy goes there",
                path=str(temporary.folder),
            )
    if (free := _free_bytes(path.parent)) < nbytes + beside:
        share = f" ({size_text(beside)} of that for {_TEMPORARY})" if beside else ""
        raise OutputError(
            f"not enough disk space: it needs {size_text(nbytes + beside)}{share}, and {size_text(free)} is free; "
            "free some, choose another disk or a smaller --type",
            path=str(path),
        )


def _free_bytes(folder: Path) -> int:
    usage = shutil.disk_usage(folder)
    return usage.free if usage.total else sys.maxsize  # some network file systems report no sizes at all


def write(
    path: Path,
    files: dict[Path, Layout],
    inputs: list[os.stat_result],
    *,
    force: bool,
    threads: int | None,
    progress: Progress | None,
    approve: Callable[[list[Path]], None],
    temporary: Room | None = None,
) -> list[str]:
    """Gives warnings for the report.

    `approve` sees the finished partial files that hold tensors, and may raise to keep the old output.
    """
    tensors = [tensor for layout in files.values() for tensor, _ in layout.placed]
    total = sum(tensor.nbytes for tensor in tensors)
    before = 0

    def report(done: int, _: int, tensor: str) -> None:
        if progress:
            progress(before + done, total, tensor)

    try:
        check_destination(path, files, inputs, force or replacement.is_unsettled(path))
        with Staging(path) as staging:
            _claim(staging, path, sharded=len(files) > 1)
            replaces = bool(check_destination(path, files, inputs, force))
            check_space(path, sum(layout.nbytes for layout in files.values()), temporary)
            with watching_for_zeros(tensors) as warnings:
                for file, layout in files.items():
                    partial = staging.create(file, private=replaces)
                    stream.fill(partial, layout, threads, report)
                    before += sum(tensor.nbytes for tensor, _ in layout.placed)
                    if partial.stat().st_size != layout.nbytes or not layout.check(partial):
                        raise OutputError("it does not read back as written; check the disk", path=str(file))
            if replaces:  # otherwise a power cut loses nothing that the input does not hold
                _flush(files)
            approve([partial_path(file) for file, layout in files.items() if layout.placed])
            with signals_held():
                old = check_destination(path, files, inputs, force)
                if old and not replaces:
                    _flush(files)
                for file in files:
                    inherit_access(file, old)
                replacement.replace(path, list(files), old, functools.partial(existing, path, sharded=True))
    except OSError as error:
        raise OutputError(why_unwritten(error, path, files), path=str(path)) from None
    return warnings


def recover(path: Path) -> None:
    """Settle a replacement that was killed, so that `existing` sees one whole output or none."""
    if replacement.is_unsettled(path):
        with Staging(path) as staging:
            _claim(staging, path, sharded=True)


def _claim(staging: Staging, path: Path, sharded: bool) -> None:
    """Take the lock, and clear up after a killed run."""
    was_locked = os.path.lexists(lock_path(path))
    staging.claim()
    if replacement.is_unsettled(path):
        with signals_held():
            replacement.settle(path, functools.partial(existing, path, sharded=True))
    if was_locked or sharded:  # listing a large folder for each small output would be slow
        for abandoned in (partial_path(path), partial_path(index_path(path)), *_shards_beside(path, hidden=True)):
            abandoned.unlink(missing_ok=True)


def _flush(files: Iterable[Path]) -> None:
    for file in files:
        flush_file(partial_path(file))


def why_unwritten(error: OSError, path: Path, files: dict[Path, Layout]) -> str:
    sizes = [layout.nbytes for layout in files.values()]
    if _is_about_file_size(error, path, sizes):
        limit = "FAT32 holds no file of 4 GiB or more" if max(sizes) > FAT32_BYTES else "see `ulimit -f`"
        return (
            f"a file of {size_text(max(sizes))} is too large for this disk or this process ({limit}); "
            "choose another disk, a smaller --type, or safetensors with --max-shard-size"
        )
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    way_out = "free some disk space, or choose another disk" if is_full else "check the folder and its permissions"
    return f"cannot be written ({error.strerror or error}); {way_out}"


def _is_about_file_size(error: OSError, path: Path, sizes: list[int]) -> bool:
    """At FAT32's limit Windows reports a full disk, however much is free."""
    if error.errno == errno.ENOSPC and max(sizes) > FAT32_BYTES:
        with contextlib.suppress(OSError):
            return shutil.disk_usage(path.parent).free >= sum(sizes)
    return error.errno == errno.EFBIG
