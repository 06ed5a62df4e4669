"""Model folders written by hand, for tests that need no library to load them."""

import json
from pathlib import Path

from tests.support import saved, seeded


def model_folder(folder="old", seed=0, name="pytorch_model.bin", **config):
    saved({"a.weight": seeded(8, 32, seed=seed), "b.weight": seeded(8, 32, seed=seed + 1)}, f"{folder}/{name}")
    Path(folder, "config.json").write_text(json.dumps({"model_type": "bert", "torch_dtype": "float32"} | config))
    Path(folder, "vocab.txt").write_text("a\nb\n")
    return folder


def snapshot(folder="."):
    """Every file's bytes, and every folder, hidden ones too."""
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")
    }
