"""Renews `records/`: python -m tests.loaders COMFYUI COMFYUI_GGUF SDCPP PROBE [WORD...]

With words, it asks only about new cases and those whose names have one.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from convert.options import Options
from convert.planning.plan import make_plan
from readers.blobs.session import Session
from tests.comfyui import program
from tests.loaders import comfyui_judge, records, sdcpp_judge
from tests.loaders.cases import CASES, SEEDS
from tests.loaders.modules import MODULES, MORE_MODULES
from writers.formats.safetensors_file import SAFETENSORS


def _commit(name, checkout):
    found = subprocess.run(["git", "-C", checkout, "rev-parse", "HEAD"], capture_output=True, text=True, check=True)
    return f"# {name} {found.stdout[:12]}"


def _write_built(loader, commit, models):
    lines = (line for name, shapes in models.items() for line in (f"\n## {name}", *records.folded(shapes)))
    (records.FOLDER / f"{loader}.txt").write_text("\n".join([commit, *lines, ""]))


def _output(case, target):
    """Its shapes and its metadata."""
    with Session() as session:
        plan = make_plan(case.source(), SAFETENSORS, Options(target=target, **case.options()), session)
    return {entry.tensor.name: entry.tensor.shape for entry in plan.entries}, dict(plan.metadata)


def _outcome(probe, case, loader, shapes, metadata):
    if case.base is None:
        return comfyui_judge.outcome(shapes, metadata) if loader == "comfyui" else sdcpp_judge.outcome(probe, shapes)
    base, _ = _output(case.base, loader)
    modules = [name.removesuffix(".lora_down.weight") for name in shapes if name.endswith(".lora_down.weight")]
    ignored = comfyui_judge.ignored(base, modules) if loader == "comfyui" else sdcpp_judge.ignored(probe, base, shapes)
    return f"ignores {len(ignored)} of {len(modules)}, as {ignored[-1]}" if ignored else records.LOADS


def _rows(probe, name):
    known = {}
    for target, loaders in CASES[name].trials.items():
        shapes, metadata = _output(CASES[name], target)
        for loader in loaders:
            key = loader, records.digest(shapes), str(metadata)
            known[key] = known.get(key) or _outcome(probe, CASES[name], loader, shapes, metadata)
            yield "\t".join([name, target, loader, key[1], known[key]])


def main(comfyui, comfyui_gguf, sdcpp, probe, words):
    commits = _commit("ComfyUI", comfyui), _commit("stable-diffusion.cpp", sdcpp)
    program.start(comfyui, comfyui_gguf, Path.cwd())
    outcomes = records.FOLDER / "outcomes.tsv"
    earlier = outcomes.read_text().splitlines() if words else []
    if words and tuple(earlier[:2]) != commits:
        sys.exit("the records are of other commits; renew them all")
    modules = MODULES | MORE_MODULES
    _write_built("comfyui", commits[0], {name: comfyui_judge.shapes_of(*modules[name]) for name in modules})
    _write_built("sdcpp", commits[1], {name: sdcpp_judge.shapes_of(probe, SEEDS[name]) for name in SEEDS})
    rows = []
    for name in CASES:
        kept = [] if any(word in name for word in words) else [row for row in earlier if row.startswith(f"{name}\t")]
        rows += kept or _rows(probe, name)
    outcomes.write_text("\n".join([*commits, *rows, ""]))


if __name__ == "__main__":
    paths = [Path(word).expanduser().resolve() for word in sys.argv[1:5]]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main(*paths, sys.argv[5:])
