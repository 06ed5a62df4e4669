"""Files that are written under a hidden name beside their place, and renamed once they are whole."""

import contextlib
import hashlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from readers.errors import OutputError

if sys.platform != "win32":
    import fcntl


def partial_path(path: Path) -> Path:
    """Always the same for one path, so the next run clears what a killed one left."""
    name = os.fsencode(path.name)
    return path.with_name(f".{path.name if len(name) < 200 else hashlib.sha256(name).hexdigest()}.partial")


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


def _clear_abandoned(partial: Path) -> None:
    with contextlib.suppress(FileNotFoundError, PermissionError):
        if sys.platform == "win32" or partial.is_symlink():  # Windows refuses while a live writer has it open
            partial.unlink()
            return
        with open(partial, "r+b") as file:
            if _lock(file.fileno(), partial):
                partial.unlink()


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM, so that a few file operations happen together."""
    caught: list[int] = []
    previous: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not None:
                previous[number] = signal.signal(number, lambda received, _: caught.append(received))
    try:
        yield
    finally:
        for held, handler in previous.items():
            signal.signal(held, handler)
        if caught:
            signal.raise_signal(caught[0])


class Staging:
    """Owns the partial files of one output. That of `path` itself is also the lock on all of them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._partials: list[Path] = []
        self._descriptor: int | None = None

    def __enter__(self) -> Self:
        return self

    def claim(self) -> None:
        partial = partial_path(self._path)
        _clear_abandoned(partial)
        with signals_held(), contextlib.suppress(FileExistsError):
            self._descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            if _lock(self._descriptor, partial):
                self._partials.append(partial)
                return
        raise OutputError(f"another process is writing it (as {partial.name}); wait for that", path=str(self._path))

    def create(self, path: Path) -> Path:
        partial = partial_path(path)
        if path != self._path:
            self._partials.append(partial)
            partial.unlink(missing_ok=True)
            partial.touch(exist_ok=False)
        return partial

    def publish(self, path: Path) -> None:
        partial = partial_path(path)
        with contextlib.suppress(OSError):
            partial.chmod(path.stat().st_mode & 0o777)  # a private file stays private
        if sys.platform == "win32" and path == self._path:
            self._release()
        partial.replace(path)
        self._partials.remove(partial)

    def _release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __exit__(self, *_: object) -> None:
        with signals_held():
            if sys.platform == "win32":
                self._release()
            for partial in reversed(self._partials):
                with contextlib.suppress(OSError):
                    partial.unlink()
            self._release()
