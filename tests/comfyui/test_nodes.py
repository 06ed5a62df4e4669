"""Our nodes in ComfyUI's real server. It caches nothing, so every run reaches them."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import convert
from convert.cards.comfyui import Installation
from convert.cards.install import install_nodes
from tests.comfyui.conftest import checkout
from tests.comfyui.server import serving
from tests.convert.targets import hollow
from tests.sdcpp.networks import weights_of
from tests.support import relative_rmse, seeded

pytestmark = pytest.mark.comfyui

FLUX = "diffusion_models/flux.safetensors"
# In place of a card and of the text encoders; and a node that gives any value to any input, as many in the wild do.
HELPERS = """
import pathlib, torch, comfy.model_management as memory

card, ram = pathlib.Path("card"), memory.get_total_memory
memory.get_total_memory = lambda *given, **more: int(card.read_text()) if card.exists() else ram(*given, **more)

class Text:
    INPUT_TYPES = classmethod(lambda cls: {"required": {}})
    RETURN_TYPES, FUNCTION = ("CONDITIONING",), "run"
    run = lambda self: ([[torch.ones(1, 4, 4096), {"pooled_output": torch.ones(1, 768)}]],)

class Anything:
    INPUT_TYPES = classmethod(lambda cls: {"required": {"text": ("STRING",)}})
    RETURN_TYPES, FUNCTION = ("*",), "run"
    run = lambda self, text: (text,)

