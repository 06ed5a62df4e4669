import os
import resource
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.support import finished, saved, seeded, storage
from writers.workers import for_each_chunk

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")


def capped(nbytes):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (nbytes, nbytes))}


@pytest.fixture
def source(monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", os.path.abspath("cache"))
    return saved({"w": seeded(8192, 1024).bfloat16()})


@on_linux
@pytest.mark.parametrize("flags", [(), ("--type", "q8_0")], ids=["copy", "kernels"])
def test_many_threads_work_in_a_gigabyte_cold_and_warm(cli, source, flags):
    for threads in (16, 256):
        finished(source, f"{threads}.gguf", *flags, "--threads", threads, "--verify", **capped(10**9))
    cli(source, "1.gguf", *flags, "--threads", 1)
    assert Path("16.gguf").read_bytes() == Path("256.gguf").read_bytes() == Path("1.gguf").read_bytes()


@on_linux
def test_no_room_for_the_compiler_is_one_message(source):
    _, err = finished(source, "out.gguf", "--type", "q4_0", "--threads", 16, status=1, **capped(350 << 20))
    assert "too little memory" in err and err.count("\n") == 1


@pytest.mark.parametrize("allowed", [0, 2])
def test_the_threads_that_the_system_allows_do_all_the_work(monkeypatch, allowed):
    started, done = [], []

    def start(thread, real=threading.Thread.start):
        if len(started) == allowed:
            raise RuntimeError("can't start new thread")
        started.append(real(thread))

    monkeypatch.setattr(threading.Thread, "start", start)
    for_each_chunk([storage(np.zeros(1 << 22, np.float32))], lambda *task: done.append(task[2]), 8, "write")
    assert sum(done) == 1 << 22 and len(started) == allowed
