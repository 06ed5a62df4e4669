import json
import shutil
import zipfile
from pathlib import Path

import pytest
import torch

import convert
from readers.blobs.remote import places
from readers.blobs.session import Session
from tests.readers.blobs.remote.models import output_of, weights, write, write_shards
from tests.readers.blobs.remote.server import Reply
from tests.support import assert_same, converted, finished, seeded, tensors_in

REPOSITORY = "hf://org/model"


def write_pipeline(folder):
    write({"x_embedder.weight": seeded(2048, 256)}, folder / "transformer/diffusion_pytorch_model.safetensors")
    vae = {"encoder.conv_in.weight": seeded(128, 3, 3, 3), "decoder.conv_in.weight": seeded(512, 16, 3, 3)}
    write(vae, folder / "vae/diffusion_pytorch_model.bin")
    (folder / "model_index.json").write_text("{}")
    return folder


def test_names_revisions_and_links(hub):
    write(old := weights(seed=1), hub.commit("refs/pr/3") / "in here/m#1.pt")
    hub.branches["v/1"] = commit = hub.branches["refs/pr/3"]
    write(new := weights(), hub.commit() / "in here/m#1.pt")
    for name in (f"{REPOSITORY}/in here/m#1.pt", f"{REPOSITORY}@main/in here/", "HF://org/model/in here"):
        assert_same(converted(name), new)
    for revision in ("refs/pr/3", "v%2F1", commit):
        assert_same(converted(f"{REPOSITORY}@{revision}/in here"), old)
    for route in (
        "blob/main/in%20here/m%231.pt",
        "resolve/main/in%20here/m%231.pt?download=true",
        "tree/main/in%20here",
    ):
        assert_same(converted(f"{hub.url}/org/model/{route}"), new)


def test_the_command_finds_the_hub_and_the_token_in_its_environment(hub):
    write(tensors := weights(), hub.commit() / "m.pt")
    hub.gate = "hf_ourtoken"
    finished(REPOSITORY, "out.safetensors", env={"HF_HOME": "home", "HF_HUB_OFFLINE": "0"})
    assert_same(tensors_in("out.safetensors"), tensors)


def test_a_folder_is_read_at_one_commit(hub):
    write_shards(tensors := weights(), hub.commit())
    write_shards(weights(seed=9), hub.commit("next"))
    hub.tamper = lambda *_: hub.branches.update(main=hub.branches["next"])
    assert_same(converted(REPOSITORY), tensors)
    assert_same(converted(REPOSITORY), weights(seed=9))


def test_a_pipeline_and_its_parts(hub, cli):
    folder = write_pipeline(hub.commit())
    assert output_of(REPOSITORY) == output_of(folder)
    verdict = json.loads(cli("verify", REPOSITORY, "out.safetensors", "--json").out)
    assert verdict["unread_files"] == [f"{REPOSITORY}/model_index.json"]
    assert not [warning for warning in verdict["warnings"] if "no known reason" in warning]
    hub.cdn.reset()
    assert output_of(REPOSITORY, only="vae") == output_of(folder, only="vae")
    assert hub.cdn.sent < 700_000
    hub.reset()
    joined = output_of(f"{REPOSITORY}/transformer", vae=f"{REPOSITORY}/vae")
    assert joined == output_of(folder / "transformer", vae=folder / "vae")
    assert sum(request.path.startswith("/api/") for request in hub.requests) == 1


def test_an_unzipped_checkpoint_and_an_archives_member(hub):
    folder = hub.commit()
    with zipfile.ZipFile(write(tensors := weights(), "m.pt")) as archive:
        archive.extractall(folder)
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.write("m.pt")
    for name in ("/m", "@main/a.zip@m.pt", "/a.zip@m.pt"):
        assert_same(converted(REPOSITORY + name), tensors)


def test_a_folders_small_files_can_be_listed_and_read(hub):
    write_pipeline(hub.commit())
    with Session() as session:
        folder = session.locate(REPOSITORY)
        assert [folder.name, *(path.name for path in folder.iterdir())] == [
            "model",
            "model_index.json",
            "transformer",
            "vae",
        ]
        assert places.size_of(folder / "model_index.json") == 2
        assert session.open(folder / "model_index.json").read(0, 9) == b"{}"


def test_a_quantization_config_is_read_from_the_hub(hub):
    folder, codes = hub.commit(), seeded(96, 96).to(torch.float8_e4m3fn)
    write({"a.weight": codes, "a.weight_scale_inv": torch.tensor([[1.0, 2], [4, 8]])}, folder / "model.safetensors")
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [80, 80]}}
    (folder / "config.json").write_text(json.dumps(config))
    scales = torch.ones(96, 96)
    scales[80:] *= 4
    scales[:, 80:] *= 2
    for source in (REPOSITORY, f"{REPOSITORY}/model.safetensors"):
        assert_same(converted(source, type="f32"), {"a.weight": codes.float() * scales})


