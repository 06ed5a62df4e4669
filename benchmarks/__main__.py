import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from benchmarks import measure

SECTIONS = ("main", "scale", "limits", "quantizers", "layers", "divergence", "sensitivity", "fit", "lora", "urls")
SECTIONS += ("guided", "pictures", "decoding", "ladder")

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; default: all")
parser.add_argument("--checkpoint", type=Path, help="for the main job; default: 4.3 GB of random weights")
given = parser.parse_args()
if unknown := set(given.sections) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(unknown)}")

print(measure.machine())
Path("build").mkdir(exist_ok=True)
for section in given.sections or SECTIONS:
    # Beside the project, since /tmp may be held in memory.
    with tempfile.TemporaryDirectory(dir="build") as folder:
        extra = [given.checkpoint] * (section == "main")
        importlib.import_module(f"benchmarks.{section}").run(Path(folder).absolute(), *extra)
print(f"\nMissed: {'; '.join(measure.missed)}" if measure.missed else "\nEvery goal is met.")
sys.exit(bool(measure.missed))
