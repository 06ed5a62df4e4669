import shutil
from pathlib import Path

import pytest

from tests.support import ROOT, finished, saved, seeded, spawn

JOB = ("in.pth", "out.gguf", "--type", "q4_0", "--force")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    saved({"w": seeded(4, 256)})


def compiles(**options):
    return finished(*JOB, **options)[1].count("compiling the F32 to Q4_0 kernel")


def test_two_first_uses_at_once_then_the_cache_even_if_spoiled():
    racing = [spawn("in.pth", f"{n}.gguf", "--type", "q4_0") for n in range(2)]
    assert "compiling" in "".join(process.communicate()[1] for process in racing)
    assert [process.returncode for process in racing] == [0, 0]
    (kernel,) = Path("cache/ckpt-convert").iterdir()
    assert not compiles()
    kernel.write_bytes(kernel.read_bytes()[:-9])
    assert compiles() == 1
    assert Path("0.gguf").read_bytes() == Path("1.gguf").read_bytes() == Path("out.gguf").read_bytes()


def test_an_install_is_never_written_to_and_an_upgrade_is_noticed():
    for package in ("convert", "readers", "writers"):
        shutil.copytree(ROOT / package, f"install/{package}", ignore=shutil.ignore_patterns("__pycache__"))
    env, files = {"PYTHONPATH": "install", "PYTHONDONTWRITEBYTECODE": "1"}, set(Path("install").rglob("*"))
    assert [compiles(env=env), compiles(env=env)] == [1, 0]
    before, inlined = Path("out.gguf").read_bytes(), Path("install/writers/kernels/packing.py")
    inlined.write_text(inlined.read_text().replace("byte = ints(0)", "byte = ints(1)"))
    assert compiles(env=env) == 1
    assert Path("out.gguf").read_bytes() != before
    assert set(Path("install").rglob("*")) == files


def test_an_unusable_cache_folder_gives_way_to_a_temporary_one():
    Path("cache").touch()
    Path("tmp").mkdir()
    env = {"TMPDIR": str(Path("tmp").absolute())}
    assert [compiles(env=env), compiles(env=env)] == [1, 0]
    next(Path("tmp").iterdir()).chmod(0o777)  # anybody could have put code there
    assert compiles(env=env) == 1
