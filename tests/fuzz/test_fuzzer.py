"""The fuzzer is only as good as its seeds: one that is refused never reaches the parser behind the refusal."""

import random

import pytest

from tests.fuzz.mutation import mutated
from tests.fuzz.seeds import make_seeds
from tests.fuzz.targets import TARGETS, run

STEPS = {"layers": 4, "lora": 3, "shards": 2, "folder": 1, "tokenizer": 2, "stamp": 1, "distributed": 2, "unzipped": 2}
STEPS |= {"size": 1, "url": 1, "reply": 1}


@pytest.mark.filterwarnings("ignore")
def test_seeds_are_taken_and_their_mutations_raise_only_our_errors():
    chance, seen = random.Random(0), set()

    def change_bytes(data):
        at = chance.randrange(len(data) + 1)
        return data[:at] + chance.randbytes(1) + data[at + 1 :]

    for name, seed in make_seeds().items():
        seen.add(target := name.split()[0])
        if target != "file":  # test_bad_files.py has those
            assert run(seed) >= STEPS[target], name
            for _ in range(3):
                run(mutated(seed, chance, change_bytes))
    assert seen == set(TARGETS)
