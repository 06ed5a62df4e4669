"""ComfyUI's formats, against comfy-kitchen."""

import json

import pytest
import torch
from safetensors.torch import save_file

from tests.readers.schemes.layers import KITCHEN, assert_close, assert_decodes, kitchen_layer, label
from tests.support import assert_same, converted, seeded

WEIGHT = seeded(160, 512) * seeded(160, 1, seed=1).exp() / 50


def in_header(tensors, layer="l"):
    marker = json.loads(bytes(tensors.pop("l.comfy_quant").tolist()))
    return {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": {layer: marker}})}


@pytest.mark.parametrize("name", KITCHEN)
def test_a_marker_is_a_tensor_or_in_the_header(name):
    tensors, true = kitchen_layer(WEIGHT, name)
    assert_decodes(tensors, true, f"ComfyUI {name}")
    assert_decodes(tensors, true, f"ComfyUI {name}", metadata=in_header(tensors))


@pytest.mark.parametrize(
    ("name", "options", "marker"),
    [
        ("int8", {"per_channel": False}, {}),
        ("int8_convrot", {"convrot_groupsize": 64}, {"convrot_groupsize": 64}),
        ("w4a4", {"convrot_groupsize": 16}, {"params": {"convrot_groupsize": 16}}),
        ("w4a8", {"group_size": 32}, {"group_size": 32}),
        ("w4a8", {"codebook": False, "scale_dtype": torch.float32}, {}),
        ("w4a8", {"symmetric": False}, {}),
    ],
)
def test_settings(name, options, marker):
    assert_decodes(*kitchen_layer(WEIGHT, name, marker=marker, **options), f"ComfyUI {name}")


@pytest.mark.parametrize("name", ["nvfp4", "mxfp8"])
def test_the_bias_tells_how_many_rows_are_padding(name):
    tensors, true = kitchen_layer(WEIGHT[:150, :96].contiguous(), name)
    assert_decodes(tensors | {"l.bias": seeded(150)}, true, f"ComfyUI {name}")


def test_a_scale_of_the_input_is_folded_in():
    tensors, true = kitchen_layer(WEIGHT, "nvfp4")
    assert_decodes(tensors | {"l.pre_quant_scale": seeded(512)}, true * seeded(512), "ComfyUI nvfp4")


@pytest.mark.parametrize("name", ["fp8", "mxfp8", "nvfp4", "int8_convrot", "w4a4"])
def test_a_bank_of_experts(name):
    (first, one), (second, other) = kitchen_layer(WEIGHT, name), kitchen_layer(WEIGHT.flip(0) * 3, name)
    bank = {key: torch.stack([first[key], second[key]]) for key in first} | {"l.comfy_quant": first["l.comfy_quant"]}
    assert_decodes(bank, torch.stack([one, other]), f"ComfyUI {name}")


def test_a_marker_without_a_format():
    tensors, true = kitchen_layer(WEIGHT, "int8_convrot")
    tensors["l.comfy_quant"] = label({"convrot": True, "convrot_groupsize": 256, "per_row": True})
    assert_decodes(tensors, true, "scaled int8")


@pytest.mark.parametrize("recorded", ["l", "model.diffusion_model.l"])
def test_a_marker_in_the_header_follows_its_layer_out_of_a_subtree(recorded):
    tensors, true = kitchen_layer(WEIGHT, "int8_convrot")
    metadata = in_header(tensors, recorded)
    save_file({f"model.diffusion_model.{name}": x for name, x in tensors.items()}, "in.safetensors", metadata)
    save_file(converted("in.safetensors", key="model.diffusion_model"), "part.safetensors")
    assert_close(converted("part.safetensors", type="f32")["l.weight"], true)


@pytest.mark.parametrize(
    ("name", "change", "metadata", "cause"),
    [
        ("w4a4", {"l.comfy_quant": label({"format": "svdquant_w4a4"})}, None, "'svdquant_w4a4'"),
        ("int8", {"l.comfy_quant": torch.ones(8, dtype=torch.uint8)}, None, "marker is no JSON"),
        ("int8", {"l.comfy_quant": label({"convrot": True, "convrot_groupsize": 128})}, None, "rotation of 128"),
        ("int8", {"l.weight_scale": seeded(7)}, None, "do not fit"),
        ("int8", {"l.weight_smooth": seeded(512)}, None, "weight_smooth"),
        ("nvfp4", {"l.weight_scale_2": None}, None, "weight_scale_2 is missing"),
        ("nvfp4", {}, {"quantization_config": '{"quant_method": "modelopt"}'}, "--dialect comfyui"),
        ("int8_convrot", {"l.comfy_quant": None}, {"_quantization_metadata": '{"layers": {"x.l": {}}}'}, "lacks it"),
    ],
)
def test_a_layer_in_doubt_is_only_copied(refused, name, change, metadata, cause):
    tensors = {key: x for key, x in (kitchen_layer(WEIGHT, name)[0] | change).items() if x is not None}
    save_file(tensors, "in.safetensors", metadata)
    assert cause in refused("in.safetensors", "--type", "f16")
    assert_same(converted("in.safetensors"), tensors)
