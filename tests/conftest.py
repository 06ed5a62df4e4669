import gc
import importlib.util
import os
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from convert.cli.main import run

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # each full collection looks through all that torch and transformers have imported
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["USE_HUB_KERNELS"] = "NO"  # or transformers may fetch code and run it

# diffusers and PEFT import bitsandbytes where it is installed. If it finds `kernels`, it fetches code and runs it.
if importlib.util.find_spec("bitsandbytes"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "kernels", None)
        importlib.import_module("bitsandbytes")


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """One for the whole run, shared by its workers, and never the user's."""
    base = tmp_path_factory.getbasetemp()
    os.environ["NUMBA_CACHE_DIR"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and holds it to an exit status."""

    def call(*arguments, status=0):
        capsys.readouterr()
        result = Result(run([str(argument) for argument in arguments]), *capsys.readouterr())
        assert status is None or result.status == status, result.err + result.out
        return result

    return call


@pytest.fixture
def refused(cli):
    """Converts a bad input, and gives the message."""

    def call(source, *arguments, out="refused.safetensors", status=1):
        before = set(os.listdir())
        result = cli(source, out, *arguments, status=status)
        assert set(os.listdir()) == before
        assert result.err.count("error: ") == 1
        assert not result.out
        return result.err

    return call
