import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests import ggml_peer
from tests.support import QUANTIZED, Gguf, flip, raw, saved, seeded, write_gguf

WEIGHTS = {"a.weight": seeded(16, 256), "b.weight": seeded(4, 256, seed=1), "a.bias": seeded(16, seed=2)}


@pytest.fixture
def verdict(cli):
    return lambda *arguments, status=0: json.loads(cli("verify", *arguments, "--json", status=status).out)


def test_one_file(cli, verdict):
    source = saved({"model": WEIGHTS, "loss": torch.tensor([np.nan, np.inf, -np.inf, 1])})
    assert verdict(source)["not_finite"] == [{"name": "loss", "nan": 1, "infinite": 2}]
    assert "loss holds 1 NaN and 2 infinite" in cli("verify", source).out
    flip(source, raw(WEIGHTS["b.weight"]))
    assert "checksum" in cli("verify", source, status=1).err


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_one_flipped_bit_fails(cli, verdict, dtype):
    save_file({name: x.to(dtype) for name, x in WEIGHTS.items()}, "out.safetensors")
    assert verdict(saved(WEIGHTS), "out.safetensors")["ok"]
    flip("out.safetensors", raw(WEIGHTS["b.weight"][2].to(dtype)))
    worst = verdict("in.pth", "out.safetensors", status=1)["tensors"][0]
    assert worst["name"] == "b.weight" and "element 512" in worst["problem"]
    assert "MISMATCH b.weight" in cli("verify", "in.pth", "out.safetensors", status=1).out


def test_names_shapes_and_asked_types(verdict):
    save_file({"a.weight": WEIGHTS["a.weight"].view(256, 16), "a.bias": WEIGHTS["a.bias"], "c": seeded(1)}, "out.sft")
    found = verdict(saved(WEIGHTS), "out.sft", status=1)
    assert (found["missing"], found["extra"]) == (["b.weight"], ["c"])
    assert "shape" in found["tensors"][0]["problem"]
    assert all(entry["problem"] for entry in verdict("in.pth", "out.sft", "--type", "f16", status=1)["tensors"])


def test_it_lists_all_that_deleting_the_original_would_lose(cli, verdict):
    source = saved({"model": WEIGHTS | {"note": "x"}, "more": {"x": seeded(1), "lr": 0.1}, "epoch": 3})
    options = ("--exclude", "*bias", "--add-prefix", "p.")
    cli(source, "out.sft", *options)
    left = verdict(source, "out.sft", *options)["left_behind"]
    assert sorted(entry["name"] for entry in left) == ["a.bias", "epoch", "model.note", "more.lr", "more.x"]
    assert not verdict(source, "out.sft", status=1)["ok"]


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_bounds_pass_ours_and_ggmls_and_fail_the_wrong_rows(cli, verdict, dtype):
    x = seeded(16, 256) * torch.exp(seeded(16, 256, seed=3))
    cli(saved({"w": x}), "out.gguf", "--type", dtype)
    (entry,) = verdict("in.pth", "out.gguf")["tensors"]
    error = Gguf("out.gguf").values("w") - x.numpy()
    assert entry["rmse"] == pytest.approx(np.linalg.norm(error) / x.norm().item(), 1e-4)
    assert entry["largest_error"] == pytest.approx(np.abs(error).max())
    for importance in (None, np.ones(256, np.float32)):
        data = ggml_peer.quantize(x.numpy(), dtype, importance).reshape(16, -1)
        assert verdict("in.pth", write_gguf("peer.gguf", {"w": (data, dtype.gguf_id)}))["ok"]
    Path("peer.gguf").unlink()
    assert not verdict("in.pth", write_gguf("peer.gguf", {"w": (data[::-1].copy(), dtype.gguf_id)}), status=1)["ok"]