def test_a_peft_folder_is_merged_with_its_configuration(hub, cli):
    folder, base, down, up = hub.commit(), torch.zeros(8, 8), torch.ones(2, 8), torch.ones(8, 2)
    write({"q.weight": base}, "base.safetensors")
    layer = "base_model.model.q"
    write({f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up}, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 8}))
    for lora in (REPOSITORY, f"{hub.cdn.url}/{folder.name}/adapter_model.safetensors?SECRET"):
        hub.cdn.reset()
        result = cli("base.safetensors", "out.safetensors", "--lora", f"{lora}:0.5", "--force", "--json")
        assert_same(tensors_in("out.safetensors"), {"q.weight": 2 * up @ down})
        assert "SECRET" not in f"{result} {Path('out.safetensors').read_bytes()}"
    assert {request.query for request in hub.cdn.requests} == {"SECRET"}


def test_batch_mirrors_a_repository_and_skips_what_a_commit_left_alone(hub, cli):
    def statuses():
        result = cli("batch", REPOSITORY, "--out-dir", "mirror", "--to", "safetensors", "--json")
        return [each["status"] for each in json.loads(result.out)["results"]]

    first = hub.commit()
    write(weights(), first / "a.pt")
    write_shards(weights(seed=3), first / "sub")
    assert statuses() == ["converted", "converted"]
    assert_same(tensors_in("mirror/sub/model.safetensors"), weights(seed=3))
    shutil.copytree(first, second := hub.commit(), dirs_exist_ok=True)
    write(weights(seed=8), second / "a.pt")
    cli("verify", REPOSITORY, "mirror", status=1)
    assert statuses() == ["converted", "skipped"]
    cli("verify", REPOSITORY, "mirror")
    result = cli("batch", "hf://org/other", first / "a.pt", "--out-dir", "new", "--to", "gguf", status=1)
    assert "no such repository" in result.err
    assert [path.name for path in Path("new").iterdir()] == ["a.gguf"]


def test_the_token_goes_to_the_hub_alone(hub):
    write_shards(tensors := weights(), folder := hub.commit())
    hub.gate = "hf_ourtoken"
    assert_same(converted(REPOSITORY), tensors)
    assert_same(converted(f"{hub.cdn.url}/{folder.name}/model.safetensors.index.json"), tensors)
    assert {request.headers["authorization"] for request in hub.requests} == {"Bearer hf_ourtoken"}
    assert hub.cdn.requests
    assert not [request for request in hub.cdn.requests if "authorization" in request.headers]


def test_a_signed_link_that_expires_is_renewed(hub):
    write(tensors := weights(), hub.commit() / "m.safetensors")

    def expire(request, reply):
        is_valid, hub.signature = request.query == hub.signature, "renewed"
        return None if is_valid else Reply(403)

    hub.cdn.tamper = expire
    assert_same(converted(REPOSITORY), tensors)
    assert [request.query for request in hub.cdn.requests] == ["signed", "signed", "renewed"]


def test_the_hubs_rate_limit_is_waited_out(hub):
    write(tensors := weights(), hub.commit() / "m.pt")
    hub.tamper = lambda *_: len(hub.requests) == 1 and Reply(429, {"RateLimit": '"api";r=0;t=1'})
    assert_same(converted(REPOSITORY), tensors)
    assert hub.requests[1].time - hub.requests[0].time >= 1


def test_causes(hub, refused, monkeypatch):
    write(weights(), hub.commit() / "model.safetensors")
    assert "no such repository, or it is private" in refused("hf://org/other")
    assert "no such branch, tag or commit" in refused(f"{REPOSITORY}@v9")
    assert "did you mean model.safetensors?" in refused(f"{REPOSITORY}/model.safetensor")
    assert "hf://ORG/NAME" in refused("hf://gpt2", status=2)
    hub.gate = "hf_another"
    assert "gated; accept its terms" in (message := refused(REPOSITORY))
    assert "an account that has access" in message
    monkeypatch.setenv("HF_TOKEN", "hf_SECRET\N{SNOWMAN}")
    assert "malformed" in (message := refused(REPOSITORY))
    assert "SECRET" not in message
    monkeypatch.delenv("HF_TOKEN")
    assert refused(REPOSITORY).endswith("and run `hf auth login`, or set HF_TOKEN\n")
    hub.tamper = lambda *_: Reply(200, body=b"<html>")
    assert "describes no repository" in refused(REPOSITORY)
    hub.reset()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE is set" in refused(REPOSITORY)
    assert not hub.requests


def test_a_listing_cannot_lead_out_of_a_mirror(hub):
    names = ["../a.pt", "/b.pt", "c\\..\\d.pt", "C:e.pt", "12:30.pt"]
    listing = {"id": "org/model", "sha": "0" * 40, "siblings": [{"rfilename": name} for name in names]}
    hub.tamper = lambda *_: Reply(200, body=json.dumps(listing).encode())
    with Session() as session:
        assert [path.name for path in session.locate(REPOSITORY).iterdir()] == ["12:30.pt"]


@pytest.mark.slow
def test_a_model_from_the_real_hub():
    from huggingface_hub import hf_hub_download

    name = "sentence-transformers/all-MiniLM-L6-v2"
    finished(f"hf://{name}", "remote.safetensors")
    convert.convert(hf_hub_download(name, "model.safetensors"), "local.safetensors")
    assert Path("remote.safetensors").read_bytes() == Path("local.safetensors").read_bytes()
