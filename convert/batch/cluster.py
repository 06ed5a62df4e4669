"""Running a batch's conversions on a Dask cluster."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from convert.batch.task import Outcome, Start, convert_one
from convert.options import OPTIONS
from readers.errors import OutputError, UsageError
from writers.workers import Progress


@contextmanager
def on_cluster(address: str, typed: Mapping[str, Any]) -> Iterator[Start]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask; install ckpt-convert with its `cluster` extra") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OutputError(f"no Dask scheduler answers ({error}); check the address", path=address) from None
    # A worker has a folder of its own.
    inputs = {
        name: os.path.abspath(typed[name]) for name, option in OPTIONS.items() if option.is_input and typed.get(name)
    }
    with client:
        executor = client.get_executor(pure=False)

        def start(source: str, place: Path, progress: Progress) -> Future[Outcome]:
            arguments = os.path.abspath(source), os.path.abspath(place), {**typed, **inputs}
            future: Future[Outcome] = executor.submit(convert_one, *arguments)
            return future

        yield start
