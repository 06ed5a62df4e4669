import json
from pathlib import Path

import numpy as np
import pytest
import torch
from gguf import GGUFWriter
from safetensors.torch import save_file

from convert.planning import naming
from readers.structure import KEY as STRUCTURE
from tests import ggml_peer
from tests.support import QUANTIZED, Gguf, flip, metadata_in, raw, saved, seeded, tensors_in, write_gguf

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


def rewritten(path, change):
    save_file(tensors_in(path), path, change(metadata_in(path)))


@pytest.mark.parametrize("options", [["--all"], []])
def test_a_changed_plain_value_fails(cli, verdict, options):
    cli(saved(WEIGHTS | {"epoch": 3, "loss": float("nan")}), "out.sft", "--all")
    assert verdict("in.pth", "out.sft", *options)["ok"]
    rewritten("out.sft", lambda old: old | {STRUCTURE: old[STRUCTURE].replace('"epoch",3', '"epoch",4')})
    assert "['epoch', 4] in place of ['epoch', 3]" in cli("verify", "in.pth", "out.sft", *options, status=1).out


def test_a_missing_structure_fails(cli, verdict):
    cli(saved(WEIGHTS | {"epoch": 3}), "all.sft", "--all")
    cli("all.sft", "bare.sft")
    assert [left["name"] for left in verdict("all.sft", "bare.sft")["left_behind"]] == [STRUCTURE]
    for source in ("in.pth", "all.sft"):
        assert [each["key"] for each in verdict(source, "bare.sft", "--all", status=1)["metadata"]] == [STRUCTURE]


@pytest.mark.parametrize("out", ["out.sft", "out.gguf"])
def test_metadata_may_be_added_and_is_changed_only_as_told(cli, verdict, out):
    save_file(WEIGHTS, "in.sft", {"epoch": "3", "format": "np", "modelspec.hash_sha256": "stale"})
    cli("in.sft", out, "--metadata", "author=me")
    assert verdict("in.sft", out)["ok"]
    assert not verdict("in.sft", out, "--metadata", "author=you", status=1)["ok"]
    cli("in.sft", out, "--metadata", "epoch=4", "--force")
    assert "MISMATCH metadata epoch: it has '4' in place of '3'" in cli("verify", "in.sft", out, status=1).out
    assert verdict("in.sft", out, "--metadata", "epoch=4")["ok"]


def test_a_lost_or_changed_tokenizer_fails(cli, verdict):
    def model(path, tokens=("a", "é\n"), add_length=GGUFWriter.add_uint32):
        def fill(writer):
            add_length(writer, "test.context_length", 8)
            writer.add_token_scores([0.1, float("nan")])
            writer.add_token_list(list(tokens))

        return write_gguf(path, {"w": seeded(2, 32).numpy()}, fill=fill)

    for out in ("out.gguf", "out.sft"):
        cli(model("in.gguf"), out)
        assert verdict("in.gguf", out)["ok"]
    for changes in ({"tokens": ()}, {"tokens": ("a", "b")}, {"add_length": GGUFWriter.add_uint64}):
        (problem,) = verdict("in.gguf", model("bad.gguf", **changes), status=1)["metadata"]
        assert problem["key"] == ("tokenizer.ggml.tokens" if "tokens" in changes else "test.context_length")


def test_a_tensor_that_the_plan_overlooks_is_named(cli, verdict, monkeypatch):
    def forgetful(draft, *arguments, real=naming.filtered):
        return real(draft.holding(w for w in draft.weights if "bias" not in w.name), *arguments)

    saved({"model": WEIGHTS, "epoch": 3})
    saved({"conv_in.weight": seeded(2), "conv_in.bias": seeded(2)}, "pipe/unet/diffusion_pytorch_model.bin")
    saved({"decoder.conv_in.weight": seeded(2)}, "pipe/vae/diffusion_pytorch_model.bin")
    for source, lost in (("in.pth", "model.a.bias"), ("pipe", "unet/conv_in.bias")):
        cli(source, "out.sft", "--force")
        assert not any("no known reason" in text for text in verdict(source, "out.sft")["warnings"])
        with monkeypatch.context() as patch:
            patch.setattr(naming, "filtered", forgetful)
            cli(source, "out.sft", "--force")
            found = verdict(source, "out.sft")
        assert found["left_behind"][-1]["name"] == lost and lost in found["warnings"][-1]


def test_files_that_were_not_read_are_named(cli, verdict):
    for number, name in enumerate(WEIGHTS, 1):
        saved({name: WEIGHTS[name]}, f"in/pytorch_model-0000{number}-of-00003.bin")
    saved(WEIGHTS, "in/extra/head.pt")
    Path("in/tokenizer.json").write_text("{}")
    cli("in", "out.sft")
    found = verdict("in", "out.sft")
    assert found["unread_files"] == ["in/extra/head.pt", "in/tokenizer.json"] and "head.pt" in found["warnings"][-1]
    assert all(words in cli("verify", "in", "out.sft").out for words in ("in/tokenizer.json", "not that they were"))
    cli("in/pytorch_model-00002-of-00003.bin", "one.sft")
    unread = verdict("in/pytorch_model-00002-of-00003.bin", "one.sft")["unread_files"]
    assert unread == [f"in/pytorch_model-0000{number}-of-00003.bin" for number in (1, 3)]


def test_a_name_of_250_bytes(cli, verdict):
    source, out = saved(WEIGHTS, "i" * 246 + ".pth"), "o" * 246 + ".sft"
    cli(source, out, "--verify")
    assert verdict(source, out)["ok"] and verdict(out)["ok"]


def test_metadata_that_took_its_keys_type_passes(cli, verdict):
    write_gguf("in.gguf", {"w": seeded(2, 32).numpy()}, fill=lambda writer: writer.add_float32("test.eps", 1))
    cli("in.gguf", "out.gguf", "--metadata", "test.eps=0.1")
    assert verdict("in.gguf", "out.gguf", "--metadata", "test.eps=0.1")["ok"]
    assert not verdict("in.gguf", "out.gguf", "--metadata", "test.eps=0.2", status=1)["ok"]


def test_no_verification_is_silent_about_values_that_became_zeros(cli):
    saved({"faint.weight": torch.full((4, 4), 1e-4)})
    batch = ["batch", "in.pth", "--out-dir", "out", "--to", "safetensors", "--verify"]
    for command in (["in.pth", "out.sft", "--verify"], ["verify", "in.pth", "out.sft"], batch, batch):
        assert "zeros in faint.weight" in cli(*command, "--type", "f8_e4m3").err
