"""Living under a cap on the address space (`ulimit -v`), where LLVM would abort and a thread would not start."""

import contextlib
import math
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

MIB = 1 << 20
THREAD_BYTES = 96 * MIB  # a stack, the 64 MiB that glibc sets apart for each thread's heap, and buffers
LLVM_BYTES = 176 * MIB  # the library
NUMBA_BYTES = 64 * MIB  # its modules
COMPILING_BYTES = 64 * MIB

_lock = threading.Lock()
_granted = 0  # threads, to all the jobs of this process


def spare_bytes() -> float:
    """Infinite where there is no cap. Only Linux enforces one."""
    if sys.platform == "linux":
        import resource

        cap, _ = resource.getrlimit(resource.RLIMIT_AS)
        if cap != resource.RLIM_INFINITY:
            with contextlib.suppress(OSError):
                pages = int(Path("/proc/self/statm").read_bytes().split()[0])
                return cap - pages * resource.getpagesize()
    return math.inf


@contextlib.contextmanager
def room_for_threads(wanted: int, buffer_bytes: int = 0) -> Iterator[int]:
    """How many may start, from 0 to `wanted`, and still leave room for their shared buffers and a compiler."""
    global _granted
    with _lock:
        spare = spare_bytes() - buffer_bytes - LLVM_BYTES - NUMBA_BYTES - COMPILING_BYTES
        count = int(max(0, min(wanted, spare / THREAD_BYTES - _granted)))
        _granted += count
    try:
        yield count
    finally:
        with _lock:
            _granted -= count
