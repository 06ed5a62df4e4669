import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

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


def test_version_1_of_the_stamp(batch):
    """Were the digest to change, every user's mirror would be converted again."""
    header = b'{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
    Path("a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"x")
    batch("a.safetensors", "--type", "f16")
    stamp = json.loads(metadata_in("out/a.safetensors")["ckpt_convert.stamp"])
    assert stamp == {"version": 1, "digest": "5d535e9eba90e4e7b61b1611736565015b90778537366553a0e5f0913336bf0e"}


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


def test_a_shared_output_is_reported_before_anything_starts(cli):
    for name in ("0.pth", "a.pth", "a.ckpt"):
        saved(WEIGHTS, f"in/{name}")
    assert "in/a.ckpt and in/a.pth" in cli("batch", "in", "--out-dir", "out", "--to", "gguf", status=1).err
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
