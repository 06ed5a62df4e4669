import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.distributed.checkpoint.filesystem import SerializationFormat

import convert
from readers.opening import paths
from tests.support import assert_same, converted, metadata_in, python, saved, seeded, tensors_in

WEIGHTS = {"a.weight": seeded(3, 4), "b.weight": seeded(5, seed=1)}


def shards(numbers, of, width=5):
    os.makedirs("model", exist_ok=True)
    weights = {f"layers.{number}.weight": seeded(2, seed=number) for number in numbers}
    for number, name in zip(numbers, weights, strict=True):
        save_file({name: weights[name]}, f"model/model-{number:0{width}}-of-{of:0{width}}.safetensors")
    return weights


def warnings_of(source):
    return "\n".join(convert.convert(source, "plan.safetensors", dry_run=True).warnings)


@pytest.mark.parametrize(
    ("numbers", "of", "width"), [(range(3), 2, 5), (range(3), 3, 5), (range(2), 1, 5), (range(1, 13), 12, 1)]
)
def test_every_shard_is_used_however_they_are_numbered(numbers, of, width):
    weights = shards(numbers, of, width)
    for source in ("model", *(shutil.make_archive("packed", kind, ".", "model") for kind in ("zip", "tar"))):
        assert_same(converted(source), weights)
        assert ("numbered from zero" in warnings_of(source)) == (of not in numbers)
    (model,) = paths.models_in(Path("model"))
    assert sorted(paths.files_of(model)) == sorted(Path("model").iterdir())
    assert f"one shard of {len(numbers)}" in warnings_of(model)


def test_a_gap_in_a_set_from_zero(refused):
    shards([0, 2], 2)
    for source in ("model", shutil.make_archive("packed", "zip", ".", "model")):
        assert "model-00001-of-00002" in refused(source)


def test_a_shard_that_the_index_omits_is_named():
    shards(range(3), 2)
    places = {f"layers.{n}.weight": f"model-{n:05}-of-00002.safetensors" for n in (1, 2)}
    Path("model/model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for source in ("model", shutil.make_archive("packed", "zip", ".", "model")):
        assert "does not list model-00000-of-00002" in warnings_of(source)


def test_a_set_beside_another_checkpoint_in_an_archive(refused):
    weights = shards(range(3), 2)
    saved(WEIGHTS, "model/other.pth")
    shutil.make_archive("packed", "zip", ".", "model")
    assert "packed.zip@model/model-*-of-00002.safetensors" in refused("packed.zip")
    assert_same(converted("packed.zip@model/model-*-of-00002.safetensors"), weights)


def test_numbers_that_json_lacks_in_an_index(refused):
    weights = shards([1], 1)
    index = Path("model/model.safetensors.index.json")
    metadata = {"loss": float("nan"), "best": [float("inf"), float("nan")]}
    places = dict.fromkeys(weights, "model-00001-of-00001.safetensors")
    index.write_text(json.dumps({"metadata": metadata, "weight_map": places}))
    assert_same(converted("model"), weights)
    index.write_text(index.read_text().replace('"best"', '"loss"'))
    assert "occurs twice" in refused("model")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scripted", [False, True])
def test_an_unzipped_checkpoint(scripted, refused):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2))
    torch.jit.script(model).save("in.pth") if scripted else saved({"model": model.state_dict()})
    with zipfile.ZipFile("in.pth") as archive:
        archive.extractall("outer")
    for source in ("outer", "outer/in", "outer/in/data.pkl", shutil.make_archive("again", "gztar", "outer")):
        assert_same(converted(source), model.state_dict())
    (only,) = paths.models_in(Path("outer/in"))
    assert Path("outer/in/data/1") in paths.files_of(only)
    assert "beside data/" in refused(shutil.copy(only, "."))
    os.remove("outer/in/data/1")
    assert "data/1 is missing" in refused("outer/in")


@pytest.mark.filterwarnings("ignore")
def test_safetensors_inside_a_distributed_checkpoint(cli):
    writer = dcp.FileSystemWriter("run", serialization_format=SerializationFormat.SAFETENSORS)
    dcp.save({"model": dict(WEIGHTS), "step": 7}, storage_writer=writer, no_dist=True)
    assert_same(converted("run"), WEIGHTS)
    assert "step: 7" in cli("inspect", "run", "--tree").out


@pytest.mark.filterwarnings("ignore")
def test_a_whole_model_from_the_hugging_face_writer_is_no_slice():
    dcp.save(dict(WEIGHTS), storage_writer=dcp.HuggingFaceStorageWriter("run"), no_dist=True)
    for source in ("run", "run/model-00001-of-00001.safetensors"):
        assert not warnings_of(source)
        converted(source)
        assert_same(converted(shutil.move("out.safetensors", "ours.safetensors")), WEIGHTS)
        assert not warnings_of("ours.safetensors")


RANKS = """
import os, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
rank = int(os.fork() == 0)
dist.init_process_group("gloo", init_method="file://" + os.path.abspath("meet"), rank=rank, world_size=2)
mesh, x = init_device_mesh("cpu", (2,)), torch.arange(35.0).view(5, 7)
state = {f"axis.{a}": distribute_tensor(x, mesh, [Shard(a)]) for a in (0, 1)}
state |= {"one.row": distribute_tensor(x[:1], mesh, [Shard(0)]), "same.everywhere": x[0].clone()}
places = {name: 1 + index % 2 for index, name in enumerate(state)}
dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter("hf", fqn_to_index_mapping=places, save_distributed=True))
dcp.save(state, storage_writer=dcp.FileSystemWriter("run", serialization_format=SerializationFormat.SAFETENSORS))
dist.barrier()
os._exit(0)
"""


@pytest.mark.skipif(not Path("/sys/class/net/lo").exists(), reason="forks, and meets on Linux's loopback")
@pytest.mark.slow
def test_two_ranks_that_write_safetensors(cli, refused):
    python(RANKS, env={"GLOO_SOCKET_IFNAME": "lo"})
    x = torch.arange(35.0).view(5, 7)
    for source in ("run", "hf", shutil.make_archive("packed", "tar", ".", "hf")):
        assert "warning" not in cli(source, "out.safetensors", "--force", "--verify").err
        assert_same(
            tensors_in("out.safetensors"), {"axis.0": x, "axis.1": x, "one.row": x[:1], "same.everywhere": x[0]}
        )
        assert "DCP_SHARDING_INFO" not in metadata_in("out.safetensors")
    (model,) = paths.models_in(Path("hf"))
    files = paths.files_of(model)
    assert sorted(files) == sorted(Path("hf").iterdir()) and len(files) == 4
    for file in files:
        assert "slice" in warnings_of(file)
        assert "slice" in warnings_of(shutil.copy(file, "renamed.safetensors"))
    shutil.copytree("hf", "second", ignore=shutil.ignore_patterns("shard-00001-*"))
    assert "every rank" in refused("second")
    shutil.copytree("hf", "first", ignore=shutil.ignore_patterns("shard-00002-*"))
    assert "the only rank" in warnings_of("first")
