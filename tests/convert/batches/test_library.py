"""Tidying a folder of old downloads."""

import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import convert
from convert.batches import twins
from tests.support import assert_same, elsewhere, saved, seeded, tensors_in, write_gguf

WEIGHTS = {"a.weight": seeded(4, 512), "b.weight": seeded(4, 32, seed=1)}
OTHERS = {name: -x for name, x in WEIGHTS.items()}


def tidy(source="in", **options):
    found = convert.batch(source, "out", **{"to": "safetensors"} | options)
    return found | {"by_name": {Path(result["source"]).name: result for result in found["results"]}}


def test_namesakes_get_names_that_differ(cli):
    saved(OTHERS, "in/model.ckpt")
    saved({"c.weight": seeded(2)}, "in/model-ckpt.pt")
    save_file(WEIGHTS, "in/model.safetensors")
    assert tidy(dry_run=True)["ok"] and not os.path.exists("out")
    assert tidy()["ok"]
    assert_same(tensors_in("out/model.safetensors"), WEIGHTS)
    assert_same(tensors_in("out/model-ckpt-2.safetensors"), OTHERS)
    assert list(tensors_in("out/model-ckpt.safetensors")) == ["c.weight"]
    assert {result["status"] for result in tidy()["results"]} == {"skipped"}
    cli("verify", "in", "out")


def test_the_same_weights_are_found_in_any_container(monkeypatch):
    read_whole = []
    monkeypatch.setattr(twins, "_every_byte", lambda t, real=twins._every_byte: read_whole.append(t) or real(t))
    saved({"state_dict": WEIGHTS, "epoch": 3}, "in/a.ckpt")
    save_file(WEIGHTS, "in/b.safetensors")
    write_gguf("in/c.gguf", {name: x.numpy() for name, x in reversed(WEIGHTS.items())})
    nearly = WEIGHTS["a.weight"].clone()
    nearly[-1, -1] += 1
    saved(WEIGHTS | {"a.weight": nearly}, "in/last-value.pt")
    saved(OTHERS, "in/other-values.pt")
    saved({name: x.half() for name, x in WEIGHTS.items()}, "in/other-type.pt")
    assert tidy(dry_run=True)["same_weights"] == [["in/a.ckpt", "in/b.safetensors", "in/c.gguf"]]
    assert len(read_whole) == 4


def test_a_link_is_no_second_copy():
    saved(WEIGHTS, "in/b.pt")
    os.symlink("b.pt", "in/a.pt")
    assert tidy()["same_weights"] == []


def test_the_originals_to_keep(cli):
    with elsewhere() as move:
        net = move(type("Net", (torch.nn.Linear,), {}))(2, 2)
        saved(net, "in/module.pt")
    optimizer = torch.optim.Adam(net.parameters())
    net(seeded(2)).sum().backward()
    optimizer.step()
    saved({"state_dict": WEIGHTS, "optimizer_states": [optimizer.state_dict()]}, "in/run.ckpt")
    saved({"model": WEIGHTS, "critic": OTHERS, "labels": ["cat"]}, "in/gan.pt")
    saved({"state_dict": WEIGHTS, "global_step": 9}, "in/plain.ckpt")
    Path("in/cut.pt").write_bytes(Path("in/gan.pt").read_bytes()[:999])
    Path("in/plain.preview.png").write_bytes(b"\x89PNG")
    found = tidy()
    assert {name: [text.split(":")[0] for text in result["keep"]] for name, result in found["by_name"].items()} == {
        "cut.pt": [],
        "gan.pt": ["other tensors", "plain values"],
        "module.pt": ["a whole pickled module, whose architecture is not in the output", "plain values"],
        "plain.ckpt": [],
        "run.ckpt": ["training state"],
    }
    assert found["other_files"] == ["in/plain.preview.png"]
    converted = [path for path in Path("in").iterdir() if path.stem != "cut" and path.suffix != ".png"]
    assert found["source_bytes"] == sum(map(os.path.getsize, converted))
    assert found["output_bytes"] == sum(map(os.path.getsize, Path("out").iterdir()))
    again = cli("batch", "in", "-o", "out", "--to", "safetensors", status=1).err
    kept = again.partition("keep these originals")[2].partition("not copied")[0]
    assert all(name in kept for name in ("cut.pt", "gan.pt", "module.pt", "run.ckpt")) and "plain.ckpt" not in kept


@pytest.mark.parametrize(("flags", "verb"), [([], "replaced"), (["--dry-run"], "would replace")])
def test_replacing_the_last_run_is_said(cli, flags, verb):
    saved(WEIGHTS, "in/a.pt")
    assert tidy(type="f16")["by_name"]["a.pt"]["replaces"] is None
    result = cli("batch", "in", "-o", "out", "--to", "safetensors", "-t", "bf16", "-q", *flags)
    assert f"{verb} out/a.safetensors: an earlier output, made with other options" in result.out + result.err


def test_an_iterator_serves_every_model():
    sources = [saved(WEIGHTS, f"in/{name}.pt") for name in "ab"]
    tidy(map(Path, sources), exclude=iter(["a.*"]))
    assert [list(tensors_in(f"out/{name}.safetensors")) for name in "ab"] == [["b.weight"]] * 2
