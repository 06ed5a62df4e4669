"""The command's two listeners to a job: a bar for people, and lines of JSON for programs."""

import json
import logging
import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Any

from convert.cli import terminal
from convert.cli.flags import PROGRESS
from readers.monitor import PULSE_SECONDS, Event, Watch
from readers.text import printable

_BYTES = "{percentage:3.0f}%|{bar:16}| {n_fmt}B/{total_fmt}B, {rate_fmt}, {remaining} left{postfix}"
_WEIGHTS = "{percentage:3.0f}%|{bar:16}| measuring, {remaining} left{postfix}"
_FORMS = {"write": _BYTES, "verify": _BYTES, "measure": _WEIGHTS}


class _Bar(logging.Handler):
    """Also the place for log lines, which have to go above the bar."""

    def __init__(self, is_shown: bool) -> None:
        super().__init__()
        self._is_shown = is_shown
        self._bar: Any = None

    def _open(self) -> None:
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                total=0, unit="B", unit_scale=True, leave=False, dynamic_ncols=True, miniters=0, bar_format=" "
            )

    def __call__(self, event: Event) -> None:
        if event.phase not in _FORMS:
            return
        self._open()
        self._bar.bar_format = _FORMS[event.phase]
        if event.done < self._bar.n or event.total != self._bar.total:  # another pass, as --verify makes
            self._bar.reset(event.total)
        name, room = printable(event.tensor), max(12, (self._bar.ncols or 80) - 62)
        self._bar.set_postfix_str(name if len(name) <= room else f"...{name[3 - room :]}", refresh=False)
        self._bar.update(event.done - self._bar.n)

    def emit(self, record: logging.LogRecord) -> None:
        if self._is_shown and getattr(record, "is_passing", False):  # a first run compiles a dozen kernels
            self._open()
            self._bar.bar_format = record.getMessage()
            self._bar.refresh()
            return
        if self._bar is not None:
            self._bar.clear()
        terminal.say([record.getMessage()])

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        super().close()


class _JsonLines:
    """The start and the end of each phase, and a few lines a second between them."""

    def __init__(self) -> None:
        self._phase, self._printed_at = "", -math.inf

    def __call__(self, event: Event) -> None:
        is_due = time.monotonic() - self._printed_at >= PULSE_SECONDS
        if is_due or event.phase != self._phase or 0 < event.done == event.total:
            self._phase, self._printed_at = event.phase, time.monotonic()
            terminal.write(sys.stderr, [json.dumps(asdict(event))])


@contextmanager
def shown(typed: Mapping[str, Any]) -> Iterator[None]:
    """Around a job, as --progress and --quiet say."""
    way, quiet = PROGRESS["progress"].parse(typed["progress"] or "auto"), typed.get("quiet")
    has_bar = way == "auto" and not quiet and sys.stderr.isatty()
    log, bar = logging.getLogger("ckpt_convert"), _Bar(has_bar)
    log.setLevel(logging.INFO if way == "auto" and not quiet else logging.WARNING)
    log.addHandler(bar)
    try:
        with closing(bar), Watch(_JsonLines() if way == "json" else bar if has_bar else None):
            yield
    finally:
        log.removeHandler(bar)
