"""Compiling a job's later kernels in a second process, since numba compiles one at a time in each.

That process starts from the end of the list and the job from its start, and they meet in the cache. Neither waits for
the other, so nothing depends on it.
"""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from readers.tensors.dtypes import DType
from writers.kernels import cache
from writers.workers import cores


def _may_start_another(threads: int | None) -> bool:
    is_python = Path(sys.executable or "").name.lower().startswith("python")  # and not a program that embeds it
    return is_python and min(threads or cores(), cores()) > 1


@contextlib.contextmanager
def compiled_ahead(recipes: Iterable[cache.Recipe], threads: int | None) -> Iterator[None]:
    """`recipes` are in the order in which the job will need them."""
    later = [recipe for recipe in dict.fromkeys(recipes) if cache.is_missing(recipe)][:0:-1]
    with contextlib.ExitStack() as stack:
        if later and _may_start_another(threads):
            import subprocess

            listed = json.dumps([(each.maker, each.dtype.name, each.weighted) for each in later])
            environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
            with contextlib.suppress(OSError):
                silent = subprocess.DEVNULL
                command = [sys.executable, "-P", "-m", __name__, listed]
                process = subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent, env=environment)
                stack.callback(process.wait)
                stack.callback(process.kill)
        yield


if __name__ == "__main__":
    for maker, dtype, weighted in json.loads(sys.argv[1]):
        cache.load(cache.Recipe(maker, maker, DType[dtype], weighted))
