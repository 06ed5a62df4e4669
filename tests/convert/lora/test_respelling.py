"""Respelling loses no key, and leaves alone what a loader knows only by its keys."""

import pytest
import torch
from safetensors.torch import load_file, save_file

import convert
from tests.convert.lora.test_spellings import SPELLINGS, by_hand, factors
from tests.support import assert_same, converted, saved, seeded


def flux_lora(*layers):
    tensors = {"single_blocks.0.norm.key_norm.scale": seeded(4)}
    for layer in layers:
        tensors |= {f"{layer}.lora_A.weight": seeded(2, 128), f"{layer}.lora_B.weight": seeded(8, 2)}
        tensors |= {f"{layer}.lora_B.bias": seeded(8)}
    save_file(tensors, "lora.safetensors")
    return tensors


def test_a_control_lora_keeps_the_keys_that_comfyui_knows_it_by():
    tensors = flux_lora("img_in", "single_blocks.0.linear1")
    report = convert.convert("lora.safetensors", "out.safetensors", target="comfyui")
    assert_same(load_file("out.safetensors"), tensors)
    assert [entry.verdict for entry in report.loads_in] == ["no", "yes"]


def test_a_replaced_norm_gets_the_name_that_comfyui_looks_up():
    flux_lora("single_blocks.0.linear1")
    convert.convert("lora.safetensors", "out.safetensors", target="comfyui")
    leaves = "linear1.lora_down.weight", "linear1.lora_up.weight", "linear1.diff_b", "norm.key_norm.set_weight"
    assert set(load_file("out.safetensors")) == {f"diffusion_model.single_blocks.0.{leaf}" for leaf in leaves}


@pytest.mark.parametrize("spelling", ["diffusers", "OneTrainer", "ComfyUI"])
def test_krea_2_under_diffusers_names(spelling):
    layers = {
        "transformer_blocks.0.attn.to_gate": "blocks.0.attn.gate",
        "transformer_blocks.0.attn.to_out.0": "blocks.0.attn.wo",
        "transformer_blocks.0.ff.up": "blocks.0.mlp.up",
        "text_fusion.refiner_blocks.1.attn.to_q": "txtfusion.refiner_blocks.1.attn.wq",
        "text_fusion.projector": "txtfusion.projector",
    }
    base = {f"{layer}.weight": seeded(8, 8, seed=seed) for seed, layer in enumerate(layers.values())}
    pairs = factors(base)
    lora = SPELLINGS[spelling]({theirs: pairs[ours] for theirs, ours in layers.items()})
    torch.testing.assert_close(converted(saved(base), lora=lora), by_hand(base, pairs))
    convert.convert(lora, "ready.safetensors", target="comfyui")
    assert {f"diffusion_model.{layer}.alpha" for layer in pairs} < set(load_file("ready.safetensors"))
