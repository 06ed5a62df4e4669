"""Inputs for the tests of URLs."""

import json
from pathlib import Path

from safetensors.torch import save_file

import convert
from tests.support import saved, seeded


def weights(count=4, rows=128, seed=0):
    """A kilobyte a row, so that the first request does not hold them all."""
    return {f"layer.{index}.weight": seeded(rows, 256, seed=seed + index) for index in range(count)}


def write(tensors, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if Path(path).suffix == ".safetensors":
        save_file(tensors, path)
    else:
        saved(tensors, path, legacy=Path(path).suffix == ".legacy")
    return Path(path)


def write_shards(tensors, folder, suffix="safetensors", first=1):
    """One tensor each. Gives the index."""
    names = {name: f"model-{at:05}-of-{len(tensors):05}.{suffix}" for at, name in enumerate(tensors, first)}
    for name, shard in names.items():
        write({name: tensors[name]}, Path(folder, shard))
    (index := Path(folder, f"model.{suffix}.index.json")).write_text(json.dumps({"weight_map": names}))
    return index


def output_of(source, suffix="safetensors", **options):
    convert.convert(source, f"out.{suffix}", force=True, **options)
    return Path(f"out.{suffix}").read_bytes()
