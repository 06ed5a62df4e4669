import json
import sys
import tomllib
import venv
from pathlib import Path

import pytest

from tests.platforms.jobs import JOBS
from tests.platforms.running import DIGESTS, digests_of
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


OLD_COMFYUI = "transformers==4.57.1 huggingface_hub==0.34.0 safetensors==0.4.3 numpy==1.26.4 gguf==0.13.0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("present", "options"),
    [(OLD_COMFYUI, ""), ("transformers==5.17.0 gguf", ""), (f"{OLD_COMFYUI} idna==3.10", "-c pins.txt")],
    ids=["transformers 4.57", "transformers 5.17", "with an old idna"],
)
def test_installing_beside_comfyui_changes_none_of_its_packages(tmp_path, monkeypatch, present, options):
    """Of what is committed. Left to itself, pip raises idna for the newest httpx2, so the README gives it pins."""
    ours = wheel()
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("comfy", with_pip=True)

    def pip(*arguments):
        return finished(*arguments, command=["comfy/bin/pip"], env={"PYTHONPATH": ""})[0]

    pip("install", *present.split())
    Path("pins.txt").write_text(before := pip("list", "--format=freeze"))
    pip("install", "--only-binary", ":all:", *options.split(), *ours)
    assert set(before.split()) < set(pip("list", "--format=freeze").split())
    pip("check")
    finished("-c", "from transformers import CLIPTokenizer", command=["comfy/bin/python"])
    for name in ("hub", "decoding", "batch"):
        (folder := tmp_path / name).mkdir()
        found = digests_of(JOBS[name], folder, tmp_path / "comfy/bin/ckpt-convert")
        assert found == json.loads(DIGESTS.read_text())[name]
