import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import ROOT, assert_same, finished, saved, seeded, tensors_in


@pytest.mark.slow
def test_the_npz_reader_installs_and_a_broken_plugin_is_a_warning():
    shutil.copytree(ROOT / "docs/npz_reader", "plugin")
    finished("install", "--quiet", "--target", "site", "./plugin", command=[sys.executable, "-m", "pip"])
    Path("site/broken-1.dist-info").mkdir()
    Path("site/broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    Path("site/broken-1.dist-info/entry_points.txt").write_text("[ckpt_convert.readers.v1]\nbroken = nowhere:Reader\n")
    env, x = {"PYTHONPATH": f"{ROOT}:site"}, seeded(700, 2000)
    np.savez_compressed("in.npz", w=x.numpy().T, n=np.arange(3, dtype=">i4"), s=np.float64(2))
    assert "plugin" in finished("in.npz", "out.safetensors", status=1)[1]
    assert "warning: the reader plugin 'broken'" in finished("in.npz", "out.safetensors", "--verify", env=env)[1]
    expected = {"w": x.T, "n": torch.arange(3).int(), "s": torch.tensor(2.0).double()}
    assert_same(tensors_in("out.safetensors"), expected)
    assert "broken" not in finished(saved(seeded(2)), "built-in.safetensors", env=env)[1]
    np.savez("text.npz", t=np.array(["a"]))
    assert "text.npz: tensor 't'" in finished("text.npz", "text.safetensors", env=env, status=1)[1]
