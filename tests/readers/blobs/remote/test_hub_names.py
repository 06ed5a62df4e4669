"""Names on the hub, as they are typed and as they are listed."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pytest

import convert
from tests.readers.blobs.remote.models import weights, write
from tests.support import assert_same, converted, tensors_in

REPOSITORY = "hf://org/model"


@pytest.fixture
def folder(hub):
    write(weights(1), (folder := hub.commit()) / "model.safetensors")
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    return folder


def also_list(hub, *entries):
    def add(request, reply):
        if request.path.startswith("/api/"):
            listing = json.loads(reply.body)
            reply.body = json.dumps(listing | {"siblings": [*listing["siblings"], *entries]}).encode()

    hub.tamper = add


@pytest.mark.parametrize(
    "name", ["what?.pt", "a#b.pt", "50%20.pt", "a b&c=d;e.pt", "\u6a21\u578b.pt", "a@b.pt", "[a].pt"]
)
def test_an_odd_name_is_the_file_of_that_name(hub, cli, name):
    write(tensors := weights(1), (folder := hub.commit()) / "in" / name)
    write(weights(1, seed=5), folder / "in/what")
    assert_same(converted(f"{REPOSITORY}/in/{name}"), tensors)
    cli("batch", REPOSITORY, "--out-dir", "mirror", "--to", "safetensors")
    assert_same(tensors_in(Path("mirror/in", name).with_suffix(".safetensors")), tensors)


def test_a_query_after_a_name_is_dropped(hub):
    write(tensors := weights(1), (folder := hub.commit()) / "m.pt")
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.write(folder / "m.pt", "m.pt")
    for name in ("/m.pt?download=true", "@main/m.pt?a=/b", "/a.zip@m.pt?download=true"):
        assert_same(converted(REPOSITORY + name), tensors)


@pytest.mark.parametrize(
    "name", ["a\\b.txt", "C:d.txt", "../e.txt", "f//g.txt", "nul\0.txt", "\ud800.txt", "x" * 300, "config.json/h.txt"]
)
def test_a_listed_name_that_no_local_file_can_have_is_left_out_with_a_warning(hub, folder, name):
    also_list(hub, {"rfilename": name, "size": 1})
    (warning,) = convert.convert(REPOSITORY, "copy", verify=True).warnings
    assert "left out" in warning and name[:3] in warning
    assert sorted(path.name for path in Path("copy").iterdir()) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize(
    "entry", [None, {}, {"rfilename": 1}, *({"rfilename": "a.txt", "size": size} for size in ("1", -1, 1.5, 10**400))]
)
def test_a_malformed_listing_is_refused(hub, folder, refused, entry):
    also_list(hub, entry)
    assert "describes no repository" in refused(REPOSITORY, out="copy")


@pytest.mark.parametrize(
    "typed",
    [
        *("hf://", "hf://org", "hf://org/", "hf://org/model@", "hf://org/mo del", "hf://[org/model", "hf://../model"),
        *(
            "hf://org/model@..",
            "hf://org/model@%2E",
            "hf://org/model@\udc80",
            "hf://\u00f6rg/model",
            "hf://org/model//a",
        ),
        *("hf://datasets/org", "hf://dataset/org/model", "hf://buckets/org/model"),
    ],
)
def test_a_malformed_name_is_refused_unasked(hub, folder, cli, typed):
    for arguments in (["out.gguf"], ["--to", "gguf"]):
        assert "hf://ORG/NAME" in cli(typed, *arguments, status=2).err
    assert not hub.requests


@pytest.mark.parametrize("revision", ["a#b", "a%3Fb", "v%2F1", "100%25"])
def test_an_odd_revision_stays_the_same_in_every_part_of_a_job(hub, folder, revision):
    write(tensors := weights(1, seed=3), (other := hub.commit(unquote(revision))) / "model.safetensors")
    (other / "config.json").write_text('{"model_type": "gpt2"}')
    convert.convert(f"{REPOSITORY}@{revision}", "copy", verify=True)
    assert_same(tensors_in("copy/model.safetensors"), tensors)


@pytest.mark.parametrize("endpoint", ["http://[", "nowhere", ""])
def test_a_malformed_endpoint(hub, url, refused, monkeypatch, endpoint):
    monkeypatch.setenv("HF_ENDPOINT", endpoint)
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", endpoint)
    assert "HF_ENDPOINT" in refused(REPOSITORY)
    assert_same(converted(url), weights())


@pytest.mark.parametrize("kind", ["model", "dataset", "space"])
def test_we_ask_what_the_hubs_own_client_asks(hub, folder, kind):
    import huggingface_hub

    def serve_as_a_model(request, reply):
        return hub.answer(
            replace(request, path=request.path.replace(f"/api/{kind}s", "/api/models").removeprefix(f"/{kind}s"))
        )

    hub.tamper, hub.branches["v/1"] = serve_as_a_model, folder.name
    api = huggingface_hub.HfApi(hub.url, token=False)
    api.repo_info("org/model", revision="v/1", repo_type=kind, files_metadata=True)
    theirs = hub.requests[-1]
    link = huggingface_hub.hf_hub_url("org/model", "model.safetensors", repo_type=kind, revision=folder.name)
    hub.reset()
    converted(f"hf://{kind}s/org/model@v%2F1/model.safetensors")
    listing, file = hub.requests
    assert (listing.path, listing.query.lower()) == (theirs.path, theirs.query.lower())
    assert hub.url + file.path == link
