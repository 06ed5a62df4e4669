import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import convert
from convert.folders import names
from convert.folders.plan import check_options
from convert.mixes import TypeRequest
from convert.options import Options
from tests.convert.folders.samples import model_folder, snapshot
from tests.support import Reduced, assert_same, flip, raw, saved, seeded, tensors_in
from writers.encodings.known import BY_SCHEME

WRITTEN = ["config.json", "model.safetensors", "vocab.txt"]


@pytest.mark.parametrize(
    "name",
    [
        "pytorch_model.fp16.bin",
        "pytorch_model.fp16-00001-of-00002.bin",
        "pytorch_model-00001-of-00002.fp16.bin",
        "pytorch_model.bin.index.fp16.json",
        "model.safetensors.fp16.index.json",
        "model.fp16.safetensors.index.json",
    ],
)
def test_every_spelling_of_a_variant(name):
    assert names.parse(name).weights.file_name == "model.fp16.safetensors"


def test_what_is_copied_and_what_is_left():
    model_folder()
    left = ["optimizer.pt", "rng_state_0.pth", "training_args.bin", "tf_model.h5", "extra_head.pt"]
    for name in [*left, "onnx/model.onnx", "onnx/config.json", ".git/HEAD", "1_Pooling/config.json", "empty.txt"]:
        Path("old", name).parent.mkdir(exist_ok=True)
        Path("old", name).write_text("" if name == "empty.txt" else "{}")
    model_folder("old/checkpoint-500")
    report = convert.convert("old", "new")
    assert sorted(snapshot("new")) == sorted([*WRITTEN, "1_Pooling", "1_Pooling/config.json", "empty.txt"])
    assert sorted(file.name for file in report.files_left_behind) == sorted([*left, "onnx/", "checkpoint-500/"])
    assert ["extra_head.pt" in warning for warning in report.warnings] == [True]
    assert snapshot("new")["config.json"] == snapshot("old")["config.json"]


def test_safetensors_win_over_a_pickle_as_in_the_libraries(cli):
    save_file(newer := {"a.weight": seeded(2, 2)}, f"{model_folder()}/model.safetensors")
    assert "left behind: pytorch_model.bin" in cli("old", "new").err
    assert_same(tensors_in("new/model.safetensors"), newer)


def test_a_variant_that_is_named_for_a_type_keeps_it(cli):
    saved({"a.weight": seeded(2, 2).half()}, f"{model_folder(text_config={'dtype': 'float32'})}/pytorch_model.fp16.bin")
    cli("old", "new", "--type", "bf16")
    assert tensors_in("new/model.safetensors")["a.weight"].dtype == torch.bfloat16
    assert tensors_in("new/model.fp16.safetensors")["a.weight"].dtype == torch.float16
    config = json.loads(Path("new/config.json").read_text())
    assert config["torch_dtype"] == config["text_config"]["dtype"] == "bfloat16"


def test_the_quantization_entry_goes_only_with_all_its_layers(cli):
    codes, scale = seeded(8, 32).to(torch.float8_e4m3fn), torch.tensor(2.0)
    layers = {f"{layer}.{leaf}": x for layer in "ab" for leaf, x in (("weight", codes), ("weight_scale", scale))}
    model_folder(quantization_config={"quant_method": "fbgemm_fp8"})
    saved({name: x.clone() for name, x in layers.items()}, "old/pytorch_model.bin")
    cli("old", "kept")
    assert "quantization_config" in Path("kept/config.json").read_text()
    cli("old", "decoded", "--type", "f16")
    assert json.loads(Path("decoded/config.json").read_text()) == {"model_type": "bert", "torch_dtype": "float16"}
    assert torch.equal(tensors_in("decoded/model.safetensors")["a.weight"], codes.half() * 2)
    assert "config cannot describe" in cli("old", "mixed", "--tensor-type-rules", "^a=f16", status=1).err


@pytest.mark.parametrize("name", ["quantize_config.json", "quant_config.json", "hf_quant_config.json"])
def test_a_quantizers_own_file_goes_with_its_layers(cli, name):
    codes, scale = seeded(8, 32).to(torch.float8_e4m3fn), torch.tensor(2.0)
    Path(model_folder(compression_config={"quant_method": "fp8"}), name).write_text('{"bits": 8}')
    saved({"a.weight": codes, "a.weight_scale": scale}, "old/pytorch_model.bin")
    cli("old", "kept")
    assert f"left behind: {name}" in cli("old", "decoded", "--type", "f16").err
    assert name in snapshot("kept") and sorted(snapshot("decoded")) == WRITTEN
    assert "compression_config" not in Path("decoded/config.json").read_text()
    cli("verify", "old", "decoded")
    assert "remove it" in cli("old", "kept", "--type", "f16", "--force").err


def test_small_heads_are_copied_unless_they_would_run_code(cli):
    heads = ["colbert_linear.pt", "heads/value.bin"]
    model_folder()
    cli("old", "earlier")
    for name in heads:
        saved(torch.nn.Linear(32, 8).state_dict(), f"old/{name}")
    saved({"weight": seeded(2), "hook": Reduced(os.getcwd, ())}, "old/hooked.pt")
    report = convert.convert("old", "new")
    assert all(snapshot("new")[name] == snapshot("old")[name] for name in heads)
    assert [file.name for file in report.files_left_behind] == ["hooked.pt"] and "hooked.pt" in report.warnings[0]
    for folder in ("new", "earlier"):
        cli("verify", "old", folder)
    os.remove("new/colbert_linear.pt")
    cli("verify", "old", "new", status=1)


