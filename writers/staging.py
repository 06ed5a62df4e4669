"""What keeps files safe while they are replaced: a lock, held signals, flushing and permissions."""

import contextlib
import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from readers.errors import OutputError

if sys.platform != "win32":
    import fcntl

_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


class BusyError(OutputError):
    """Another process is writing the output."""


def _lock(descriptor: int, path: Path) -> bool:
    """Whether we now hold the file that is at `path`. The system frees the lock when its holder dies."""
    try:
        if sys.platform != "win32":
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # a file system without locks
    return os.path.lexists(path) and os.path.samestat(os.fstat(descriptor), os.lstat(path))


def _clear_abandoned(lock: Path) -> None:
    with contextlib.suppress(FileNotFoundError, PermissionError):
        if sys.platform == "win32" or lock.is_symlink():  # Windows refuses while a live writer has it open
            lock.unlink()
            return
        with open(lock, "r+b") as file:
            if _lock(file.fileno(), lock):
                lock.unlink()


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Put off the signals that ask us to stop, so that a few file operations happen together."""
    caught: list[int] = []
    previous: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in _STOPS:
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                previous[number] = signal.signal(number, lambda received, _: caught.append(received))
    try:
        yield
    finally:
        for held, handler in previous.items():
            signal.signal(held, handler)
        if caught:
            signal.raise_signal(caught[0])


def mark_of(file: Path) -> list[int]:
    """What a rename keeps. FAT stores a time in units of two seconds."""
    status = file.lstat()
    return [status.st_size, int(status.st_mtime) // 2]


def _flush(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # whose fsync stops at the drive's own cache
        with contextlib.suppress(OSError):  # a network file system
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def flush_file(path: Path) -> None:
    with open(path, "r+b") as file:
        try:
            _flush(file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # a file system with nothing to flush
                raise


def flush_folder(folder: Path) -> None:
    """Make its renames last. Windows and some network file systems cannot."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _flush(descriptor)
        finally:
            os.close(descriptor)


def inherit_access(partial: Path, old: Sequence[Path]) -> None:
    """Open a new file to those who could read every one of the `old`."""
    statuses = [path.stat() for path in old if path.exists()]
    if not statuses:
        return
    mode = 0o777
    for status in statuses:
        mode &= status.st_mode
    if sys.platform != "win32":
        for user, group in ((-1, statuses[0].st_gid), (statuses[0].st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(partial, user, group)
        if {status.st_gid for status in statuses} != {partial.stat().st_gid}:
            mode &= 0o707 | ((mode & 0o007) << 3)  # another group gets no more than everybody had
    with contextlib.suppress(OSError):  # a file system without permissions
        partial.chmod(mode)


@contextlib.contextmanager
def locked(lock: Path, output: Path) -> Iterator[None]:
    """Keeps other writers out. It is a file of its own: on SMB, a locked file takes no other descriptor's writes."""
    _clear_abandoned(lock)
    held = None
    try:
        with signals_held(), contextlib.suppress(FileExistsError):
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            if _lock(descriptor, lock):
                held = descriptor
            else:
                os.close(descriptor)
        if held is None:
            cause = f"another process is writing it; wait for that, or delete {lock.name} if there is none"
            raise BusyError(cause, path=str(output))
        yield
    finally:
        if held is not None:
            _release(held, lock)


def _release(descriptor: int, lock: Path) -> None:
    with signals_held():
        if sys.platform == "win32":  # it cannot delete an open file
            os.close(descriptor)
        with contextlib.suppress(OSError):
            lock.unlink()
        if sys.platform != "win32":
            os.close(descriptor)
