"""Waiting for a server or for long work, in a thread that another may want to end."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from readers.monitor import pulse

_POLL_SECONDS = 0.1


class Abandoned(BaseException):
    """The work was stopped while it waited. Whoever stopped it knows why."""


class _Stops(threading.local):
    events: tuple[threading.Event, ...] = ()


_stops = _Stops()


@contextmanager
def abandoned_on(stop: threading.Event) -> Iterator[None]:
    """Inside, this thread's waits raise `Abandoned` once `stop` is set."""
    outer = _stops.events
    _stops.events = (*outer, stop)
    try:
        yield
    finally:
        _stops.events = outer


def check_wanted() -> None:
    pulse()
    if any(stop.is_set() for stop in _stops.events):
        raise Abandoned


def wait_for(event: threading.Event) -> None:
    while not event.wait(_POLL_SECONDS):
        check_wanted()


def sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check_wanted()
        time.sleep(min(left, _POLL_SECONDS))
