"""Telling a job's caller how far it is. Any code may report; only the caller's own thread calls the caller."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Phase: TypeAlias = Literal["open", "measure", "compile", "write", "verify"]

PULSE_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Event:
    """How far a job is. `write` and `verify` count bytes; a `total` of 0 means that the end is not known."""

    phase: Phase
    done: int = 0
    total: int = 0
    tensor: str = ""


Monitor: TypeAlias = Callable[[Event], object]
Progress: TypeAlias = Callable[[int, int, str], object]  # bytes done, bytes in all, the current tensor


class _Cancelled(BaseException):
    """Carries what a listener raised past every handler that would take it for a fault of the job's."""


class Watch:
    """`with Watch(monitor):` around a job. What a listener raises stops the job, and comes out unchanged."""

    def __init__(self, monitor: Monitor | None, progress: Progress | None = None) -> None:
        self._monitor, self._progress = monitor, progress
        self._thread = threading.get_ident()
        self.event = Event("open")
        self.is_compiling = False
        self.told_at = 0.0

    def __enter__(self) -> None:
        if self._monitor:
            self._monitor(self.event)
        self._outer = _watch.set(self)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _watch.reset(self._outer)
        if isinstance(error, _Cancelled):
            raise error.args[0]

    def tell(self) -> None:
        if threading.get_ident() != self._thread:
            return
        event, self.told_at = self.event, time.monotonic()
        try:
            if self._monitor:
                self._monitor(replace(event, phase="compile", done=0, total=0) if self.is_compiling else event)
            if self._progress and event.phase in ("write", "verify"):
                self._progress(event.done, event.total, event.tensor)
        except Exception as error:
            raise _Cancelled(error) from None


_watch: ContextVar[Watch | None] = ContextVar("watch", default=None)


def report(event: Event) -> None:
    if watch := _watch.get():
        watch.event = event
        watch.tell()


def pulse() -> None:
    """For a long loop or wait: repeats the last event now and then, so that the caller can cancel."""
    if (watch := _watch.get()) and time.monotonic() - watch.told_at > PULSE_SECONDS:
        watch.tell()


@contextmanager
def compiling() -> Iterator[None]:
    """Whichever thread compiles a kernel, the whole job waits for it."""
    watch = _watch.get() or Watch(None)
    watch.is_compiling = True
    try:
        watch.tell()
        yield
    finally:
        watch.is_compiling = False