@pytest.mark.parametrize("encoding", BY_SCHEME.values(), ids=lambda encoding: encoding.name)
def test_comfyui_s_layers_are_refused(encoding):
    with pytest.raises(convert.UsageError, match="a ComfyUI type"):
        check_options(Options(type=TypeRequest(encoding.name, encoding, None)))


def test_a_hub_cache_of_links_becomes_real_files(cli):
    os.mkdir("snapshot")
    for name in os.listdir(model_folder("blobs")):
        os.symlink(f"../blobs/{name}", f"snapshot/{name}")
    os.symlink(".", "snapshot/loop")
    cli("snapshot", "new")
    assert sorted(snapshot("new")) == WRITTEN and not os.path.islink("new/vocab.txt")


def test_in_place_only_adds_and_never_replaces_an_input(cli):
    before = snapshot(model_folder())
    assert "also an input" in cli("old", "old", "--type", "f16", "--force", status=1).err
    assert snapshot("old") == before
    cli("old", "old")
    after = snapshot("old")
    assert after.pop("model.safetensors") and after == before


def test_force_replaces_only_the_outputs_names(cli):
    cli(model_folder(), "new", "--max-shard-size", "1kB")
    theirs = ["notes.txt", "pytorch_model.bin", "model.fp16.safetensors"]
    for name in theirs:
        Path("new", name).write_text("mine")
    before = snapshot()
    assert "--force" in cli("old", "new", status=1).err
    assert "a real run would stop" in cli("old", "new", "--dry-run").err
    assert snapshot() == before
    cli("old", "new", "--force")
    assert sorted(snapshot("new")) == sorted(WRITTEN + theirs)


def test_private_weights_stay_private_as_shards(cli):
    cli(model_folder(), "new")
    os.chmod("new/model.safetensors", 0o600)
    cli("old", "new", "--max-shard-size", "1kB", "--force")
    modes = [path.stat().st_mode & 0o777 for path in Path("new").glob("model*")]
    assert len(modes) > 2 and set(modes) == {0o600}


@pytest.mark.parametrize("out", ["a/b/new", "there"])
def test_a_failure_in_the_last_component_leaves_nothing(cli, out):
    model_folder()
    model_folder("old/z", seed=5)
    flip("old/z/pytorch_model.bin", raw(seeded(8, 32, seed=6)))
    os.mkdir("there")
    before = snapshot()
    assert "z/pytorch_model.bin" in cli("old", out, status=1).err
    assert snapshot() == before


def test_a_dry_run_gives_the_exact_size_and_writes_nothing():
    model_folder()
    planned = convert.convert("old", "a/new", type="f16", dry_run=True)
    assert os.listdir() == ["old"] and not planned.warnings
    convert.convert("old", "a/new", type="f16")
    assert planned.nbytes == sum(map(len, snapshot("a/new").values()))


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("old new --only vae", 2, "--only does not apply"),
        ("old new --to folder --type q8_0", 2, "cannot hold q8_0"),
        ("old/pytorch_model.bin new --to folder", 2, "give old as IN"),
        ("old new.gguf --to folder", 2, "--to says folder"),
        ("old new.ggfu", 2, "must end in"),
        ("old old/vocab.txt/", 1, "it is no folder"),
        ("odd new", 1, "no weights under a name"),
        ("broken new", 1, "config.json: the file is damaged"),
    ],
)
def test_refusals(cli, arguments, status, cause):
    model_folder()
    model_folder("odd", name="best.pth")
    Path(model_folder("broken"), "config.json").write_text("{")
    before = snapshot()
    assert cause in cli(*arguments.split(), status=status).err
    assert snapshot() == before


@pytest.mark.parametrize(
    "harm",
    [
        lambda: flip("new/sub/model.safetensors", raw(seeded(8, 32, seed=3))),
        lambda: os.remove("new/sub/model.safetensors"),
        lambda: os.remove("new/model.safetensors"),
        lambda: os.remove("new/vocab.txt"),
        lambda: Path("new/vocab.txt").write_text("a\nc\n"),
    ],
)
def test_verify_finds_harm_to_any_file(cli, harm):
    model_folder("old/sub", seed=3)
    cli(model_folder(), "new")
    assert convert.verify("old", "new")["ok"]
    harm()
    cli("verify", "old", "new", status=1)


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        ("in/m-fp16.pth", "m-fp16.safetensors"),
        ("in/m-fp16.pth --type q8_0", "m-Q8_0.gguf"),
        ("in/m-fp16.pth --to gguf", "m-fp16.gguf"),
        ("in/m-fp16.pth in --type bf16", "in/m-BF16.safetensors"),
        ("in/m-fp16.pth a/b/", "a/b/m-fp16.safetensors"),
        ("in/m-fp16.pth a/b/c.gguf", "a/b/c.gguf"),
        ("old", "old-safetensors/model.safetensors"),
        ("old Qwen2.5-0.5B", "Qwen2.5-0.5B/model.safetensors"),
        ("old out/ --to safetensors", "out/old.safetensors"),
        ("old out/ --type q8_0", "out/old-Q8_0.gguf"),
        ("old one.safetensors", "one.safetensors"),
    ],
)
def test_where_the_output_goes(cli, arguments, file):
    saved({"w": seeded(2, 32).half()}, "in/m-fp16.pth")
    model_folder()
    report = json.loads(cli(*arguments.split(), "--json").out)
    assert report["files"][-1] == file and os.path.isfile(file) and not report["warnings"]


def test_folders_that_were_made_for_a_failed_file_go_again(refused):
    refused(saved({"w": torch.tensor([1e30])}), "--type", "f16", out="a/b/out.safetensors")
