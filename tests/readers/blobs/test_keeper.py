import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

from readers.blobs.keeper import Keeper
from readers.blobs.spill import Spill

DATA = {owner: random.Random(owner).randbytes(5000) for owner in "ab"}


def fetched_bytes(room, threads):
    """Of seeded reads, each of which must give the right bytes."""
    fetched = []

    def read(seed):
        draw = random.Random(seed)
        owner, start = draw.choice("ab"), draw.randrange(5000)
        out = bytearray(min(draw.randrange(1, 900), 5000 - start))

        def fetch(offset, part):
            fetched.append(len(part))
            part[:] = DATA[owner][offset : offset + len(part)]

        keeper.read_into(owner, start, memoryview(out), fetch)
        assert out == DATA[owner][start : start + len(out)]

    with contextlib.closing(Spill(None)) as spill, ThreadPoolExecutor(threads) as pool:
        keeper = Keeper(spill)
        keeper.make_room(room)
        list(pool.map(read, range(1000)))
    return sum(fetched)


def test_nothing_is_fetched_twice_while_there_is_room():
    assert fetched_bytes(10_000, threads=1) <= 10_000


def test_a_small_ring_is_written_over_under_many_threads():
    assert 10_000 < fetched_bytes(3000, threads=8) < fetched_bytes(0, threads=8)
