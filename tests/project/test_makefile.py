import os
import sys
from pathlib import Path

from tests.support import ROOT, Gguf, assert_same, finished, flip, raw, saved, seeded, tensors_in

WEIGHTS = {"a.weight": seeded(4, 256)}


def make(*arguments, status=0):
    """With the environment that runs the tests, taken as ready."""
    command = ["make", "-C", ROOT, f"VENV={sys.prefix}", f"--old-file={sys.prefix}/.ready"]
    return "".join(finished(*arguments, command=command, status=status, env={"MAKEFLAGS": ""}))


def test_folder_targets_take_awkward_paths():
    source, out = (os.path.abspath(f"""{name} (v2) 'it's' "x" $HOME `y`""") for name in ("in", "out"))
    saved(WEIGHTS, f"{source}/sub/m.pth")
    folders = f"SRC={source}", f"OUT={out}"
    make("safetensors", *folders)
    make("gguf", *folders, "TYPE=q8_0")
    assert_same(tensors_in(f"{out}/sub/m.safetensors"), WEIGHTS)
    assert Gguf(f"{out}/sub/m.gguf").types == {"a.weight": "Q8_0"}
    assert make("verify", *folders).count("OK") == 2
    flip(f"{out}/sub/m.safetensors", raw(WEIGHTS["a.weight"]))
    assert "MISMATCH" in make("verify", *folders, status=2)
    assert "SRC=dir" in make("gguf", status=2)


def test_pattern_rules_in_parallel():
    saved(WEIGHTS, "a.pth")
    saved(WEIGHTS, "b.ckpt")
    targets = [os.path.abspath(name) for name in ("a.safetensors", "a.q4_k_m.gguf", "b.safetensors", "b.gguf")]
    assert make("-j4", *targets).count("wrote") == 4
    assert (Gguf("a.q4_k_m.gguf").types, Gguf("b.gguf").types) == ({"a.weight": "Q4_K"}, {"a.weight": "F32"})
    assert "wrote" not in make("-j4", *targets)
    Path("b.ckpt").touch()
    assert make("-j4", *targets).count("wrote") == 2


def test_help():
    shown = make("help")
    assert all(f"make {target} " in shown for target in ("demo", "safetensors", "gguf", "verify", "test", "bench"))
