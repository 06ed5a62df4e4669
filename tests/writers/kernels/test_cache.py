import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from convert import DType
from tests import ggml_peer
from tests.support import ROOT, Gguf, finished, saved, seeded, spawn
from writers import kernel_store
from writers.kernels import ahead, cache

JOB = ("in.pth", "out.gguf", "--type", "q4_0", "--force")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    saved({"w": seeded(4, 256)})


def compiles(**options):
    return finished(*JOB, **options)[1].count("compiling the Q4_0 kernel")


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


def test_another_numba_compiles_again_and_a_warm_run_never_imports_it():
    assert compiles() == 1
    Path("other/numba").mkdir(parents=True)
    version = Path(shutil.copy(numba._version.__file__, "other/numba"))
    Path("other/numba/__init__.py").write_text("raise ImportError('Numba needs NumPy 2.1 or less')")
    env = {"PYTHONPATH": f"other{os.pathsep}{ROOT}"}
    assert compiles(env=env) == 0
    version.write_text(version.read_text().replace(numba.__version__, "0.1"))
    assert "cannot be built: Numba needs NumPy" in finished(*JOB, env=env, status=1)[1]


def test_an_unusable_cache_folder_is_said_and_nothing_takes_its_place():
    Path("cache").touch()
    Path("tmp").mkdir()
    _, err = finished(*JOB, env={"TMPDIR": str(Path("tmp").absolute())})
    assert "every run compiles it" in err and "once" not in err
    assert not os.listdir("tmp")


@pytest.mark.parametrize("place", ["cache/ckpt-convert", "cache/ckpt-convert/k", None])
def test_what_another_user_could_have_written_is_not_read(monkeypatch, place):
    kernel_store.save("k", b"code")
    assert kernel_store.read("k") == b"code"
    if place:
        os.chmod(place, 0o770)
    else:
        monkeypatch.setattr(os, "getuid", lambda real=os.getuid: real() + 1)
    assert kernel_store.read("k") is None


@pytest.mark.skipif(sys.platform != "linux", reason="the usual folder is Linux's")
def test_the_folder_follows_the_environment(monkeypatch, tmp_path):
    for variable in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    for variable, below in (("NUMBA_CACHE_DIR", ""), ("XDG_CACHE_HOME", ""), ("HOME", ".cache")):
        kernel_store.save("k", b"code")
        assert Path(variable, below, "ckpt-convert/k").exists()
        monkeypatch.delenv(variable)


def test_without_a_compiler_a_twin_steps_in_or_the_cause_is_named():
    off = {"NUMBA_DISABLE_JIT": "1"}
    _, err = finished(*JOB, env=off, status=1)
    assert "NUMBA_DISABLE_JIT is set" in err and "compiling" not in err
    x = seeded(2048, 2048).bfloat16()  # enough for kernels
    finished(saved({"a": x, "b": x}), "out.gguf", "--tensor-type-rules", "a=q8_0,b=f16", env=off)
    found = Gguf("out.gguf").tensors
    assert found["a"].data.tobytes() == ggml_peer.quantize(x.float().numpy(), DType.Q8_0).tobytes()
    assert found["b"].data.tobytes() == x.half().numpy().tobytes()


def test_a_second_process_compiles_the_later_kernels(monkeypatch):
    first, second = (cache.Recipe("casts.decoder", "a test's", dtype) for dtype in (DType.F16, DType.BF16))
    monkeypatch.setattr(ahead, "cores", lambda: 2)
    monkeypatch.setattr(subprocess.Popen, "kill", subprocess.Popen.wait)
    with ahead.compiled_ahead([first, second], threads=1):
        pass
    assert cache.is_missing(second)
    with ahead.compiled_ahead([first, second], threads=None):
        pass
    assert cache.is_missing(first) and not cache.is_missing(second)
