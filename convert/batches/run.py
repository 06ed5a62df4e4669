"""Running a batch: a few conversions at a time, with one progress for all."""

import concurrent.futures as futures
import functools
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from convert.batches.agenda import make_agenda
from convert.batches.keepsakes import other_files
from convert.batches.task import Outcome, Start, convert_one
from convert.batches.twins import same_weights
from convert.mirror import FoundModel
from convert.options import Options
from readers.blobs.remote.waiting import abandoned_on
from readers.errors import UsageError
from readers.monitor import Event, report
from writers.workers import cores

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Results:
    """Public, as the JSON of `convert batch`. The sizes are of the models that have an output."""

    ok: bool
    results: list[Outcome]
    source_bytes: int
    output_bytes: int
    same_weights: list[list[str]]
    other_files: list[str]


class _Stopped(BaseException):
    pass


@contextmanager
def _on_threads(count: int, typed: Mapping[str, Any]) -> Iterator[Start]:
    stop = threading.Event()
    convert = abandoned_on(stop)(convert_one)
    with futures.ThreadPoolExecutor(count) as executor:
        try:
            yield lambda source, place, monitor: executor.submit(convert, source, str(place), typed, monitor)
        finally:
            stop.set()


def _outcome(future: futures.Future[Outcome], model: FoundModel, place: Path) -> Outcome:
    try:
        return replace(future.result(), source=model.source, output=str(place))
    except MemoryError:
        return Outcome(model.source, str(place), "failed", "out of memory; raise the memory limit, or pass --jobs 1")
    except ImportError as error:  # a worker that joined after the batch began
        return Outcome(model.source, str(place), "failed", f"its worker lacks a package ({error}); install it there")
    except (Exception, futures.CancelledError) as error:  # such as a file that kills every worker that tries it
        return Outcome(model.source, str(place), "failed", f"its worker failed: {error!r}")


def _run(places: Mapping[FoundModel, Path], start: Start, at_once: int) -> list[Outcome]:
    sizes = {model: model.nbytes for model in places}
    total_bytes, finished_bytes = sum(sizes.values()), 0
    waiting = iter(places)
    running: dict[futures.Future[Outcome], FoundModel] = {}
    shares: dict[FoundModel, float] = {}  # how far each running one is
    outcomes: list[Outcome] = []
    stop = threading.Event()

    def watch(model: FoundModel, event: Event) -> None:
        if event.phase in ("write", "verify"):
            shares[model] = max(shares.get(model, 0), event.done / (event.total or 1))
        if stop.is_set():
            raise _Stopped

    try:
        while len(outcomes) < len(places):
            for model in itertools.islice(waiting, at_once - len(running)):
                running[start(model.source, places[model], functools.partial(watch, model))] = model
            for future in futures.wait(running, _POLL_SECONDS, futures.FIRST_COMPLETED).done:
                model = running.pop(future)
                outcomes.append(_outcome(future, model, places[model]))
                finished_bytes += sizes[model]
                shares.pop(model, None)
            partial_bytes = sum(sizes[model] * share for model, share in shares.copy().items())
            current = next((model.source for model in running.values()), "")
            report(Event("write", finished_bytes + int(partial_bytes), total_bytes, current))
    finally:
        stop.set()
        for future in running:
            future.cancel()
    return outcomes


def run_batch(
    sources: Sequence[str],
    folder: Path,
    typed: Mapping[str, Any],
    jobs: int | None,
    scheduler: str | None,
) -> Results:
    options = Options.parse(typed)
    if not options.to:
        raise UsageError("a batch needs --to safetensors, --to gguf or --to folder")
    if options.comfyui is not None:
        raise UsageError("--comfyui places one model; give a batch one of its models folders as --out-dir")
    places, refused, models = make_agenda(sources, folder, options)
    if scheduler:
        from convert.batches.cluster import on_cluster

        workers, at_once = on_cluster(scheduler, typed), jobs or len(places)
    else:
        threads = jobs or min(2, cores())
        # One more waits its turn, so that no thread idles while its outcome is collected.
        workers, at_once = _on_threads(threads, typed), threads + 1
    with workers as start:
        outcomes = _run(places, start, at_once)
    outcomes = sorted(refused + outcomes, key=lambda outcome: outcome.source)
    return Results(
        ok=all(outcome.status != "failed" for outcome in outcomes),
        results=outcomes,
        source_bytes=sum(outcome.source_bytes for outcome in outcomes),
        output_bytes=sum(outcome.output_bytes for outcome in outcomes),
        same_weights=same_weights((model.source for model in models), options),
        other_files=other_files(sources, folder, models),
    )
