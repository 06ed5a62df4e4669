"""A failure as JSON, for a program that passed `--json`."""

import contextlib
import itertools

from convert.cli import terminal
from readers.errors import ConvertError, InputError, OutputError, TensorError, UsageError

_KINDS: dict[type[BaseException], str] = {
    InputError: "input",
    TensorError: "tensor",
    OutputError: "output",
    UsageError: "usage",
    MemoryError: "memory",
    OSError: "system",
    KeyboardInterrupt: "interrupted",
}


def facts(error: BaseException) -> dict[str, str | None]:
    """Keeps nothing of the traceback, which may hold a job's memory."""
    path, tensor = (error.path, error.tensor) if isinstance(error, ConvertError) else (None, None)
    if isinstance(error, OSError) and error.filename:
        path = str(error.filename)
    kind = next((name for each, name in _KINDS.items() if isinstance(error, each)), "input")
    return {"kind": kind, "message": None, "path": path, "tensor": tensor}


def print_if_asked(arguments: list[str], known: dict[str, str | None], message: str) -> None:
    if "--json" in itertools.takewhile(lambda word: word != "--", arguments):
        with contextlib.suppress(OutputError):  # standard output may be what failed
            terminal.json_result({"error": known | {"message": message.removeprefix("error: ")}})
