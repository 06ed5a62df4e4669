"""Running a batch's conversions on a Dask cluster. The first half of this file runs on the workers."""

import asyncio
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from convert.batches.task import Outcome, Start, convert_one
from convert.options import OPTIONS
from readers.blobs.remote.links import absolute
from readers.errors import OutputError, StillRunningError, UsageError
from readers.monitor import Monitor
from readers.text import listed

ANSWER_SECONDS = 10
STOP_SECONDS = 10
_POLL_SECONDS = 0.05

# Dask cannot stop a task that has started, so each task looks here as it goes.
_stopped_batches: set[str] = set()
_running_batches: list[str] = []  # once for each conversion


def _convert_on_worker(batch: str, source: str, place: str, typed: Mapping[str, Any]) -> Outcome:
    def go_on(*_: object) -> None:
        if batch in _stopped_batches:
            raise OutputError("the batch was interrupted")

    _running_batches.append(batch)
    try:
        return convert_one(source, place, typed, go_on)
    finally:
        _running_batches.remove(batch)


async def _stop_on_worker(batch: str, seconds: float) -> bool:
    """Whether the batch's conversions have ended, and so cleared up."""
    _stopped_batches.add(batch)
    deadline = time.monotonic() + seconds
    while batch in _running_batches and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    return batch not in _running_batches


def _has_package() -> bool:
    """It is sent by name, so only a process that has this module can call it."""
    return True


def _require_package(client: Any, address: str) -> None:
    try:
        client.run_on_scheduler(_has_package)
        lacking = []
    except (ImportError, AttributeError):
        lacking = ["the scheduler"]
    for name, answer in client.run(_has_package, on_error="return").items():
        # Dask does not keep the class of a worker's error. A worker that cannot be reached is Dask's to deal with.
        if answer is not True and not isinstance(answer, OSError):
            lacking.append(f"the worker {name}")
    if lacking:
        raise OutputError(
            f"this release of ckpt-convert is missing on {listed(lacking)}; "
            "install it with its `cluster` extra on the scheduler and on every worker",
            path=address,
        )


def _stop(client: Any, batch: str) -> None:
    try:
        answers = client.run(
            _stop_on_worker, batch, STOP_SECONDS, on_error="return", callback_timeout=STOP_SECONDS + ANSWER_SECONDS
        )
        busy = [name for name, has_stopped in answers.items() if has_stopped is not True]
    except (Exception, KeyboardInterrupt):  # the scheduler is gone, or the user will not wait
        busy = ["the cluster"]
    if busy:
        raise StillRunningError(
            f"conversions on {listed(busy)} did not stop, and may still write their outputs; "
            "restart the workers to be sure"
        )


@contextmanager
def on_cluster(address: str, typed: Mapping[str, Any]) -> Iterator[Start]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask; install ckpt-convert with its `cluster` extra") from None
    try:
        client = Client(address, timeout=ANSWER_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OutputError(f"no Dask scheduler answers ({error}); check the address", path=address) from None
    # A worker has a folder of its own.
    inputs = {
        name: option.with_paths(option.parse(typed[name]), absolute)
        for name, option in OPTIONS.items()
        if option.is_input and typed.get(name)
    }
    batch = uuid.uuid4().hex
    with client:
        _require_package(client, address)
        executor = client.get_executor(pure=False)

        def start(source: str, place: Path, monitor: Monitor) -> Future[Outcome]:
            arguments = batch, absolute(source), os.path.abspath(place), {**typed, **inputs}
            future: Future[Outcome] = executor.submit(_convert_on_worker, *arguments)
            return future

        try:
            yield start
        except KeyboardInterrupt:
            _stop(client, batch)
            raise
