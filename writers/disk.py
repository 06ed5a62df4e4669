"""Whether a disk has room for an output, and why it would not take one."""

import contextlib
import errno
import os
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from readers.blobs.files import SHORTEN, is_too_long_for_windows
from readers.blobs.spill import Room
from readers.errors import OutputError
from readers.text import size_text

FAT32_BYTES = (1 << 32) - 1
_VERBATIM = "\\\\?\\"
_TEMPORARY = "a temporary copy of compressed, rearranged, sparse or downloaded input"


def nearest_existing(path: Path) -> Path:
    return next((place for place in (path, *path.parents) if os.path.lexists(place)), path)


def folded(name: str | Path) -> str:
    """The same for all the spellings that this system's usual disks take for one name."""
    if sys.platform == "darwin":
        return unicodedata.normalize("NFD", str(name)).casefold()
    return os.path.normcase(name)


def of_any_length(path: Path) -> Path:
    """The spelling to which Windows does not apply its limit of 260 characters."""
    whole = os.path.abspath(path)
    if sys.platform != "win32" or whole.startswith(_VERBATIM):
        return path
    return Path(f"{_VERBATIM}UNC{whole[1:]}" if whole.startswith("\\\\") else _VERBATIM + whole)


def _free_bytes(folder: Path) -> int:
    usage = shutil.disk_usage(folder)
    return usage.free if usage.total else sys.maxsize  # some network file systems report no sizes at all


def require_space(folder: Path, nbytes: int, temporary: Room | None = None) -> None:
    """`temporary` is what reading the input will take while the output is written."""
    folder, beside = nearest_existing(folder), 0
    if temporary and temporary.nbytes:
        if os.stat(temporary.folder).st_dev == os.stat(folder).st_dev:
            beside = temporary.nbytes
        elif (free := _free_bytes(temporary.folder)) < temporary.nbytes:
            raise OutputError(
                f"not enough disk space: {_TEMPORARY} needs {size_text(temporary.nbytes)}, and {size_text(free)} is "
                "free; free some, or create the output's folder first, so that the copy goes there",
                path=str(temporary.folder),
            )
    if (free := _free_bytes(folder)) < nbytes + beside:
        share = f" ({size_text(beside)} of that for {_TEMPORARY})" if beside else ""
        raise OutputError(
            f"not enough disk space: it needs {size_text(nbytes + beside)}{share}, and {size_text(free)} is free; "
            "free some, choose another disk or a smaller --type"
        )


def _is_about_file_size(error: OSError, folder: Path, sizes: Sequence[int]) -> bool:
    """At FAT32's limit Windows reports a full disk, however much is free."""
    if error.errno == errno.ENOSPC and max(sizes) > FAT32_BYTES:
        with contextlib.suppress(OSError):
            return shutil.disk_usage(nearest_existing(folder)).free >= sum(sizes)
    return error.errno == errno.EFBIG


def why_unwritten(error: OSError, folder: Path, sizes: Sequence[int]) -> str:
    if _is_about_file_size(error, folder, sizes):
        limit = "FAT32 holds no file of 4 GiB or more" if max(sizes) > FAT32_BYTES else "see `ulimit -f`"
        return (
            f"a file of {size_text(max(sizes))} is too large for this disk or this process ({limit}); "
            "choose another disk, a smaller --type, or safetensors with --max-shard-size"
        )
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    way_out = "free some disk space, or choose another disk" if is_full else "check the folder and its permissions"
    if is_too_long_for_windows(error):
        way_out = SHORTEN
    return f"cannot be written ({error.strerror or error}); {way_out}"
