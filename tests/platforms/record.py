"""`python -m tests.platforms.record` writes digests.json from the sources of this checkout, and names what changed."""

import json
import os
import platform
import sys
import tempfile
from pathlib import Path

from tests.platforms.jobs import JOBS
from tests.platforms.running import DIGESTS, digests_of

if __name__ == "__main__":
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("the digests are those of x86-64 Linux; record them there")
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    earlier, digests = json.loads(DIGESTS.read_text()), {}
    for name, job in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            digests[name] = digests_of(job, Path(folder))
        if digests[name] != earlier.get(name):
            print("changed:", name)
    DIGESTS.write_text(json.dumps(digests, indent=1) + "\n")
