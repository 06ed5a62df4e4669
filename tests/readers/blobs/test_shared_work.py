import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from readers.blobs.remote.waiting import Abandoned, abandoned_on
from readers.blobs.shared_work import SharedWork


def test_each_part_is_done_once_and_before_any_caller_returns():
    work, done = SharedWork(200, most_threads=3), []

    def finish(_):
        work.finish(done.append)
        return sorted(done)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(finish, range(8))) == [list(range(200))] * 8


def test_a_part_that_failed_is_left_for_the_next_caller():
    work, done = SharedWork(3, most_threads=1), []
    with pytest.raises(ZeroDivisionError):
        work.finish(lambda part: 1 / (part - 1))
    work.finish(done.append)
    assert done == [1, 2]


def test_a_job_that_is_stopped_does_no_further_part():
    stop, done = threading.Event(), []

    def do(part):
        done.append(part)
        stop.set()

    with pytest.raises(Abandoned), abandoned_on(stop):
        SharedWork(3, most_threads=1).finish(do)
    assert done == [0]
