"""Many conversions on a `concurrent.futures` executor: threads here, or a Dask cluster."""

import concurrent.futures as futures
import os
import shlex
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from convert import job
from convert.batch import stamp
from convert.batch.walk import Found, find_models
from convert.models.parts import JOINABLE
from convert.options import Options
from convert.planning.plan import make_plan
from readers.errors import ConvertError, InputError, OutputError, UsageError
from writers import output
from writers.workers import Progress, cores


@dataclass(frozen=True)
class Outcome:
    """Public, as the JSON of `convert batch`. `status` is converted, skipped, failed or, in a dry run, planned."""

    source: str
    output: str
    status: str
    reason: str = ""
    nbytes: int = 0
    warnings: list[str] = field(default_factory=list)


def convert_one(source: str, place: str, given: Mapping[str, Any], progress: Progress | None = None) -> Outcome:
    """Takes and gives plain values, since it may run on another machine."""
    started, options, destination = time.perf_counter(), Options.parse(given), Path(place)
    try:
        with job.session_for(options, destination) as session:
            plan = make_plan(source, options.writer(destination), options, session, whole_set=True)
            listing = [(item.origin, item.source_dtype.name, item.tensor.shape) for item in plan.items]
            wanted = plan.metadata[stamp.KEY] = stamp.make(options, session, listing)
            if old := output.existing(destination, sharded=False):
                found = stamp.read(destination)
                newest = max(file.status.st_mtime_ns for file in session.files.values())
                if found == wanted and all(file.stat().st_mtime_ns >= newest for file in old):
                    return Outcome(source, place, "skipped", "up to date")
                if found is None and not options.force:
                    raise OutputError("it exists and has no batch stamp; pass --force to replace it", path=place)
            # Shards without their index are what an interrupted run of ours leaves.
            replacing = options.force or bool(old or (options.max_shard_size and stamp.on_first_shard(destination)))
            if not options.dry_run:
                destination.parent.mkdir(parents=True, exist_ok=True)
            report = job.carry_out(plan, destination, replace(options, force=replacing), session, progress, started)
    except ConvertError as error:
        error.path = None if error.path == source else error.path
        return Outcome(source, place, "failed", str(error))
    except OSError as error:
        return Outcome(source, place, "failed", f"{error.filename}: {error.strerror}; check the folder's permissions")
    warnings = [text for text in report.warnings if not (options.dry_run and "does not exist; create" in text)]
    return Outcome(source, place, "planned" if options.dry_run else "converted", "", report.nbytes, warnings)


def _jobs(sources: Sequence[str], folder: Path, suffix: str) -> tuple[list[Found], list[Outcome]]:
    """The models to convert, and the outcomes of those that may not be."""
    models = find_models(sources, folder)
    if not models:
        raise InputError("no checkpoints were found there", path=", ".join(sources))
    real = os.path.realpath
    places = {
        model: real(model.output(folder, suffix).parent) + os.sep + model.output(folder, suffix).name
        for model in models
    }
    own = {
        model for model in models if real(model.source) in (real(places[model]), real(f"{places[model]}.index.json"))
    }
    # Where the mirror is the source folder, the walk also finds the last run's outputs.
    wanted = {places[model] for model in models if model not in own}
    models = [m for m in models if not (m in own and places[m] in wanted and stamp.read(Path(places[m])))]
    sharing: dict[str, list[str]] = defaultdict(list)
    for model in models:
        if model not in own:
            sharing[os.path.normcase(places[model])].append(shlex.quote(model.source))
    if clashes := [
        f"{' and '.join(names)} -> {Path(place).name}" for place, names in sharing.items() if len(names) > 1
    ]:
        raise OutputError(
            "nothing was converted, as these inputs would share an output; rename one, or run them apart:",
            choices=clashes,
        )
    read = {real(file) for model in models for file in model.files}
    runnable, refused = [], []
    for model in models:
        place = model.output(folder, suffix)
        if model in own:
            refused.append(
                Outcome(
                    model.source, str(place), "skipped", "it is in its output's place, and an input is never replaced"
                )
            )
        elif any(real(file) in read for file in (place, *output.existing(place, sharded=False))):
            refused.append(
                Outcome(
                    model.source,
                    str(place),
                    "failed",
                    f"{place} is an input, which is never replaced; choose another --out-dir",
                )
            )
        else:
            runnable.append(model)
    return runnable, refused


@contextmanager
def _cluster(address: str) -> Iterator[futures.Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask; install ckpt-convert with its `cluster` extra") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OutputError(f"no Dask scheduler answers ({error}); check the address", path=address) from None
    with client:
        yield client.get_executor(pure=False)


class _Stopped(BaseException):
    pass


def run_batch(
    sources: Sequence[str],
    folder: Path,
    suffix: str,
    given: Mapping[str, Any],
    jobs: int | None,
    scheduler: str | None,
    progress: Progress,
) -> list[Outcome]:
    Options.parse(given).writer(Path(f"model.{suffix}"))
    models, outcomes = _jobs(sources, folder, suffix)
    # A worker has a folder of its own.
    given = {k: os.path.abspath(v) if v and k in (*JOINABLE, "imatrix") else v for k, v in given.items()}
    sizes, stop = {model: model.nbytes for model in models}, threading.Event()
    shares: dict[Found, float] = {}
    finished, total = 0, sum(sizes.values())

    def watcher(model: Found) -> Callable[[int, int, str], None]:
        def watch(done: int, of: int, _: str) -> None:
            shares[model] = max(shares.get(model, 0), done / (of or 1))
            if stop.is_set():
                raise _Stopped

        return watch

    jobs = jobs or (len(models) if scheduler else min(2, cores()))
    with _cluster(scheduler) if scheduler else futures.ThreadPoolExecutor(jobs) as executor:
        waiting, running = iter(models), dict[futures.Future[Outcome], Found]()
        try:
            while True:
                while len(running) < jobs + (not scheduler) and (model := next(waiting, None)):
                    source, place = model.source, str(model.output(folder, suffix))
                    if scheduler:
                        source, place = os.path.abspath(source), os.path.abspath(place)
                    running[
                        executor.submit(convert_one, source, place, given, None if scheduler else watcher(model))
                    ] = model
                if not running:
                    break
                for future in futures.wait(running, 0.1, futures.FIRST_COMPLETED).done:
                    model = running.pop(future)
                    outcomes.append(_outcome(future, model, str(model.output(folder, suffix))))
                    finished += sizes[model]
                    shares.pop(model, None)
                partial = sum(sizes[model] * share for model, share in shares.copy().items())
                progress(finished + int(partial), total, next((model.source for model in running.values()), ""))
        finally:
            stop.set()
            for future in running:
                future.cancel()
    return sorted(outcomes, key=lambda outcome: outcome.source)


def _outcome(future: "futures.Future[Outcome]", model: Found, place: str) -> Outcome:
    try:
        return replace(future.result(), source=model.source, output=place)
    except (Exception, futures.CancelledError) as error:  # such as a file that kills every worker that tries it
        return Outcome(model.source, place, "failed", f"its worker failed: {error!r}")
