import random
import resource
import sys
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from readers.blobs.remote import ahead, spans, waiting
from readers.blobs.remote.ahead import ReadAhead
from readers.blobs.remote.spans import Span, requests_for
from readers.errors import InputError
from tests.readers.blobs.remote.models import output_of, weights, write
from tests.support import assert_same, converted, finished

MB = 1 << 20


class File:
    """Without `data`, it only counts."""

    def __init__(self, size, data=None):
        self.size, self.data, self.fetched = size, data, []

    def fetch_into(self, offset, out):
        assert 0 <= offset < offset + len(out) <= self.size
        self.fetched.append(len(out))
        if self.data:
            out[:] = self.data[offset : offset + len(out)]


def reader(threads=4):
    return ReadAhead(threads, threading.Event())


def read(fetcher, file, start, stop):
    fetcher.read_into(file, start, memoryview(out := bytearray(stop - start)))
    return out


@pytest.fixture
def small_limits(monkeypatch):
    for module in (ahead, spans):
        monkeypatch.setattr(module, "REQUEST_BYTES", 400)
    limits = {"AHEAD_BYTES": 6400, "RECENT_BYTES": 3200, "SMALLEST_GUESS_BYTES": 16, "STALE_AFTER_BYTES": 25600}
    for name, value in limits.items():
        monkeypatch.setattr(ahead, name, value)
    monkeypatch.setattr(spans, "GAP_BYTES", 8)
    monkeypatch.setattr(spans, "BATCH_BYTES", 1600)


FILES = [File(20_000, random.Random(seed).randbytes(20_000)) for seed in range(2)]
RANGES = st.lists(
    st.builds(
        lambda file, start, nbytes: Span(file, start, min(file.size, start + nbytes)),
        st.sampled_from(FILES),
        st.integers(0, 19_999),
        st.integers(1, 3000),
    ),
    max_size=25,
)


@given(RANGES)
def test_requests_cover_the_reads_and_little_else(small_limits, reads):
    def places(ranges):
        return {(id(file), at) for file, start, stop in ranges for at in range(start, stop)}

    requests = list(requests_for(reads))
    assert places(reads) <= places(requests)
    assert all(0 < request.nbytes <= 400 for request in requests)
    assert sum(request.nbytes for request in requests) <= sum(each.nbytes + 16 for each in reads)


@given(RANGES, RANGES, st.sampled_from([0, 4]))
def test_reads_give_the_files_bytes_whatever_was_foreseen(small_limits, foreseen, others, threads):
    fetcher = reader(threads)
    fetcher.foresee(foreseen)
    for file, start, stop in others + foreseen + others:
        assert read(fetcher, file, start, stop) == file.data[start:stop]


def test_foreseen_reads_in_any_order_move_each_byte_once(small_limits):
    file, fetcher = File(100_000), reader()
    reads = [Span(file, start, start + 250) for start in range(0, file.size, 250)]
    random.Random(0).shuffle(reads)
    fetcher.foresee(reads)
    for each in reads:
        read(fetcher, *each)
    assert sum(file.fetched) == file.size


def test_fetching_stays_a_bounded_way_ahead(small_limits):
    file, fetcher = File(100_000), reader()
    fetcher.foresee([Span(file, 0, file.size)])
    assert not file.fetched
    read(fetcher, file, 0, 1)
    read(fetcher, file, 6399, 6400)
    while fetcher._threads:  # the pieces between may still be on their way
        time.sleep(0.001)
    assert 6400 <= sum(file.fetched) <= 6400 + 2 * 400


def test_a_long_run_of_small_reads_takes_few_requests_unforeseen():
    file, fetcher = File(64 * MB), reader()
    for start in range(0, 32 * MB, 1 << 15):
        read(fetcher, file, start, start + (1 << 15))
    assert len(file.fetched) <= 20
    assert sum(file.fetched) <= 52 * MB


def test_a_failed_piece_is_fetched_anew_and_each_reader_has_its_own_error():
    file, fetcher, failure = File(100, bytes(range(100))), reader(), InputError("broken")

    def fail(*_):
        raise failure

    file.fetch_into = fail
    with pytest.raises(InputError, match="broken") as raised:
        read(fetcher, file, 0, 10)
    assert raised.value is not failure
    del file.fetch_into
    assert read(fetcher, file, 5, 8) == bytes([5, 6, 7])


def test_a_reader_that_is_stopped_leaves_a_silent_server():
    file, stop, answer = File(100), threading.Event(), threading.Event()
    file.fetch_into = lambda *_: (stop.set(), answer.wait())
    with pytest.raises(waiting.Abandoned), waiting.abandoned_on(stop):
        read(reader(), file, 0, 10)
    answer.set()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_a_url_is_converted_in_a_gigabyte(hub):
    file = write(weights(4, rows=25_000), hub.commit() / "m.safetensors")
    hub.cdn.delay = 0.05  # so that every connection is wanted at once
    cap = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))}
    options = {"type": "q8_0", "threads": 8}
    finished("hf://org/model", "capped.gguf", "--type=q8_0", "--threads=8", "--verify", env={"HF_HOME": "home"}, **cap)
    assert Path("capped.gguf").read_bytes() == output_of(file, "gguf", **options)


def test_with_no_thread_to_spare_a_reader_fetches_for_itself(url, monkeypatch):
    def start(thread, real=threading.Thread.start):
        if threading.current_thread() is threading.main_thread():  # the server's own may start
            raise RuntimeError("can't start new thread")
        real(thread)

    monkeypatch.setattr(threading.Thread, "start", start)
    assert_same(converted(url), weights())
