import hashlib
import json
import os
import re
import shutil
import signal
import time
import types
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from convert.batches import stamp
from tests.support import assert_same, metadata_in, saved, seeded, spawn, tensors_in

WEIGHTS = {"a.weight": seeded(4, 32), "b.weight": seeded(4, 32, seed=1)}


@pytest.fixture
def batch(cli):
    def call(*arguments, status=0, out="out", to="safetensors"):
        results = json.loads(cli("batch", *arguments, "--out-dir", out, "--to", to, "--json", status=status).out)
        return {result["source"]: result["status"] for result in results["results"]}

    return call


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_folder_is_mirrored_and_a_bad_file_stops_nothing(cli, batch):
    for name in ("in/a.pth", "in/deep/er/b v1.5.ckpt", "in/no-suffix"):
        saved(WEIGHTS, name)
    for number, name in enumerate(WEIGHTS, 1):
        saved({name: WEIGHTS[name]}, f"in/big/pytorch_model-0000{number}-of-00002.bin")
    saved({"conv_in.weight": seeded(2)}, "in/pipe/unet/diffusion_pytorch_model.bin")
    saved({"decoder.conv_in.weight": seeded(2)}, "in/pipe/vae/diffusion_pytorch_model.bin")
    Path("in/bad.pt").write_text("version https://git-lfs.github.com/spec/v1")
    Path("in/README.md").write_text("hello")
    assert list(batch("in", "--dry-run", status=1).values()).count("planned") == 5 and not os.path.exists("out")
    table = cli("batch", "in", "--out-dir", "out", "--to", "safetensors", "--jobs", 3, status=1).err
    assert "Git LFS" in table and "5 converted, 0 skipped, 1 failed" in table
    names = ["a", "big/pytorch_model", "deep/er/b v1.5", "no-suffix", "pipe"]
    assert sorted(files("out")) == [f"{name}.safetensors" for name in names]
    for name in names[:-1]:
        assert_same(tensors_in(f"out/{name}.safetensors"), WEIGHTS)
    assert "no output" in cli("verify", "in", "out", status=1).out
    os.remove("in/bad.pt")
    cli("verify", "in", "out")


@pytest.mark.parametrize(
    ("to", "options"), [("safetensors", []), ("gguf", []), ("safetensors", ["--max-shard-size", 600])]
)
def test_only_what_is_out_of_date_is_converted(batch, to, options):
    def statuses(*more):
        return list(batch("in", *options, *more, to=to).values())

    a, b = saved(WEIGHTS, "in/a.pth"), saved(WEIGHTS, "in/b.pth")
    assert statuses() == ["converted", "converted"]
    assert statuses("--threads", 1) == ["skipped", "skipped"]
    os.utime(saved(WEIGHTS | {"a.weight": seeded(4, 32, seed=9)}, a), (0, 0))  # other values, and an old date
    assert statuses() == ["converted", "skipped"]
    os.utime(b, (time.time() + 60,) * 2)
    assert statuses() == ["skipped", "converted"]
    assert statuses("--type", "f16") == ["converted", "converted"]


@pytest.mark.parametrize("options", [[], ["--type", "bf16"]])
def test_version_1_of_the_stamp_is_ours_and_out_of_date(batch, options):
    os.mkdir("out")
    text = '{"version": 1, "digest": "5d535e9eba90e4e7b61b1611736565015b90778537366553a0e5f0913336bf0e"}'
    save_file(WEIGHTS, "out/a.safetensors", {"ckpt_convert.stamp": text})
    assert batch(saved(WEIGHTS, "a.pth"), *options) == {"a.pth": "converted"}
    assert batch("a.pth", *options) == {"a.pth": "skipped"}


def test_version_2_of_the_stamp(batch):
    """Were `place` to change, users would need --force for their own mirrors."""
    batch(saved(WEIGHTS, "in/a.pth"))
    record = json.loads(metadata_in("out/a.safetensors")["ckpt_convert.stamp"])
    assert record.pop("version") == 2 and record["place"] == hashlib.sha256(b'["../in/a.pth", null]').hexdigest()
    assert all(re.fullmatch("[0-9a-f]{64}", record[key]) for key in record) and len(record) == 3


def test_a_new_release_converts_again(batch, monkeypatch):
    batch(saved(WEIGHTS, "a.pth"))
    monkeypatch.setattr(stamp, "RELEASE", "99")
    assert batch("a.pth") == {"a.pth": "converted"}


@pytest.mark.parametrize("options", [[], ["--max-shard-size", 600]])
def test_the_output_of_another_source_needs_force(cli, batch, options):
    saved(WEIGHTS, "cats/model.pth")
    saved({name: -x for name, x in WEIGHTS.items()}, "dogs/model.pth")
    batch("cats", *options)
    for _ in range(2):
        before = files("out")
        err = cli("batch", "dogs", "--out-dir", "out", "--to", "safetensors", *options, status=1).err
        assert "another source" in err and files("out") == before
        Path("out/model.safetensors.index.json").unlink(missing_ok=True)
    assert batch("dogs", "--force", *options) == {"dogs/model.pth": "converted"}
    assert batch("cats", *options, status=1) == {"cats/model.pth": "failed"}


@pytest.mark.parametrize("move", [os.replace, shutil.copy2])
def test_an_input_with_the_same_size_ends_and_date_is_noticed(batch, move):
    first, second = seeded(3, 20_000), seeded(3, 20_000)
    second[1, 10_000] += 1
    for name, x in (("a.sft", first), ("other", second)):
        save_file({"w": x}, name)
        os.utime(name, (1, 1))
    batch("a.sft")
    time.sleep(0.02)  # the clock of file times is coarse
    move("other", "a.sft")
    assert batch("a.sft") == {"a.sft": "converted"}
    assert_same(tensors_in("out/a.safetensors"), {"w": second})


