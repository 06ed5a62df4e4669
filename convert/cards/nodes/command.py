"""Running the installed ckpt-convert, which has an environment of its own, with ComfyUI's progress bar and Cancel."""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from pathlib import Path
from typing import Any

import comfy.model_management
import comfy.utils

_POLL_SECONDS = 0.1
_TIDYING_SECONDS = 60
_PERCENT = 100

if sys.platform == "win32":  # where only a process with a group of its own can be asked to stop
    _STOP, _CREATION_FLAGS = signal.CTRL_BREAK_EVENT, subprocess.CREATE_NEW_PROCESS_GROUP
else:
    _STOP, _CREATION_FLAGS = signal.SIGTERM, 0


class CkptConvertError(Exception):
    """One sentence, which ComfyUI shows."""


def _moved(python: str) -> CkptConvertError:
    return CkptConvertError(
        f"ckpt-convert is no longer installed for {python}; run `ckpt-convert install-node DIR` again, "
        "with this ComfyUI's folder as DIR"
    )


def _show_progress(line: str, bar: Any) -> None:
    with contextlib.suppress(json.JSONDecodeError):  # a warning
        event = json.loads(line)
        if event["phase"] == "write" and event["total"]:  # the long one; a bar that fills thrice tells nothing
            bar.update_absolute(_PERCENT * event["done"] // event["total"])


def _wait(process: subprocess.Popen[str], last_line: deque[str]) -> None:
    bar = comfy.utils.ProgressBar(_PERCENT)
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
            return
        comfy.model_management.throw_exception_if_processing_interrupted()
        if last_line:
            _show_progress(last_line[-1], bar)


def _stop(process: subprocess.Popen[str]) -> None:
    """Asked first, so that it removes what it has half written."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        process.send_signal(_STOP)
        process.wait(_TIDYING_SECONDS)
    process.kill()


def run(*arguments: str) -> dict[str, Any]:
    """What the command prints, given `--json` among its arguments."""
    python = json.loads(Path(__file__).with_name("command.json").read_text(encoding="utf-8"))["python"]
    # Neither ComfyUI's PYTHONPATH nor its folder may stand in for the command's own modules.
    command = [python, "-E", "-P", "-m", "convert", *arguments]
    last_line: deque[str] = deque(maxlen=1)
    with tempfile.TemporaryFile() as printed:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=subprocess.PIPE,
                errors="replace",
                creationflags=_CREATION_FLAGS,
            )
        except OSError:
            raise _moved(python) from None
        with process:
            listener = threading.Thread(target=last_line.extend, args=[process.stderr])
            listener.start()
            try:
                _wait(process, last_line)
            finally:
                _stop(process)
                listener.join()
        printed.seek(0)
        text = printed.read()
    if not text:
        said = "".join(last_line).strip()
        if "No module named convert" in said:
            raise _moved(python)
        raise CkptConvertError(f"ckpt-convert stopped with status {process.returncode}; its last line was: {said}")
    result: dict[str, Any] = json.loads(text)
    if process.returncode:
        raise CkptConvertError(result["error"]["message"])
    return result
