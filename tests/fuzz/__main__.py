"""`make fuzz`: atheris on our own parsers, starting from the tests' samples. Usage: FOLDER SECONDS."""

import os
import random
import subprocess
import sys
from pathlib import Path

import atheris

from tests.fuzz.mutation import mutated

ROOT = Path(__file__).resolve().parents[2]
# In another process, since torch would slow every run of the fuzzer.
SEED = """
from pathlib import Path
from tests.fuzz.seeds import make_seeds
for name, data in make_seeds().items():
    Path("corpus", name).write_bytes(data)
"""


def mutate(data, most_bytes, seed):
    return mutated(data, random.Random(seed), lambda part: atheris.Mutate(part, most_bytes))[:most_bytes]


if __name__ == "__main__":
    # numba reads the kernels' bytecode, which must stay as it is. Much else is imported on first use.
    with atheris.instrument_imports(include=["readers", "convert", "writers"], exclude=["writers.kernels"]):
        from tests.fuzz.targets import run

        folder, seconds = sys.argv[1:]
        os.makedirs(f"{folder}/corpus", exist_ok=True)
        os.chdir(folder)
        if not os.listdir("corpus"):
            subprocess.run([sys.executable, "-c", SEED], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
        flags = [f"-max_total_time={seconds}", "-timeout=30", "-max_len=8192"]
        atheris.Setup(["fuzz", "corpus", *flags], run, custom_mutator=mutate)
        atheris.Fuzz()
