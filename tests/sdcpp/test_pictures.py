"""Pictures from random weights are noise, but noise that depends on every layer."""

import contextlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import convert
from convert.mixes import REQUESTS
from tests.sdcpp import networks
from tests.support import finished, saved, seeded

pytestmark = pytest.mark.sdcpp
LEAST_PSNR = {"f32": np.inf, "f16": 48, "q8_0": 33, "q4_k_m": 18}
GGUF_TYPES = [name for name, request in REQUESTS.items() if request.file_type is not None]


def draw(prompt="a lovely cat", is_video=False, **files):
    given = {name if name.endswith(("_dir", "_paths")) else f"{name}_path": file for name, file in files.items()}
    script = [sys.executable, Path(__file__).with_name("draw.py")]
    finished(
        json.dumps(given | {"prompt": prompt, "is_video": is_video}, default=str),
        "picture.npy",
        command=script,
        errors="replace",
    )
    picture = np.load("picture.npy").astype(float)
    assert picture.std() > 5, "a blank picture"
    return picture


def psnr(found, expected):
    with np.errstate(divide="ignore"):
        decibels = 10 * np.log10(255**2 / np.square(found - expected).mean())
    print(f"PSNR {decibels:.1f} dB")
    return decibels


@pytest.fixture(autouse=True)
def gigabytes_removed(tmp_path):
    yield
    for path in tmp_path.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    yield (folder := tmp_path_factory.mktemp("models"))
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def pipeline(store):
    for folder, weights in (("unet", networks.unet), ("vae", networks.vae), ("text_encoder", networks.clip)):
        (store / "sd" / folder).mkdir(parents=True)
        name = "model" if folder == "text_encoder" else "diffusion_pytorch_model"
        save_file(weights(), store / "sd" / folder / f"{name}.safetensors")
    return store / "sd"


@pytest.fixture(scope="module")
def checkpoint(pipeline, store):
    """Under the original names. The first test shows that it is the same model as the folder."""
    convert.convert(pipeline, joined := store / "joined.safetensors")
    torch.save({"state_dict": load_file(joined), "epoch": 6}, store / "sd.ckpt")
    joined.unlink()
    return store / "sd.ckpt"


@pytest.fixture(scope="module")
def expected(checkpoint, store):
    with contextlib.chdir(store):
        return draw(model=checkpoint)


def test_a_diffusers_folder(cli, pipeline, expected):
    assert psnr(draw(model=pipeline), expected) == np.inf
    cli(pipeline, "out.gguf", "--type", "q8_0")
    assert psnr(draw(model="out.gguf"), expected) >= LEAST_PSNR["q8_0"]


def test_safetensors(cli, checkpoint, expected):
    cli(checkpoint, "out.safetensors")
    assert psnr(draw(model="out.safetensors"), expected) == np.inf


@pytest.mark.parametrize("name", GGUF_TYPES)
def test_gguf(cli, checkpoint, expected, name):
    cli(checkpoint, "out.gguf", "--type", name)
    assert psnr(draw(model="out.gguf"), expected) >= LEAST_PSNR.get(name, 15)  # an unrelated picture gets 11


def test_a_bf16_checkpoint(cli, checkpoint, expected):
    """Its schedule is the one that the program computes when a file has none, so the picture is the same."""
    schedule = torch.cumprod(1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000, dtype=torch.float64) ** 2, 0).float()
    weights = torch.load(checkpoint, mmap=True)["state_dict"]
    save_file(weights | {"alphas_cumprod": schedule}, "f32.safetensors")
    assert "stable-diffusion.cpp: yes" in cli("f32.safetensors", "bf16.safetensors", "--type", "bf16").err
    assert psnr(draw(model="bf16.safetensors"), expected) >= LEAST_PSNR["q8_0"]
    # As other tools write it, with the schedule rounded too.
    save_file(load_file("bf16.safetensors") | {"alphas_cumprod": schedule.bfloat16()}, "rounded.safetensors")
    assert "stable-diffusion.cpp: no" in cli("inspect", "rounded.safetensors").out
    assert "stable-diffusion.cpp: yes" in cli("rounded.safetensors", "out.gguf").err
    assert psnr(draw(model="out.gguf"), expected) >= LEAST_PSNR["q8_0"]


