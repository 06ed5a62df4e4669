"""Windows does not replace a file that a program has open, as it has a model that it has loaded."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from readers.errors import OutputError

CAUSE = "it is open in another program, such as one that has loaded this model"
_ACCESS_DENIED, _SHARING_VIOLATION = 5, 32
_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # seconds


def explains(error: OSError) -> bool:
    return getattr(error, "winerror", None) in (_ACCESS_DENIED, _SHARING_VIOLATION)


def patiently(action: Callable[[], object]) -> None:
    """A virus scanner or an indexer lets go after a moment."""
    for pause in _PAUSES:
        try:
            action()
            return
        except OSError as error:
            if not explains(error):
                raise
        time.sleep(pause)
    action()


def _open_alone(path: Path) -> None:
    if sys.platform == "win32":
        import _winapi

        _winapi.CloseHandle(_winapi.CreateFile(str(path), _winapi.GENERIC_WRITE, 0, 0, _winapi.OPEN_EXISTING, 0, 0))


def refuse(path: Path) -> None:
    try:
        patiently(lambda: _open_alone(path))
    except OSError as error:
        if getattr(error, "winerror", None) == _SHARING_VIOLATION:
            raise OutputError(f"{CAUSE}; close it there, or choose another name", path=str(path)) from None
        raise
