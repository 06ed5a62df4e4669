"""Everything that reaches the terminal goes through here, with control characters escaped."""

import dataclasses
import errno
import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from convert.cli.wrapping import fitted
from convert.views.plain import plain
from readers.errors import OutputError
from readers.text import printable

_JSON_ITEMS = 1000
_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE, errno.ESHUTDOWN)


def write(stream: TextIO, pieces: Iterable[str], end: str = "\n") -> None:
    try:
        for piece in pieces:
            stream.write(piece + end)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python tries again as it exits
        # Where nobody listens, as after `| head`, the exit status still tells the result.
        if stream is sys.stdout and error.errno not in _CLOSED_PIPE:
            raise OutputError(f"standard output cannot be written ({error.strerror}); send it elsewhere") from None


def _columns(stream: TextIO) -> int:
    """0 for what is no terminal."""
    try:
        return os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0
    except OSError:  # Windows calls NUL a terminal
        return 0


def _shown(stream: TextIO, lines: Iterable[str]) -> None:
    """Pipes get each line as it is."""
    lines = (line if line.isprintable() else printable(line) for line in lines)
    if columns := _columns(stream):
        lines = fitted(lines, columns)
    write(stream, lines)


def result(lines: Iterable[str]) -> None:
    _shown(sys.stdout, lines)


def verbatim(lines: Iterable[str], keep: str = "") -> None:
    """A result whose own layout means something, as code's does."""
    write(sys.stdout, (printable(line, keep) for line in lines))


def say(lines: Iterable[str]) -> None:
    _shown(sys.stderr, lines)


def warn(texts: Iterable[str]) -> None:
    say(f"warning: {text}" for text in texts)


def _json_pieces(value: Any) -> Iterator[str]:
    """Long lists in parts, since the whole text for a model of many tensors would not fit in memory."""
    fields = vars(value) if dataclasses.is_dataclass(value) else value
    yield "{"
    for position, (key, field) in enumerate(fields.items()):
        yield f"{', ' if position else ''}{json.dumps(key)}: "
        if isinstance(field, list):
            yield "["
            for start in range(0, len(field), _JSON_ITEMS):
                yield (", " if start else "") + json.dumps(plain(field[start : start + _JSON_ITEMS]))[1:-1]
            yield "]"
        else:
            yield json.dumps(plain(field))
    yield "}\n"


def json_result(value: Any) -> None:
    if sys.stdout.isatty():
        write(sys.stdout, [json.dumps(plain(value), indent=1)])
    else:
        write(sys.stdout, _json_pieces(value), end="")
