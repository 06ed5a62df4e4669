import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from markdown_it import MarkdownIt
from safetensors.torch import load_file, save_file

import convert
from convert.lora import patched
from convert.precision.curves import Curve
from readers.blobs.remote import ahead
from readers.blobs.remote.blob import RemoteBlob
from tests.convert.precision.time_fed import PLAIN, WIDTH, model, saved_model
from tests.readers.blobs.remote.server import Server
from tests.support import Gguf, saved, seeded
from writers import disk, stream

STAMP = "ckpt_convert.stamp"


def contents(path):
    """As the format's own library reads them."""
    if str(path).endswith(".gguf"):
        return {name: (each.tensor_type, each.data.tobytes()) for name, each in Gguf(path).tensors.items()}
    return {name: (x.dtype, x.reshape(-1).view(torch.uint8).numpy().tobytes()) for name, x in load_file(path).items()}


def metadata(path):
    with convert.open(path) as file:
        return {key: value for key, value in file.metadata.items() if key != STAMP}


def statuses(found):
    return {each["type"]: each["status"] for each in found["results"]}


def lora():
    layer = PLAIN.removesuffix(".weight")
    factors = {"lora_down": seeded(4, WIDTH), "lora_up": seeded(6 * WIDTH, 4) / 50}
    save_file({f"{layer}.{name}.weight": x for name, x in factors.items()}, "lora.safetensors")
    return "lora.safetensors"


def test_each_file_is_what_a_single_run_writes_and_measures(cli):
    source = saved_model({name: x.bfloat16() for name, x in model().items()})
    flags = "--types", "q4_k,fp8", "-t", "nvfp4", "-t", "q8_0", "--fits", "700kB,5bpw", "--json", "--lora"
    found = json.loads(cli("ladder", source, "--out-dir", "out", *flags, lora()).out)
    names = ["Q4_K.gguf", "FP8.safetensors", "NVFP4.safetensors", "Q8_0.gguf", "700kB.gguf", "5bpw.gguf"]
    assert [Path(each["output"]).name for each in found["results"]] == [f"in-{name}" for name in names]
    assert len(os.listdir("out")) == 7
    for each in found["results"]:
        output, way = Path(each["output"]), "fit" if each["type"][0].isdigit() else "type"
        single = convert.convert(source, output.name, lora="lora.safetensors", verify=True, **{way: each["type"]})
        assert contents(output) == contents(output.name) and metadata(output) == metadata(output.name)
        assert each["overall_rmse"] == single.overall_rmse > 0
        assert each["sha256"] == hashlib.sha256(output.read_bytes()).hexdigest()
        assert each["nbytes"] == output.stat().st_size
        assert each["bits_per_weight"] == round(8 * each["nbytes"] / sum(x.numel() for x in model().values()), 2)
        assert convert.verify(source, output, lora="lora.safetensors")["ok"]
        (row,) = [line for line in Path(found["table"]).read_text().splitlines() if output.name in line]
        assert each["sha256"] in row and f"{100 * each['overall_rmse']:.3g}%" in row and "4 GB" in row
    guided = found["results"][0]
    assert 0 < guided["guided_rmse"] < guided["overall_rmse"] / 3


def test_the_usual_rungs_and_a_dry_run(cli):
    said = cli("ladder", saved_model(), "-o", "out", "--dry-run").out
    assert "in-Q2_K.gguf" in said and "in-Q8_0.gguf" in said and "9 planned" in said and not os.path.exists("out")


@pytest.mark.parametrize("suffix", ["safetensors", "pth"])
def test_one_read_of_a_server(suffix, monkeypatch):
    monkeypatch.setattr(ahead, "RECENT_BYTES", 1 << 23)  # as with weights far larger than what is read ahead
    monkeypatch.setattr(ahead, "AHEAD_BYTES", 1 << 22)
    weights = {f"layers.{index}.mlp.weight": seeded(512 << 5 * (index == 5), 1024, seed=index) for index in range(12)}
    weights = {name: x.bfloat16() for name, x in weights.items()}
    save_file(weights, "in.safetensors")
    saved(weights, "in.pth")
    with Server(".") as server:
        found = convert.ladder(f"{server.url}/in.{suffix}", "out", types="q8_0,fp8,f16", fits="8.5bpw,9bpw")
    assert found["ok"] and server.sent < 1.1 * os.path.getsize(f"in.{suffix}")
    convert.convert("in.pth", "single.safetensors", type="fp8")
    assert contents("out/in-FP8.safetensors") == contents("single.safetensors")
    assert "127.0.0.1" not in Path(found["table"]).read_text()


def test_the_download_goes_on_while_the_other_files_are_encoded(monkeypatch):
    events, fetch, write = [], RemoteBlob._fetch, stream._write_at
    monkeypatch.setattr(RemoteBlob, "_fetch", lambda *given: events.append("f") or fetch(*given))
    monkeypatch.setattr(stream, "_write_at", lambda *given: events.append("w") or write(*given))
    save_file({f"layers.{index}.mlp.weight": seeded(8192, 1024).bfloat16() for index in range(3)}, "in.safetensors")
    with Server(".") as server:
        assert convert.ladder(f"{server.url}/in.safetensors", "out", types="fp8,q8_0,f16", threads=1)["ok"]
    between_fetches = "".join(events).strip("w").split("f")
    assert max(map(len, between_fetches)) <= 6  # a weight has eight chunks in each of three files


