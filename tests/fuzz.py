"""`make fuzz`: atheris on our own parsers, starting from the tests' samples. Usage: FOLDER SECONDS."""

import os
import subprocess
import sys
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parent.parent
# In another process, since torch would slow every run of the fuzzer.
SEED = """
from pathlib import Path
from tests.readers.samples import make_samples
for name, data in make_samples().items():
    Path("corpus", name).write_bytes(data)
"""

if __name__ == "__main__":
    with atheris.instrument_imports(include=["readers", "convert", "writers"]):
        from tests.readers.samples import exercise

    folder, seconds = sys.argv[1:]
    os.makedirs(f"{folder}/corpus", exist_ok=True)
    os.chdir(folder)
    if not os.listdir("corpus"):
        subprocess.run([sys.executable, "-c", SEED], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    atheris.Setup(["fuzz", "corpus", f"-max_total_time={seconds}", "-timeout=15", "-max_len=8192"], exercise)
    atheris.Fuzz()