def test_split_and_joined_again(cli, checkpoint, expected):
    for part in ("diffusion-model", "vae", "clip_l"):
        cli(checkpoint, f"{part}.gguf", "--only", part)
    cli("diffusion-model.gguf", "joined.gguf", "--vae", "vae.gguf", "--clip_l", "clip_l.gguf")
    assert psnr(draw(model="joined.gguf"), expected) == np.inf
    # Each part replaces a spoiled one, so its flag must really load it.
    for part, prefix in (("diffusion_model", "model."), ("vae", "first_stage_model."), ("clip_l", "cond_stage_model.")):
        weights = torch.load(checkpoint, mmap=True)["state_dict"]
        save_file({n: (x * 0).half() if n.startswith(prefix) else x for n, x in weights.items()}, "spoiled.safetensors")
        found = draw(model="spoiled.safetensors", **{part: f"{part.replace('n_m', 'n-m')}.gguf"})
        assert psnr(found, expected) >= LEAST_PSNR["f16"], part


def test_an_sdxl_folder(cli, pipeline):
    shutil.copytree(pipeline, "xl", ignore=shutil.ignore_patterns("unet"), copy_function=os.symlink)
    saved(networks.unet_xl(), "xl/unet/diffusion_pytorch_model.fp16.bin")
    saved(networks.clip_g(), "xl/text_encoder_2/pytorch_model.bin")
    assert "model: SDXL" in cli("xl", "out.safetensors").err
    cli("xl", "out.gguf", "--type", "q8_0")
    assert psnr(draw(model="out.gguf"), draw(model="out.safetensors")) >= LEAST_PSNR["q8_0"]


def test_a_lora(cli, checkpoint, expected):
    lora = {}
    for name in ("attn1_to_v", "attn1_to_out_0"):
        layer = f"lora_unet_up_blocks_3_attentions_2_transformer_blocks_0_{name}"
        lora |= {f"{layer}.lora_down.weight": seeded(32, 320) / 8, f"{layer}.lora_up.weight": seeded(320, 32) / 2}
        lora[f"{layer}.alpha"] = torch.tensor(16.0)
    save_file(lora, "reference.safetensors")
    cli(saved(lora), "ours.gguf", "--type", "q8_0")
    ours, reference = (
        draw(f"a lovely cat<lora:{n}:1>", model=checkpoint, lora_model_dir=".") for n in ("ours", "reference")
    )
    assert psnr(ours, reference) >= 45 > 35 > psnr(ours, expected)


