"""Everything that reaches the terminal goes through here, with control characters escaped."""

import dataclasses
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from convert.cli.fitting import fitted
from convert.views.plain import plain
from readers.errors import OutputError
from readers.text import printable
from writers.workers import Progress

_JSON_ITEMS = 1000


def _write(stream: TextIO, pieces: Iterable[str], end: str = "\n") -> None:
    try:
        for piece in pieces:
            stream.write(piece + end)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python tries again as it exits
        # Where nobody listens, as after `| head`, the exit status still tells the result.
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise OutputError(f"standard output cannot be written ({error.strerror}); send it elsewhere") from None


def _shown(stream: TextIO, lines: Iterable[str]) -> None:
    """Pipes get each line as it is."""
    lines = (line if line.isprintable() else printable(line) for line in lines)
    if stream.isatty() and (columns := os.get_terminal_size(stream.fileno()).columns):
        lines = fitted(lines, columns)
    _write(stream, lines)


def result(lines: Iterable[str]) -> None:
    _shown(sys.stdout, lines)


def verbatim(lines: Iterable[str], keep: str = "") -> None:
    """A result whose own layout means something, as code's does."""
    _write(sys.stdout, (printable(line, keep) for line in lines))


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
        _write(sys.stdout, [json.dumps(plain(value), indent=1)])
    else:
        _write(sys.stdout, _json_pieces(value), end="")


class _Bar(logging.Handler):
    """Also the place for log lines, which have to go above the bar."""

    def __init__(self, visible: bool) -> None:
        super().__init__()
        self._visible = visible
        self._bar: Any = None

    def update(self, done: int, total: int, current: str) -> None:
        if not self._visible:
            return
        if self._bar is None:
            from tqdm import tqdm

            form = "{percentage:3.0f}%|{bar:16}| {n_fmt}B/{total_fmt}B, {rate_fmt}, {remaining} left{postfix}"
            self._bar = tqdm(
                total=total, unit="B", unit_scale=True, leave=False, dynamic_ncols=True, bar_format=form, miniters=0
            )
        if done < self._bar.n or total != self._bar.total:  # a second pass, as --verify makes
            self._bar.reset(total)
        name, room = printable(current), max(12, (self._bar.ncols or 80) - 62)
        self._bar.set_postfix_str(name if len(name) <= room else f"...{name[3 - room :]}", refresh=False)
        self._bar.update(done - self._bar.n)

    def emit(self, record: logging.LogRecord) -> None:
        if self._bar is not None:
            self._bar.clear()
        say([record.getMessage()])

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        super().close()


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Progress]:
    bar, log = _Bar(not quiet and sys.stderr.isatty()), logging.getLogger("ckpt_convert")
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.addHandler(bar)
    try:
        yield bar.update
    finally:
        log.removeHandler(bar)
        bar.close()
