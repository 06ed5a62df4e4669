"""Whatever a local path gives, its URL gives."""

import json
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch

import convert
from tests.readers.blobs.remote.models import output_of, weights, write, write_shards
from tests.readers.blobs.remote.server import Reply
from tests.readers.samples import make_samples
from tests.support import assert_same, converted, flip, python, rezipped, saved, seeded, tensors_in, write_gguf

CONTAINERS = ["m.safetensors", "m.ckpt", "m.legacy"]


def test_every_container_gives_the_bytes_of_its_local_file(server, monkeypatch):
    monkeypatch.setattr("readers.blobs.remote.file.HEAD_BYTES", 16)  # so that little comes with the first request
    samples = make_samples()
    del samples["imatrix"], samples["tar"]  # no model, and cut short
    for name, data in samples.items():
        Path("www", name).write_bytes(data)
        assert output_of(f"{server.url}/{name}", all=True) == output_of(f"www/{name}", all=True), name


@pytest.mark.parametrize("name", [*CONTAINERS, "deflated.pt"])
def test_1000_small_tensors_take_a_few_requests_and_so_does_inspect(server, cli, name):
    tensors = {f"layer.{index}.weight": seeded(16, 16, seed=index) for index in range(1000)}
    file = write(tensors, f"www/{name}")
    if name == "deflated.pt":
        rezipped(file, compression=zipfile.ZIP_DEFLATED)
    assert_same(converted(f"{server.url}/{name}"), tensors)
    assert len(server.requests) <= 6
    assert server.sent <= 1.25 * file.stat().st_size
    server.reset()
    assert len(json.loads(cli("inspect", f"{server.url}/{name}", "--json").out)["tensors"]) == 1000
    assert len(server.requests) <= 4


@pytest.mark.parametrize("name", CONTAINERS)
def test_only_what_is_taken_is_moved(server, name):
    tensors = weights(12, rows=1024)
    write(tensors, f"www/{name}")
    taken = converted(f"{server.url}/{name}", include=["layer.[37].*"])
    assert_same(taken, {name: tensors[name] for name in ("layer.3.weight", "layer.7.weight")})
    assert server.sent <= (2 << 20) + 300_000


def test_views_and_quantizing_on_threads(server):
    whole = seeded(3072, 512)
    saved({"t.weight": whole.T, "rows.weight": whole[1000:2000], "columns.weight": whole[:, :256]}, "www/m.pt")
    options = {"type": "q8_0", "threads": 4, "verify": True}
    assert output_of(f"{server.url}/m.pt", "gguf", **options) == output_of("www/m.pt", "gguf", **options)


@pytest.mark.parametrize("width", [1, 64, 8192, None], ids=["columns", "narrow", "wide", "transposed"])
def test_a_matrix_is_fetched_once_for_all_its_views(server, width):
    whole = seeded(32_768, 384) if width == 1 else seeded(384, 32_768)
    parts = whole.split(width, 1) if width else [whole.T]
    views = {f"layer.{index}.weight": part for index, part in enumerate(parts)}
    saved(views, "www/m.pt")
    assert_same(converted(f"{server.url}/m.pt", verify=True, threads=1), views)
    assert server.sent < 1.2 * whole.nbytes


def test_each_command_and_the_api(server, cli):
    write(tensors := weights(), "www/m.pt")
    url = f"{server.url}/m.pt"
    for command, *rest in (["inspect"], ["show", "layer.3.weight"], ["pickle"], ["verify"]):
        assert cli(command, url, *rest).out == cli(command, "www/m.pt", *rest).out.replace("www/m.pt", url)
    cli(url, "www/out.safetensors")
    cli("verify", url, f"{server.url}/out.safetensors")
    flip("www/out.safetensors", tensors["layer.3.weight"].numpy().tobytes())
    assert "layer.3.weight" in cli("verify", url, "www/out.safetensors", status=1).out
    assert_same({name: torch.from_numpy(array) for name, array in convert.load(url).items()}, tensors)
    with convert.open(url) as checkpoint:
        assert (checkpoint.tensors[2].numpy() == tensors["layer.2.weight"].numpy()).all()
    with pytest.raises(convert.InputError, match="is closed"):
        checkpoint.tensors[1].numpy()


def test_damage_is_found_as_in_a_local_file(server, refused):
    tensors = weights()
    flip(write(tensors, "www/m.pt"), tensors["layer.2.weight"].numpy().tobytes())
    assert "checksum mismatch" in refused(f"{server.url}/m.pt")
    data, count = write(tensors, "www/m.legacy").read_bytes(), struct.pack("<q", 128 * 256)
    Path("www/m.legacy").write_bytes(bytes(8).join(data.rsplit(count, 1)))
    assert "has 0 elements where its tensors expect 32,768" in refused(f"{server.url}/m.legacy")


