"""Timing whole commands, and printing results as Markdown."""

import itertools
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

CONVERT = [str(Path(sys.executable).with_name("ckpt-convert"))]
missed: list[str] = []

# A child inherits its parent's peak RSS, so a small process starts each command.
_LAUNCHER = """
import os, resource, sys, time
started = time.perf_counter()
if not (child := os.fork()):
    if cap := int(sys.argv[1]):
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.execvp(sys.argv[2], sys.argv[2:])
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime, os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    user_seconds: float
    message: str = ""


def machine() -> str:
    facts = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", facts)
    vectors = "AVX-512" if "avx512f" in facts else "AVX2" if "avx2" in facts else platform.machine()
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {name[1] if name else 'a CPU'} ({vectors}), Python {platform.python_version()}"


def cost(command: Sequence[object], status: int = 0, memory_cap: int = 0) -> Cost:
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, str(memory_cap)]
    done = subprocess.run([*launcher, *map(str, command)], capture_output=True, text=True, check=True)
    seconds, megabytes, user_seconds, found = map(float, done.stdout.split())
    if found != status or "Traceback" in done.stderr:
        raise RuntimeError(f"{command} ended with status {found:.0f}:\n{done.stderr}")
    return Cost(seconds, megabytes, user_seconds, done.stderr)


def side_by_side(
    commands: Mapping[str, Sequence[object]], clear: Callable[[], object], rounds: int = 5
) -> dict[str, Cost]:
    """The median time and the highest RSS of each command, taking turns, after one round to warm up."""
    found: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            found[name].append(cost(command))
            clear()
    return {
        name: Cost(
            statistics.median(c.seconds for c in costs[1:]),
            max(c.megabytes for c in costs[1:]),
            statistics.median(c.user_seconds for c in costs[1:]),
        )
        for name, costs in found.items()
    }


def fastest(*jobs: Callable[[], object], rounds: int) -> list[float]:
    times: list[list[float]] = [[] for _ in jobs]
    for _, (job, found) in itertools.product(range(rounds), zip(jobs, times, strict=True)):
        started = time.perf_counter()
        job()
        found.append(time.perf_counter() - started)
    return list(map(min, times))


def remover(folder: Path) -> Callable[[], object]:
    return lambda: subprocess.run(["rm", "-rf", *folder.glob("out*")], check=True)


def goal(name: str, met: bool) -> None:
    if not met:
        missed.append(name)


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n\n| {' | '.join(head)} |\n|{'---|' * len(head)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