NODE_CLASS_MAPPINGS = {"Text": Text, "Anything": Anything}
"""


def furnish(base):
    for folder in ("models/diffusion_models", "models/checkpoints", "models/loras", "custom_nodes"):
        (base / folder).mkdir(parents=True)
    sizes = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2}
    save_file(weights_of("diffusers", "FluxTransformer2DModel", torch.bfloat16, **sizes), base / "theirs.safetensors")
    convert.convert(base / "theirs.safetensors", base / "models" / FLUX, target="comfyui")
    lora = {"lora_down.weight": seeded(4, 256) / 4, "lora_up.weight": seeded(256, 4, seed=1)}
    lora = {f"lora_unet_double_blocks_0_img_attn_proj.{name}": x for name, x in lora.items()}
    save_file(lora, base / "models/loras/style.safetensors")
    (base / "custom_nodes/ComfyUI-GGUF").symlink_to(checkout("COMFYUI_GGUF", "loader.py"))
    (base / "custom_nodes/helpers.py").write_text(HELPERS)
    install_nodes(Installation.at(str(base)))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    furnish(folder := tmp_path_factory.mktemp("ComfyUI"))
    return folder


@pytest.fixture(scope="module")
def server(base):
    with serving(checkout("COMFYUI", "comfy/sd.py"), base, "--cache-none") as running:
        yield running


@pytest.fixture
def own(base):
    yield base / "models/diffusion_models/ckpt-convert"
    shutil.rmtree(base / "models/diffusion_models/ckpt-convert", ignore_errors=True)


def node(kind, **inputs):
    return {"class_type": kind, "inputs": inputs}


def ours(**inputs):
    return node("CkptConvertLoad", **{"model": FLUX, "size": "q8_0"} | inputs)


def sampling(loader, **more):
    settings = {"seed": 1, "steps": 2, "cfg": 1, "sampler_name": "euler", "scheduler": "simple", "denoise": 1}
    links = {"model": ["model", 0], "positive": ["text", 0], "negative": ["text", 0], "latent_image": ["empty", 0]}
    return more | {
        "model": loader,
        "text": node("Text"),
        "empty": node("EmptySD3LatentImage", width=64, height=64, batch_size=1),
        "sampler": node("KSampler", **settings, **links),
        "saved": node("SaveLatent", samples=["sampler", 0], filename_prefix="latent"),
    }


def latent(base, result):
    assert result["status"]["status_str"] == "success", result["status"]
    return load_file(base / "output" / result["outputs"]["saved"]["latents"][0]["filename"])["latent_tensor"].numpy()


def failure(result):
    (message,) = (facts for kind, facts in result["status"]["messages"] if kind == "execution_error")
    return message["exception_message"].strip()


def files(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("size", ["my card", "q8_0", "int8_convrot"])
def test_it_samples_as_comfyuis_own_loaders_do_and_converts_once(server, base, own, size):
    plain = node("UNETLoader", unet_name="flux.safetensors", weight_dtype="default")
    patched = node("LoraLoaderModelOnly", model=["plain", 0], lora_name="style.safetensors", strength_model=0.8)
    without, expected = (latent(base, server.run(each)) for each in (sampling(plain), sampling(patched, plain=plain)))
    prompt = sampling(ours(size=size, lora_2="style.safetensors", strength_2=0.8))
    first, written = server.run(prompt), files(own)
    assert relative_rmse(latent(base, first), expected) < 0.2 * relative_rmse(without, expected)
    (summary,) = first["outputs"]["model"]["summary"]
    assert "Flux 1" in summary and "style.safetensors at 0.8" in summary and len(written) == 2
    again = server.run(prompt)
    assert files(own) == written and "nothing was converted" in again["outputs"]["model"]["summary"][0]


def test_a_model_that_fits_is_loaded_as_it_is(server, base, own):
    result = server.run(sampling(ours(size="my card")))
    assert latent(base, result).std() and not own.exists()


def test_a_bare_model_among_the_checkpoints(server, base, own):
    shutil.copyfile(base / "models" / FLUX, base / "models/checkpoints/tuned.safetensors")
    result = server.run(sampling(ours(model="checkpoints/tuned.safetensors", size="my card")))
    assert latent(base, result).std() and not own.exists()


def test_a_small_card_gets_a_gguf(server, base, own):
    (base / "card").write_text(str(1 << 30))
    result = server.run(sampling(ours(size="my card")))
    (base / "card").unlink()
    assert latent(base, result).std() and list(own.glob("flux-1GB-card-*.gguf"))
    assert "offload" in result["outputs"]["model"]["summary"][0]


def test_it_replaces_only_its_own_output(server, base, own):
    server.run(sampling(ours()))
    (output,), before = own.glob("*.gguf"), files(own)
    os.utime(base / "models" / FLUX)
    latent(base, server.run(sampling(ours())))
    assert files(own).keys() == before.keys() and files(own)[output] != before[output]
    output.unlink()
    output.write_text("mine")
    assert "is in the way" in failure(server.run(sampling(ours()))) and output.read_text() == "mine"


def test_a_cancel_leaves_nothing_behind(server, base, own):
    hollow.hollow(hollow.flux(), str(large := base / "models/diffusion_models/large.safetensors"))
    before = set((base / "models").rglob("*"))
    prompt = sampling(ours(model="diffusion_models/large.safetensors", size="q4_k_m"))
    number = server.start_and_hear_progress(prompt, "model")
    assert list(own.glob(".*.partial"))
    server.ask("/interrupt", {})
    assert server.result(number)["status"]["messages"][-1][0] == "execution_interrupted"
    assert set((base / "models").rglob("*")) == before
    large.unlink()


@pytest.mark.parametrize("slot", ["model", "size", "lora_1", "strength_1"])
def test_only_names_from_the_lists_are_taken(server, base, own, slot):
    outside = base / "theirs.safetensors"
    for text in (str(outside), "diffusion_models/../../theirs.safetensors", f"{server.url}/a.safetensors", "--force"):
        assert server.ask("/prompt", {"prompt": sampling(ours(**{slot: text}))})["node_errors"]
        linked = sampling(ours(**{slot: ["any", 0]}), any=node("Anything", text=text))
        assert repr(text) in failure(server.run(linked))
    assert not own.exists()


def test_an_error_is_our_sentence(server, base):
    (cut := base / "models/diffusion_models/cut.safetensors").write_bytes((base / "models" / FLUX).read_bytes()[:-9])
    with pytest.raises(convert.InputError) as expected:
        convert.convert(cut, "out.gguf")
    assert failure(server.run(sampling(ours(model="diffusion_models/cut.safetensors")))) == str(expected.value)


def test_a_command_that_has_moved(server, base):
    (base / "custom_nodes/ckpt-convert/command.json").write_text(json.dumps({"python": str(base / "gone")}))
    prompt = {"1": node("CkptConvertInspect", file=FLUX)}
    assert "install-node" in failure(server.run(prompt))
    install_nodes(Installation.at(str(base)))
    (summary,) = server.run(prompt)["outputs"]["1"]["summary"]
    assert all(words in summary for words in ("Flux 1", "comfyui: yes", "as q4_k_m")) and str(base) not in summary


def test_the_example_has_the_nodes_and_inputs_that_the_server_has(server, base):
    known = server.ask("/object_info")
    (name,) = server.ask("/workflow_templates")["ckpt-convert"]
    for each in json.loads(Path(base, f"custom_nodes/ckpt-convert/example_workflows/{name}.json").read_text())["nodes"]:
        assert {slot["name"] for slot in each["inputs"]} <= known[each["type"]]["input"]["required"].keys()
        assert [slot["type"] for slot in each["outputs"]] == known[each["type"]]["output"][: len(each["outputs"])]
