import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

from tests.support import assert_same, converted, finished, python, saved, seeded, tensors_in, write_gguf

WEIGHTS = {"a.weight": seeded(3, 4), "b.weight": seeded(5, seed=1), "c.weight": seeded(2, 2, seed=2)}


def sharded(folder="model", suffix="safetensors", weights=WEIGHTS):
    os.makedirs(folder, exist_ok=True)
    places = {name: f"model-{i:05}-of-{len(weights):05}.{suffix}" for i, name in enumerate(weights, 1)}
    for name, shard in places.items():
        (save_file if suffix == "safetensors" else torch.save)({name: weights[name]}, f"{folder}/{shard}")
    index = Path(folder, f"model.{suffix}.index.json")
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}, indent=2))
    return index


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_a_tar_with_one_checkpoint(mode):
    Path("config.yaml").write_text("layers: 3\n")
    with tarfile.open("model.nemo", mode) as archive:
        archive.add("config.yaml")
        archive.add(saved(WEIGHTS), "../../escapes.ckpt")
    assert_same(converted("model.nemo"), WEIGHTS)
    assert not Path("../../escapes.ckpt").exists()


def test_several_checkpoints_are_listed_and_can_be_named(refused):
    with zipfile.ZipFile("both.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(saved(WEIGHTS), "run/best.pth")
        archive.write(saved({"x.y": seeded(1)}, legacy=True), "run/last.pth")
    message = refused("both.zip")
    assert "both.zip@run/best.pth" in message
    assert "both.zip@run/last.pth" in message
    assert_same(converted("both.zip@*/best*"), WEIGHTS)
    assert "no member matches" in refused("both.zip@other")


@pytest.mark.parametrize("suffix", ["safetensors", "bin"])
def test_shards_by_index_folder_and_archive(suffix):
    index = sharded(suffix=suffix)
    for source in (index, "model", shutil.make_archive("packed", "gztar", ".", "model")):
        assert_same(converted(source), WEIGHTS)
    index.unlink()
    assert_same(converted("model"), WEIGHTS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_saved_on_windows(encoding):
    index = sharded()
    index.write_text(index.read_text(), encoding, newline="\r\n")
    assert_same(converted(index), WEIGHTS)


def test_a_folder_with_a_damaged_index_gives_that_as_the_cause(refused):
    index = sharded()
    index.write_text(index.read_text()[:-1])
    assert "not valid JSON" in refused("model")


def test_hugging_face_cache_links():
    sharded("snapshots/abc")
    os.mkdir("blobs")
    for number, file in enumerate(sorted(Path("snapshots/abc").iterdir())):
        file.rename(f"blobs/{number}")
        file.symlink_to(f"../../blobs/{number}")
    assert_same(converted("snapshots/abc"), WEIGHTS)


@pytest.mark.parametrize("place", ["../in.pth", "/etc/hostname", "..\\in.pth", "C:in.pth"])
def test_an_index_may_not_leave_its_folder(place, refused):
    saved(WEIGHTS)
    index = sharded()
    index.write_text(json.dumps({"weight_map": {"a.weight": place}}))
    assert "inside its own folder" in refused(index)


def test_missing_and_lone_shards(cli, refused):
    index = sharded()
    assert "one shard of 3" in cli("model/model-00001-of-00003.safetensors", "one.safetensors", "--quiet").err
    os.remove("model/model-00002-of-00003.safetensors")
    assert "missing shard: model-00002-of-00003" in refused(index)
    index.unlink()
    assert "missing shard: model-00002-of-00003" in refused("model")


@pytest.mark.parametrize("name", ["consolidated.0{}.pth", "mp_rank_0{}/model_optim_rng.pt"])
def test_one_rank_of_several_is_a_slice(name, cli):
    assert "slice" not in cli(saved(WEIGHTS, name.format(0)), "alone.safetensors").err
    saved(WEIGHTS, name.format(1))
    assert "slice" in cli(name.format(0), "slice.safetensors").err


def test_hundreds_of_shards_need_few_handles():
    resource = pytest.importorskip("resource")
    weights = {f"layer.{i}": torch.full((2,), i) for i in range(300)}
    sharded(suffix="bin", weights=weights)
    finished("model", "out.safetensors", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48)))
    assert_same(tensors_in("out.safetensors"), weights)


def test_split_gguf(refused):
    write_gguf("m.gguf", {name: np.array(t.numpy()) for name, t in WEIGHTS.items()}, split_max_tensors=2)
    assert_same(converted("m-00002-of-00002.gguf"), WEIGHTS)
    os.remove("m-00002-of-00002.gguf")
    assert "missing shard" in refused("m-00001-of-00002.gguf")


@pytest.mark.filterwarnings("ignore")
def test_distributed_checkpoint_gets_its_nesting_back(cli):
    optimizer = {"state": {"0": {"exp_avg": seeded(3)}}, "param_groups": [{"lr": 0.1}]}
    dcp.save({"model": dict(WEIGHTS), "optimizer": optimizer, "step": 7}, checkpoint_id="run", no_dist=True)
    assert_same(converted("run"), WEIGHTS)
    assert "step: 7" in cli("inspect", "run", "--tree").out


RANKS = """
import os, sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
rank = int(os.fork() == 0)
dist.init_process_group("gloo", init_method="file://" + os.path.abspath("meet"), rank=rank, world_size=2)
mesh, x = init_device_mesh("cpu", (2,)), torch.arange(35.0).view(5, 7)
dcp.save({"model": {f"axis.{a}": distribute_tensor(x, mesh, [Shard(a)]) for a in (0, 1)}}, checkpoint_id="run")
dist.barrier()
os._exit(0)
"""


@pytest.mark.skipif(not Path("/sys/class/net/lo").exists(), reason="forks, and meets on Linux's loopback")
def test_distributed_checkpoint_of_two_ranks(refused):
    python(RANKS, env={"GLOO_SOCKET_IFNAME": "lo"})
    x = torch.arange(35.0).view(5, 7)
    assert_same(converted("run"), {"axis.0": x, "axis.1": x})
    os.remove("run/__1_0.distcp")
    assert "missing shard" in refused("run")