def test_a_mirror_survives_other_spellings_and_moves(batch):
    def status(*arguments, out):
        (only,) = batch(*arguments, out=out).values()
        return only

    saved(WEIGHTS, "top/in/a.pth")
    os.symlink("top", "link")
    assert status("top/in", out="top/out") == "converted"
    os.chdir("top/in")
    assert status(".", out="../out") == "skipped"
    assert status(os.path.abspath("a.pth"), "--type", "f16", out="../../link/out") == "converted"
    os.chdir("../..")
    shutil.copytree("top", "copy")
    assert status("copy/in", out="copy/out") == "converted"
    os.rename("top/in", "top/renamed")
    assert status("top/renamed", "--type", "f16", "--verify", out="top/out") == "skipped"


@pytest.mark.parametrize(("to", "options"), [("gguf", ["--type", "q8_0"]), ("safetensors", ["--max-shard-size", 600])])
def test_verify_checks_what_is_skipped(batch, to, options):
    saved(WEIGHTS, "in/a.pth")
    saved(WEIGHTS, "in/b.pth")
    batch("in", *options, to=to)
    sound = files("out")
    victim = max(Path("out").glob(f"b*.{to}"))
    data = bytearray(victim.read_bytes())
    data[-40] ^= 1
    victim.write_bytes(data)
    assert batch("in", *options, "--verify", to=to) == {"in/a.pth": "skipped", "in/b.pth": "converted"}
    assert files("out") == sound


def test_a_lost_shard_is_written_again(batch):
    batch(saved(WEIGHTS, "a.pth"), "--max-shard-size", 600)
    sound = files("out")
    os.remove("out/a-00002-of-00002.safetensors")
    assert batch("a.pth", "--max-shard-size", 600) == {"a.pth": "converted"} and files("out") == sound


def test_a_file_without_a_stamp_needs_force(batch):
    os.mkdir("out")
    Path("out/a.safetensors").write_text("mine")
    assert batch(saved(WEIGHTS, "a.pth"), status=1) == {"a.pth": "failed"}
    assert files("out") == {"a.safetensors": b"mine"}
    assert batch("a.pth", "--force") == {"a.pth": "converted"}


def test_in_place_an_input_is_never_replaced(batch):
    saved(WEIGHTS, "in/a.pth")
    saved(WEIGHTS, "in/b.pth")
    save_file({"mine": seeded(1)}, "in/b.safetensors")
    for first in ("converted", "skipped"):
        assert batch("in", "--force", out="in", status=1) == {
            "in/a.pth": first,
            "in/b.pth": "failed",
            "in/b.safetensors": "skipped",
        }
        assert list(tensors_in("in/b.safetensors")) == ["mine"]


@pytest.mark.parametrize("names", [("Model", "model"), ("caf\xe9", "cafe\u0301")])
def test_names_that_a_mac_takes_for_one_share_an_output(cli, monkeypatch, names):
    monkeypatch.setattr("writers.disk.sys", types.SimpleNamespace(platform="darwin"))
    sources = [saved(WEIGHTS, f"{folder}/{name}.pth") for folder, name in zip("ab", names, strict=True)]
    assert "share an output" in cli("batch", *sources, "--out-dir", "out", "--to", "gguf", status=1).err


def test_a_shared_output_is_reported_before_anything_starts(cli):
    for name in ("cats/0.pth", "cats/a.pth", "dogs/a.ckpt"):
        saved(WEIGHTS, name)
    assert "cats/a.pth and dogs/a.ckpt" in cli("batch", "cats", "dogs", "-o", "out", "--to", "gguf", status=1).err
    assert not os.path.exists("out")


def test_a_dask_worker_is_killed_in_the_middle_of_a_file(batch):
    from distributed import LocalCluster

    for number in range(4):
        saved(WEIGHTS | {"c": torch.tensor(number)}, f"in/{number}.pth")
    # The first worker to write a chunk tells its id and waits.
    stall = f"""
import os, time, writers.stream
def write(file, offset, data, real=writers.stream._write_at):
    real(file, offset, data)
    if offset:
        try:
            os.symlink(str(os.getpid()), {os.path.abspath("stalled")!r})
        except FileExistsError:
            return
        time.sleep(600)
writers.stream._write_at = write
"""
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(
        **settings, preload=[stall], local_directory="dask", scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}
    ) as cluster:
        process = spawn(
            "batch", "in", "--out-dir", "far", "--to", "gguf", "--type", "f16", "--scheduler", cluster.scheduler_address
        )
        while not os.path.islink("stalled"):
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        assert list(Path("far").glob(".*.partial"))
        os.kill(int(os.readlink("stalled")), signal.SIGKILL)
        assert "4 converted" in process.communicate(timeout=120)[1]
    shutil.rmtree("dask")
    batch("in", "--type", "f16", to="gguf")
    assert files("far") == files("out")


def test_shards_numbered_from_zero_are_one_model(batch):
    tensors = WEIGHTS | {"c.weight": seeded(2)}
    for number, name in enumerate(tensors):
        saved({name: tensors[name]}, f"in/model-0000{number}-of-00002.bin")
    assert list(batch("in", "--verify").values()) == ["converted"]
    assert_same(tensors_in("out/model.safetensors"), tensors)