def test_loras_are_merged_and_curves_computed_once(monkeypatch):
    merged, curves, fill, inputs = [], [], patched._Patched._fill, Curve._inputs
    monkeypatch.setattr(patched._Patched, "_fill", lambda *given: merged.append(len(given[2])) or fill(*given))
    monkeypatch.setattr(Curve, "_inputs", lambda *given: curves.append(given[1]) or inputs(*given))
    convert.ladder(saved_model(), "out", types=["q4_k", "q8_0", "q4_k_s"], lora=lora(), threads=1)
    assert sum(merged) == 4 * model()[PLAIN].numel()
    assert len(curves) == len(set(curves)) == 2  # to round by, and to measure at


def test_a_second_run_makes_only_what_is_missing():
    first = convert.ladder(saved_model(), "out", types="q4_k,q8_0")
    table, kept = Path(first["table"]).read_text(), os.stat("out/in-Q4_K.gguf")
    os.remove("out/in-Q8_0.gguf")
    os.remove(first["table"])
    second = convert.ladder("in.safetensors", "out", types="q4_k,q8_0")
    assert statuses(second) == {"q4_k": "skipped", "q8_0": "converted"}
    assert Path(second["table"]).read_text() == table and os.stat("out/in-Q4_K.gguf").st_ino == kept.st_ino

    with open("out/in-Q8_0.gguf", "r+b") as file:
        file.seek(-40, os.SEEK_END)
        file.write(b"damage")
    checked = convert.ladder("in.safetensors", "out", types="q4_k,q8_0", verify=True)
    assert statuses(checked) == statuses(second) and Path(second["table"]).read_text() == table

    (changed,) = convert.ladder("in.safetensors", "out", types="q4_k", rounding="nearest")["results"]
    assert changed["status"] == "converted" and "other options" in changed["warnings"][-1]


def test_what_cannot_be_made_stops_no_other(cli):
    saved_model(model() | {PLAIN: 1e5 * seeded(6 * WIDTH, WIDTH)})
    Path("out").mkdir()
    Path("out/in-F32.safetensors").write_text("mine")
    result = cli("ladder", "in.safetensors", "-o", "out", "-t", "f16,bf16,f32", "--fits", "1kB", "--json", status=1)
    assert statuses(json.loads(result.out)) == {"f16": "failed", "bf16": "converted", "f32": "failed", "1kB": "failed"}
    assert sorted(os.listdir("out")) == ["in-BF16.safetensors", "in-F32.safetensors", "in-ladder.md"]
    assert Path("out/in-F32.safetensors").read_text() == "mine"
    assert all(cause in result.err for cause in (PLAIN, "--force", "does not fit in 1kB"))
    assert Path("out/in-ladder.md").read_text().count(".safetensors") == 1


def test_room_for_all_is_checked_first(cli, monkeypatch):
    monkeypatch.setattr(disk, "_free_bytes", lambda _: 3_000_000)  # which either would fit in
    arguments = "ladder", saved_model(), "-o", "out", "-t", "f16,bf16"
    assert "not enough disk space" in cli(*arguments, status=1).err and not os.path.exists("out")
    assert "a real run would stop" in cli(*arguments, "--dry-run").out


def test_a_cancel_leaves_nothing():
    def cancel(event):
        if event.phase == "write" and event.done:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        convert.ladder(saved_model(), "out", types="f16,bf16", monitor=cancel)
    assert os.listdir() == ["in.safetensors"]


def test_another_table_is_kept(cli):
    Path("in-ladder.md").write_text("mine")
    assert "--force" in cli("ladder", saved_model(), "-o", ".", "-t", "f16", status=1).err
    assert sorted(os.listdir()) == ["in-ladder.md", "in.safetensors"]


def test_a_name_stays_text_in_the_table():
    name = "a|b <img src=x> [c](d) `e` _f_ *g* &amp; www.h.org"
    shutil.copy(saved_model(), f"{name}.safetensors")
    table = Path(convert.ladder(f"{name}.safetensors", "out", types="f16")["table"]).read_text()
    tokens = MarkdownIt("commonmark").enable("table").parse(table)
    cell = next(tokens[at + 1] for at, token in enumerate(tokens) if token.type == "td_open")
    assert [(child.type, child.content) for child in cell.children] == [("text", f"{name}-F16.safetensors")]


def test_wide_leftovers_are_narrowed():
    save_file({"a.weight": seeded(64, 64), "conv.weight": seeded(64, 64, 3, 3)}, "in.safetensors")
    (step,) = convert.ladder("in.safetensors", "out", types="int8")["results"]
    assert load_file(step["output"])["conv.weight"].dtype is torch.float16 and "--other-type f16" in step["notes"][-1]


def test_to_decides_for_types_that_both_formats_have():
    found = convert.ladder(saved_model(), "out", types="bf16,fp8,q8_0", to="gguf", dry_run=True)
    assert [Path(each["output"]).suffix for each in found["results"]] == [".gguf", ".safetensors", ".gguf"]


@pytest.mark.parametrize("wrong", [{"types": "q9"}, {"fits": "big"}, {"to": "folder"}, {"max_shard_size": "1GB"}])
def test_wrong_usage(wrong):
    with pytest.raises(convert.UsageError):
        convert.ladder(saved_model(), "out", **wrong)
