import sys
import tomllib
import venv
from pathlib import Path

import pytest

from tests.support import ROOT, Gguf, finished, saved, seeded

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [("insp", "inspect"), ("a b --ty", "--type"), ("a b --type q4_k_m", "q4_k_m"), ("inspect a --tr", "--tree")],
)
def test_completion(words, expected):
    env = {
        "_CONVERT_COMPLETE": "complete_bash",
        "COMP_WORDS": f"convert {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    assert finished(env=env)[0].split() == [expected]


def wheel():
    finished("clone", "--quiet", ROOT, "clone", command=["git"])
    finished("-m", "build", "--wheel", "--outdir", "dist", "clone", command=[sys.executable])
    return [*Path("dist").glob("*.whl")]


def oldest():
    needs = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["cluster"]
    return [*wheel(), *(need.replace(">=", "==") for need in needs)]


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, lambda: [f"git+file://{ROOT}"], oldest], ids=["wheel", "git", "oldest"])
def test_a_bare_environment_runs_the_main_job(cli, source):
    """Of what is committed."""
    venv.create("bare", with_pip=True)
    finished("install", "--only-binary", ":all:", *source(), command=["bare/bin/pip"], env={"PYTHONPATH": ""})
    assert not list(Path("bare").glob("lib/*/site-packages/torch")) and list(Path("bare").rglob("convert/py.typed"))
    bare = {"PYTHONPATH": "", "PATH": str(Path("bare/bin").absolute()), "NUMBA_CACHE_DIR": "cache"}
    saved({"w": seeded(4096, 1024).bfloat16(), "b": seeded(8).bfloat16()})
    for command, name in ((["convert"], "q4_k"), (["ckpt-convert"], "q8_0"), (["python", "-m", "convert"], "f16")):
        finished("in.pth", f"{name}.gguf", "--type", name, "--verify", command=command, env=bare)
        cli("in.pth", "here.gguf", "--type", name, "--force")
        assert Gguf("here.gguf").types["w"] == name.upper()
        assert Path(f"{name}.gguf").read_bytes() == Path("here.gguf").read_bytes()
    for arguments in (
        "in.pth out.safetensors",
        "inspect in.pth",
        "show in.pth b",
        "batch in.pth --out-dir o --to gguf",
    ):
        finished(*arguments.split(), command=["convert"], env=bare)
    finished("-c", "import convert; convert.load('in.pth')", command=["python"], env=bare)
