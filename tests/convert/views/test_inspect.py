import argparse
import json

import torch

import convert
from readers.blobs.files import FileBlob
from tests.support import saved, seeded


def checkpoint():
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(200)))
    model[1].weight = model[0].weight
    optimizer = {"state": {0: {"exp_avg": seeded(3).half()}}, "param_groups": [{"lr": 0.25}]}
    return model, {
        "model": model.state_dict(),
        "optimizer": optimizer,
        "epoch": 7,
        "args": argparse.Namespace(name="x"),
    }


def test_the_facts(cli):
    model, root = checkpoint()
    facts = json.loads(cli("inspect", saved(root), "--json").out)
    assert (facts["format"], facts["key"], facts["tied"]) == ("torch zip", "model", [["0.weight", "1.weight"]])
    assert facts["parameters"] == facts["types"]["F32"]["parameters"] == sum(p.numel() for p in model.parameters())
    assert {t["name"]: t["shape"] for t in facts["tensors"]} == {
        name: list(x.shape) for name, x in root["model"].items()
    }
    assert [(s["key"], s["taken"]) for s in facts["sets"]] == [("model", True), ("optimizer", False)]
    unsafe = torch.serialization.get_unsafe_globals_in_checkpoint("in.pth")
    assert [entry["name"] for entry in facts["globals"] if not entry["ordinary"]] == unsafe


def test_layers_fold_unless_asked(cli):
    source = saved(checkpoint()[1])
    folded = cli("inspect", source).out
    assert "{0..199}.weight" in folded and "! argparse.Namespace" in folded and folded.count("\n") < 24
    assert cli("inspect", source, "--tensors").out.count(".bias") == 200
    tree = cli("inspect", source, "--tree").out
    assert "epoch: 7" in tree and "lr: 0.25" in tree and "name: 'x'" in tree


def test_no_weights_are_read(cli, monkeypatch):
    sizes, real = [], FileBlob.read_into
    monkeypatch.setattr(FileBlob, "read_into", lambda self, at, out: (sizes.append(len(out)), real(self, at, out)))
    cli(saved({"w": seeded(2000, 1000)}), "out.gguf")
    for source in ("in.pth", "out.gguf", saved({"w": seeded(2000, 1000)}, "old.pth", legacy=True)):
        sizes.clear()
        cli("inspect", source)
        assert 0 < sum(sizes) < 100_000


def test_a_scheme_goes_by_its_own_name(cli):
    source = saved({"a.weight": seeded(32, 64)})
    cli(source, "fp8.safetensors", "--type", "fp8")
    assert "ComfyUI fp8" in cli("inspect", source, "fp8.safetensors").out


def test_averages_inside_a_state_dict_are_a_set_of_weights():
    source = saved({"state_dict": {"model.a.weight": seeded(4), "model_ema.aweight": seeded(4, seed=1)}})
    sets = {each["key"]: each["kind"] for each in convert.inspect(source)["sets"]}
    assert sets == {"state_dict": "state dict", "state_dict.model_ema": "EMA weights"}
