"""Running a long list of small tasks on threads, while the caller's thread reports how far they are."""

import contextlib
import contextvars
import heapq
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from readers import monitor
from readers.address_space import room_for_threads
from readers.blobs.remote.waiting import Abandoned, abandoned_on
from readers.tensors.tensor import CHUNK_VALUES, TensorStorage, chunks

_Task: TypeAlias = tuple[int, int, int]  # the tensor's position in the list, start, count
Work: TypeAlias = Callable[[int, int, int], None]  # is given a task
Times: TypeAlias = Mapping[TensorStorage, tuple[float, float]]  # between which two a tensor's chunks are spread

MOST_THREADS = 8  # beyond this the disk is the limit, and each thread holds a few megabytes
THREADED_BYTES = 1 << 22
SMALL_TENSOR_BYTES = 1 << 14


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _tasks(
    tensors: list[TensorStorage], chunk_values: Callable[[TensorStorage], int], times: Times | None
) -> Iterator[_Task]:
    def of_tensor(index: int) -> Iterator[_Task]:
        return ((index, *chunk) for chunk in chunks(tensors[index].count, chunk_values(tensors[index])))

    each = map(of_tensor, range(len(tensors)))
    if not times:
        return itertools.chain.from_iterable(each)

    def time_of(task: _Task) -> float:
        index, start, _ = task
        first, last = times.get(tensors[index], (0, 0))
        return first + (last - first) * start / tensors[index].count

    return heapq.merge(*each, key=time_of)


def for_each_chunk(
    tensors: list[TensorStorage],
    work: Work,
    threads: int | None,
    phase: monitor.Phase,
    chunk_values: Callable[[TensorStorage], int] = lambda _: CHUNK_VALUES,
    times: Times | None = None,
) -> None:
    """Call `work` for every chunk. Of several failures, the one earliest in the list is raised."""
    total = sum(tensor.nbytes for tensor in tensors)
    tasks = _tasks(tensors, chunk_values, times)
    lock, stop, finished = threading.Lock(), threading.Event(), threading.Semaphore(0)
    failures: list[tuple[_Task, BaseException]] = []
    done, current = 0, ""

    def report() -> None:
        monitor.report(monitor.Event(phase, done, total, current))

    def run(after_each: Callable[[], None] | None = None) -> None:
        nonlocal done, current
        nbytes = 0
        while not stop.is_set():
            with lock:
                done += nbytes
                if (task := next(tasks, None)) is None:
                    break
                current, nbytes = tensors[task[0]].name, tensors[task[0]].dtype.nbytes(task[2])
            try:
                with abandoned_on(stop):
                    work(*task)
            except Abandoned:
                if not stop.is_set():  # then it is the caller's own stop
                    raise
            except BaseException as error:
                failures.append((task, error))
                stop.set()
            if after_each:
                after_each()
        finished.release()

    report()
    # Threads only fight over the GIL when the chunks are tiny.
    is_serial = total < THREADED_BYTES or total < len(tensors) * SMALL_TENSOR_BYTES or threads == 1
    with room_for_threads(0 if is_serial else threads or min(cores(), MOST_THREADS)) as count:
        pool = [threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True) for _ in range(count)]
        try:
            with contextlib.suppress(RuntimeError):  # the system allows no more, and those that started will do
                for thread in pool:
                    thread.start()
            started = [thread for thread in pool if thread.ident]
            if not started:
                run(report)
            for _ in started:
                while not finished.acquire(timeout=monitor.PULSE_SECONDS):
                    report()
        finally:
            stop.set()
            for thread in pool:
                if thread.ident:
                    thread.join()
    if failures:
        raise min(failures, key=lambda failure: failure[0])[1]
    report()