def peft_adapter(weights, layers):
    """A folder as PEFT saves it, whose alpha is only in its configuration."""
    tensors = {}
    for seed, layer in enumerate(name.removesuffix(".weight") for name in weights if re.search(layers, name)):
        rows, columns, *taps = weights[f"{layer}.weight"].shape
        down, up = seeded(4, columns, *taps, seed=seed), seeded(rows, 4, *[1] * len(taps), seed=seed + 1)
        tensors[f"base_model.model.{layer}.lora_A.weight"] = down / down[0].numel() ** 0.5
        tensors[f"base_model.model.{layer}.lora_B.weight"] = up / 16
    os.mkdir("adapter")
    save_file(tensors, "adapter/adapter_model.safetensors")
    Path("adapter/adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 32}))
    return "adapter"


@pytest.mark.parametrize("layers", [r"attn[12]\.to_(q|v|out\.0)\.weight", r"samplers\.0\.conv\.weight"])
def test_a_baked_lora_draws_as_one_applied_at_run_time(cli, pipeline, checkpoint, expected, layers):
    unet = load_file(pipeline / "unet/diffusion_pytorch_model.safetensors")
    adapter = peft_adapter(unet, layers)
    cli(checkpoint, "baked.safetensors", "--lora", f"{adapter}:0.8")
    assert "stable-diffusion.cpp: yes" in cli(adapter, "style.safetensors", "--target", "sd.cpp").err
    baked = draw(model="baked.safetensors")
    applied = draw("a lovely cat<lora:style:0.8>", model=checkpoint, lora_model_dir=".")
    assert psnr(baked, applied) >= 40 > 25 > psnr(baked, expected)


def test_an_embedding(cli, checkpoint):
    vectors = seeded(2, 768).half()
    os.mkdir("reference")
    save_file({"emb_params": vectors.float()}, "reference/style.safetensors")
    cli(saved({"string_to_token": {"*": torch.tensor(265)}, "string_to_param": {"*": vectors}}), "style.gguf")
    ours, reference, without = (
        draw("a cat, style", model=checkpoint, embedding_paths=paths)
        for paths in (["style.gguf"], ["reference/style.safetensors"], [])
    )
    assert psnr(ours, reference) == np.inf and psnr(ours, without) < 35


@pytest.mark.parametrize("out", ["out.safetensors", "out.gguf"])
def test_esrgan(cli, out):
    save_file(weights := networks.esrgan(), "reference.safetensors")
    cli(saved({"params_ema": weights}), out)
    found = draw(upscaler=out)
    assert found.shape == (96, 96, 3) and psnr(found, draw(upscaler="reference.safetensors")) == np.inf


@pytest.fixture(scope="module")
def companions(store):
    """Of Flux and SD3. Both run without T5."""
    save_file(networks.vae(16), store / "vae16.safetensors")
    save_file(networks.clip(), store / "clip.safetensors")
    return {"vae": store / "vae16.safetensors", "clip_l": store / "clip.safetensors"}


def test_flux(cli, companions):
    save_file(networks.flux(), "diffusers.safetensors")
    cli("diffusers.safetensors", "flux.safetensors", "--only", "diffusion-model")
    expected = draw(diffusion_model="flux.safetensors", **companions)
    for source in ("flux.safetensors", "diffusers.safetensors"):
        cli(source, "out.gguf", "--type", "q4_k_m", "--force")
        assert psnr(draw(diffusion_model="out.gguf", **companions), expected) >= LEAST_PSNR["q4_k_m"]
    cli("flux.safetensors", "all.gguf", "--type", "q8_0", *(f"--{part}={file}" for part, file in companions.items()))
    assert psnr(draw(model="all.gguf"), expected) >= LEAST_PSNR["q8_0"]


def test_flux_with_a_baked_lora(cli, companions):
    save_file(weights := networks.flux(), "diffusers.safetensors")
    # Without K, which the program would miss in diffusers' names, and with the layer whose halves trade places.
    adapter = peft_adapter(weights, r"(to_[qv]|add_v_proj|proj_mlp|ff\.net\.2|norm_out\.linear)\.weight")
    cli("diffusers.safetensors", "flux.safetensors", "--only", "diffusion-model")
    cli("flux.safetensors", "baked.safetensors", "--lora", adapter)
    assert "stable-diffusion.cpp: yes" in cli(adapter, "style.safetensors", "--target", "sd.cpp").err
    baked = draw(diffusion_model="baked.safetensors", **companions)
    applied = draw("a lovely cat<lora:style:1>", diffusion_model="flux.safetensors", lora_model_dir=".", **companions)
    assert psnr(baked, applied) >= 40 > 25 > psnr(baked, draw(diffusion_model="flux.safetensors", **companions))


def test_flux_from_scaled_fp8(cli, companions):
    save_file(networks.flux(), "diffusers.safetensors")
    cli("diffusers.safetensors", "flux.safetensors", "--only", "diffusion-model")
    true = load_file("flux.safetensors")
    scaled = true | {"scaled_fp8": torch.zeros(2, dtype=torch.float8_e4m3fn)}
    for name in (name for name in true if "_blocks." in name and name.endswith(".weight")):
        scale = scaled[name.replace(".weight", ".scale_weight")] = true[name].abs().max() / 448
        scaled[name] = (true[name] / scale).to(torch.float8_e4m3fn)
        true[name] = scaled[name].float() * scale
    save_file(true, "true.safetensors")
    cli(saved(scaled), "out.gguf", "--type", "q8_0")
    found = draw(diffusion_model="out.gguf", **companions)
    assert psnr(found, draw(diffusion_model="true.safetensors", **companions)) >= LEAST_PSNR["q8_0"]


def test_wan_in_bf16(cli):
    """It runs without its T5."""
    cli(saved(networks.wan_vae()), "vae.gguf")
    save_file(networks.wan(), "diffusers.safetensors")
    cli("diffusers.safetensors", "wan.safetensors", "--target", "sd.cpp")
    assert "-M vid_gen --diffusion-model wan.gguf" in cli("diffusers.safetensors", "wan.gguf").err
    found, expected = (
        draw(diffusion_model=out, vae="vae.gguf", is_video=True) for out in ("wan.gguf", "wan.safetensors")
    )
    assert psnr(found, expected) >= LEAST_PSNR["f16"]


def test_flux2_and_qwen3(cli):
    save_file(networks.vae(32), "vae.safetensors")
    cli(saved(networks.klein()), "klein.gguf")
    encoder = networks.qwen3()
    save_file({f"model.{name}": x for name, x in encoder.items()}, "qwen3.safetensors")
    tokenizer = {"spiece_model": torch.zeros(99, dtype=torch.uint8)}  # which the program has to pass over
    cli(saved(encoder | tokenizer), "qwen3.gguf", "--type", "q8_0")
    others = {"diffusion_model": "klein.gguf", "vae": "vae.safetensors"}
    found, expected = (draw(llm=llm, **others) for llm in ("qwen3.gguf", "qwen3.safetensors"))
    assert psnr(found, expected) >= LEAST_PSNR["q8_0"]
    assert psnr(found, expected) > psnr(draw("a bridge in the rain, at night", llm="qwen3.gguf", **others), expected)


def test_sd3(cli, companions):
    parts = companions | {"clip_g": saved(networks.clip_g(), "clip_g.bin")}
    cli(saved(networks.sd3()), "all.safetensors", *(f"--{part}={file}" for part, file in parts.items()))
    cli("in.pth", "out.gguf", "--type", "q8_0")
    cli("all.safetensors", "clip_g.gguf", "--only", "clip_g")
    found, expected = (
        draw(diffusion_model="out.gguf", clip_g="clip_g.gguf", **companions),
        draw(model="all.safetensors"),
    )
    assert psnr(found, expected) >= LEAST_PSNR["q8_0"]


@pytest.mark.parametrize("family", ["flux", "sd3"])
def test_diffusers_translates_the_original_names_back(family):
    from diffusers.loaders import single_file_utils

    weights = getattr(networks, family)()
    convert.convert(saved(weights), "original.safetensors", only="diffusion-model")
    back = getattr(single_file_utils, f"convert_{family}_transformer_checkpoint_to_diffusers")
    torch.testing.assert_close(back(load_file("original.safetensors")), weights, rtol=0, atol=0)


def test_guided_rounding_draws_nearer_to_the_original(cli, checkpoint, expected):
    found = {}
    for way in ("nearest", "auto"):
        rules = r"emb_layers\.1\.weight=q2_k"
        cli(checkpoint, f"{way}.gguf", "--type", "f16", "--tensor-type-rules", rules, "--rounding", way)
        found[way] = psnr(draw(model=f"{way}.gguf"), expected)
    assert found["auto"] > found["nearest"] + 6
