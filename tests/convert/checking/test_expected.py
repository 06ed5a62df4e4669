"""Outputs as an earlier release wrote them: with fewer names translated, and other weights raised in a mix."""

import json
from pathlib import Path

import pytest
from safetensors.torch import save_file

from tests import diffusers_models
from tests.support import Gguf, flip, saved, seeded

MLP = {f"layers.{number}.mlp.down_proj.weight": seeded(8, 256, seed=number) for number in range(2)}
MLP |= {"layers.0.mlp.up_proj.weight": seeded(64, 256)}


@pytest.fixture
def verdict(cli):
    return lambda *options, status=0: json.loads(
        cli("verify", "in.pth", "out.gguf", *options, "--json", status=status).out
    )


def damage(name):
    flip("out.gguf", Gguf("out.gguf").tensors[name].data.tobytes(), mask=0xFF)


def test_names_that_were_not_translated(cli, verdict):
    cli(saved(diffusers_models.flux(width=64)), "out.gguf", "--target", "none", "--type", "q8_0")
    for options in ((), ("--type", "q8_0"), ("--target", "sd.cpp")):
        assert "the input's own names" in verdict(*options)["warnings"][0]
    assert not verdict("--target", "none")["warnings"]
    assert not verdict("--type", "f16", status=1)["ok"]
    assert verdict("--exclude", "proj_out.bias", status=1)["missing"]
    damage("proj_out.bias")
    assert verdict(status=1)["tensors"][0]["name"] == "proj_out.bias"


@pytest.mark.parametrize("only", [(), ("--only", "diffusion-model")])
def test_a_pipeline_that_was_joined_untranslated(cli, only):
    flux, prefix = diffusers_models.flux(width=64), "" if only else "model.diffusion_model."
    Path("pipe/transformer").mkdir(parents=True)
    save_file(flux, "pipe/transformer/diffusion_pytorch_model.safetensors")
    cli(saved({prefix + name: x for name, x in flux.items()}), "out.gguf", "--target", "none", "--type", "q8_0")
    for options in ((), ("--type", "q8_0")):
        assert "the input's own names" in cli("verify", "pipe", "out.gguf", *only, *options).err
    damage(f"{prefix}proj_out.bias")
    assert "proj_out.bias" in cli("verify", "pipe", "out.gguf", *only, "--json", status=1).out


def test_a_family_that_was_not_known(cli, verdict):
    signs = ("visual_transformer_blocks.0.cross_attention.key_norm", "pooled_text_embeddings.norm")
    kandinsky = {f"{name}.weight": seeded(32) for name in signs} | {"out_layer.out_layer.weight": seeded(64, 256)}
    cli(saved(kandinsky | MLP), "out.gguf", "--target", "none", "--type", "q8_0")
    assert "other types for out_layer.out_layer.weight" in verdict("--type", "q8_0")["warnings"][0]
    damage("out_layer.out_layer.weight")
    assert not verdict("--type", "q8_0", status=1)["ok"]


def test_a_mix_that_raised_other_weights(cli, verdict):
    cli(saved(MLP), "out.gguf", "--type", "q4_k_m", "--tensor-type-rules", "down_proj=q4_k")
    assert "other types for layers.0.mlp.down_proj.weight" in verdict("--type", "q4_k_m")["warnings"][0]
    for options in (("--type", "q4_k_s"), ("--type", "q5_k_m"), ("--type", "q4_k_m", "--tensor-type-rules", "up=q4_k")):
        assert "its type is Q4_K" in verdict(*options, status=1)["tensors"][0]["problem"]


def test_a_weight_that_is_not_quantized_is_no_other_mix(cli, verdict):
    cli(saved(MLP), "out.gguf", "--type", "q4_k_m", "--tensor-type-rules", "down_proj=f16")
    assert "its type is F16" in verdict("--type", "q4_k_m", status=1)["tensors"][0]["problem"]