def test_an_index_and_a_split_gguf_bring_their_shards(server, refused):
    index = write_shards(tensors := weights(), "www/a b", "bin")
    assert_same(converted(f"{server.url}/a%20b/{index.name}?key=1"), tensors)
    assert {request.query for request in server.requests} == {"key=1"}
    Path("www/a b/model-00002-of-00004.bin").unlink()
    assert "missing shard: model-00002-of-00004.bin" in refused(f"{server.url}/a%20b/{index.name}")
    write_gguf("www/s.gguf", {name: tensor.numpy() for name, tensor in tensors.items()}, split_max_tensors=2)
    assert_same(converted(f"{server.url}/s-00002-of-00002.gguf"), tensors)


def test_a_distributed_checkpoint_by_its_metadata(server):
    import torch.distributed.checkpoint as dcp

    with pytest.warns(UserWarning, match="single process"):
        dcp.save(tensors := weights(), checkpoint_id="www/run")
    assert_same(converted(f"{server.url}/run/.metadata"), tensors)


def test_a_member_of_an_archive_and_a_name_with_an_at_sign(server):
    with tarfile.open("www/both.tar", "w") as archive:
        archive.add(write(weights(seed=9), "a.pt"), "a.pt")
        archive.add(write(tensors := weights(), "b.pt"), "in/b@2.pt")
    shutil.copy("b.pt", "www/both.tar@a.pt")
    assert_same(converted(f"{server.url}/both.tar@in/b@2.pt?key=1"), tensors)
    assert_same(converted(f"{server.url}/both.tar@a.pt"), tensors)


def test_other_inputs(server):
    write({"a.weight": seeded(64, 256)}, "www/m.pt")
    Path("www/matrix.dat").write_bytes(struct.pack("<ii8sii256f", 1, 8, b"a.weight", 1, 256, *range(256)))
    weighted = output_of("www/m.pt", "gguf", type="q4_0", imatrix=f"{server.url}/matrix.dat?key=1")
    assert weighted == output_of("www/m.pt", "gguf", type="q4_0", imatrix="www/matrix.dat")
    assert weighted != output_of("www/m.pt", "gguf", type="q4_0")
    assert server.requests[0].query == "key=1"


def test_scales_are_taken_from_the_file_beside_and_not_from_a_web_page(server):
    codes = (seeded(32, 32) * 50).to(torch.float8_e4m3fn)
    saved({"a.weight": codes}, "www/m.pt")
    server.tamper = lambda _, reply: reply.status == 404 and Reply(200, {"Content-Type": "text/html"}, b"<html>")
    assert_same(converted(f"{server.url}/m.pt", type="f32"), {"a.weight": codes.float()})
    saved({"a": torch.tensor(0.25)}, "www/m_map.pt")
    assert_same(converted(f"{server.url}/m.pt", type="f32"), {"a.weight": codes.float() / 4})


def test_batch(server, cli):
    write(weights(), "www/a.pt")
    write_shards(tensors := weights(seed=5), "www", first=0).unlink()

    def statuses(*names, status=0):
        urls = [f"{server.url}/{name}" for name in names]
        result = cli("batch", *urls, "--out-dir", "mirror", "--to", "safetensors", "--json", status=status)
        return [each["status"] for each in json.loads(result.out)["results"]]

    names = "a.pt", "missing.pt", "model-00001-of-00004.safetensors", "model-00002-of-00004.safetensors"
    assert statuses(*names, status=1) == ["converted", "failed", "converted"]
    assert_same(tensors_in("mirror/model.safetensors"), tensors)
    assert statuses("a.pt?signature=2") == ["skipped"]
    write(tensors, "www/a.pt")
    assert statuses("a.pt?id=2", status=1) == ["failed"]  # a query may pick another file
    assert statuses("a.pt") == ["converted"]
    twins = [f"{server.url}/a.pt?id={number}" for number in (1, 2)]
    assert "share an output" in cli("batch", *twins, "--out-dir", "new", "--to", "gguf", status=1).err


def test_a_local_conversion_loads_no_client_and_opens_no_socket():
    code = """
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
from convert.cli.main import run
assert run(["m.pt", "m.gguf"]) == run(["batch", "m.pt", "--out-dir", "d", "--to", "gguf"]) == 0
assert run(["org/model", "x.gguf"]) == 1
assert not {"httpx2", "huggingface_hub"} & set(sys.modules)
"""
    write(weights(), "m.pt")
    python(code)
