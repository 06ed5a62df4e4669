import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from readers.blobs import spill
from readers.errors import InputError

needs_parallel_reads = pytest.mark.skipif(not spill.READS_IN_PARALLEL, reason="threads take turns on this system")


@pytest.fixture
def file():
    with closing(spill.Spill(Path())) as opened:
        yield opened


def read(file, offset, nbytes):
    out = bytearray(nbytes)
    file.read_into(offset, memoryview(out))
    return out


@pytest.mark.parametrize("in_parallel", [pytest.param(True, marks=needs_parallel_reads), False])
def test_each_thread_reads_back_what_it_wrote(file, in_parallel, monkeypatch):
    monkeypatch.setattr(spill, "READS_IN_PARALLEL", in_parallel)
    if not in_parallel:
        monkeypatch.delattr(os, "preadv", raising=False)

    def round_trip(number):
        data = number.to_bytes(2, "little") * 5000
        offset = file.reserve(len(data) + 3)
        file.write(offset, data)
        return read(file, offset, len(data) + 3) == data + bytes(3)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(round_trip, range(500)))


@needs_parallel_reads
def test_reads_go_side_by_side_and_outlast_closing(file, monkeypatch):
    file.write(file.reserve(6), b"abcdef")
    both_inside = threading.Barrier(2, action=file.close, timeout=30)

    def meeting(*arguments, real=os.preadv):
        both_inside.wait()
        return real(*arguments)

    monkeypatch.setattr(os, "preadv", meeting)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda offset: read(file, offset, 3), (0, 3))) == [b"abc", b"def"]
    with pytest.raises(InputError, match="closed"):
        read(file, 0, 1)


def test_it_stays_where_it_was_made(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    with closing(spill.Spill(Path("later"))) as file:
        file.reserve(1)
        Path("later").mkdir()
        assert file.folder == tmp_path
