import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.comfyui import program
from tests.support import ROOT


def checkout(variable, landmark):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} names no checkout")
    folder = ROOT / Path(os.environ[variable]).expanduser()
    assert (folder / landmark).is_file(), f"{variable}={folder} has no {landmark}"
    return folder


@pytest.fixture(scope="session")
def comfyui_process(tmp_path_factory):
    """Its own, since ComfyUI changes torch's settings and we replace modules for it."""
    folders = (
        checkout("COMFYUI", "comfy/sd.py"),
        checkout("COMFYUI_GGUF", "loader.py"),
        tmp_path_factory.mktemp("base"),
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), program.start, folders) as process:
        yield process


@pytest.fixture
def comfyui(comfyui_process):
    """`comfyui(function, *arguments)` calls a module-level function inside ComfyUI, in the test's folder.

    The function may import `comfy` and use the loaders of `program`. Its result or exception comes back pickled, so
    pass and return plain values and numpy arrays.
    """

    def call(function, *arguments, **keywords):
        return comfyui_process.submit(program.call, Path.cwd(), function, arguments, keywords).result()

    return call
