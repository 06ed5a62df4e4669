"""LoRAs for diffusion models that are more than two factors for each layer, against diffusers and plain sums."""

import json
from pathlib import Path

import diffusers
import pytest
import torch
from safetensors.torch import load_file, save_file

import convert
from tests.support import converted, saved, seeded

pytestmark = pytest.mark.filterwarnings("ignore")


def flux(in_channels=8):
    torch.manual_seed(0)
    sizes = {"num_layers": 1, "num_single_layers": 1, "attention_head_dim": 8, "num_attention_heads": 2}
    sizes |= {"joint_attention_dim": 8, "pooled_projection_dim": 8, "axes_dims_rope": (2, 2, 4)}
    return diffusers.FluxTransformer2DModel(in_channels=in_channels, out_channels=8, **sizes)


def original(state):
    """Under Black Forest Labs' names."""
    return converted(saved(state, "diffusers.pth"), target="sd.cpp")


def factors(module, rows, columns):
    down, up = seeded(2, columns, seed=1), seeded(rows, 2, seed=2)
    return {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": up}, up @ down


def lora(tensors):
    save_file(tensors, "style.safetensors")
    return "style.safetensors"


@pytest.mark.parametrize("names", [dict, original])
def test_fused_projections(names):
    before, fused = dict(flux().state_dict()), flux()
    fused.fuse_qkv_projections()
    tensors, after = {}, dict(before)
    for module, layer in fused.named_modules():
        if module.endswith("_qkv"):
            own, change = factors(f"transformer.{module}", *layer.weight.shape)
            tensors |= own
            pieces = ["add_q_proj", "add_k_proj", "add_v_proj"] if "added" in module else ["to_q", "to_k", "to_v"]
            keys = [f"{module.rpartition('.')[0]}.{piece}.weight" for piece in pieces]
            assert torch.equal(layer.weight, torch.cat([before[key] for key in keys]))
            after |= dict(zip(keys, (layer.weight.data + change).chunk(3), strict=True))
    assert len(tensors) == 6
    torch.testing.assert_close(converted(saved(names(before)), lora=lora(tensors)), names(after))


@pytest.mark.parametrize("factor", [2, 6])
def test_a_flux_lora_goes_into_the_first_columns_of_canny_and_fill(factor):
    before = original(flux(8 * factor).state_dict())
    tensors, change = factors("diffusion_model.img_in", 16, 8)
    found = converted(saved(before), lora=lora(tensors))["img_in.weight"]
    torch.testing.assert_close(found[:, :8], before["img_in.weight"][:, :8] + change)
    assert torch.equal(found[:, 8:], before["img_in.weight"][:, 8:])


def test_a_control_lora_widens_the_model(cli):
    before, scale = original(flux().state_dict()), "single_blocks.0.norm.key_norm.scale"
    tensors, change = factors("img_in", 16, 16)
    tensors |= {"img_in.lora_B.bias": seeded(16), scale: seeded(8)}
    assert "warning" not in cli(saved(before), "out.sft", "--lora", lora(tensors), "--verify").err
    wider = torch.cat([before["img_in.weight"], torch.zeros(16, 8)], dim=1) + change
    changed = {"img_in.weight": wider, "img_in.bias": before["img_in.bias"] + seeded(16), scale: seeded(8)}
    torch.testing.assert_close(load_file("out.sft"), before | changed)


def test_a_widened_folder_loads_as_the_one_that_diffusers_widens(cli):
    flux().save_pretrained("base")
    tensors, _ = factors("transformer.x_embedder", 16, 16)
    tensors["transformer.transformer_blocks.0.attn.norm_q.weight"] = seeded(8)
    assert "warning" not in cli("base", "merged", "--lora", lora(tensors)).err
    pipeline = diffusers.FluxControlPipeline(*[None] * 6, transformer=flux())
    pipeline.load_lora_weights(tensors)
    pipeline.fuse_lora(components=["transformer"])
    expected = {key.replace(".base_layer", ""): x for key, x in pipeline.transformer.state_dict().items()}
    found = diffusers.FluxTransformer2DModel.from_pretrained(Path("merged").resolve(), local_files_only=True)
    torch.testing.assert_close(dict(found.state_dict()), {key: x for key, x in expected.items() if "lora" not in key})


@pytest.mark.parametrize("module", ["double_blocks_0.img_attn.proj", "transformer_blocks_0_attn_to_out_0_"])
def test_kohyas_names_with_dots_left_in_or_an_underscore_at_the_end(module):
    before, name = original(flux().state_dict()), "double_blocks.0.img_attn.proj"
    tensors, change = factors(f"lora_unet_{module}", 16, 16)
    path = lora(tensors | factors("lora_unet_single_blocks_0_linear2", 16, 80)[0])
    torch.testing.assert_close(converted(saved(before), lora=path)[f"{name}.weight"], before[f"{name}.weight"] + change)
    assert f"diffusion_model.{name}.lora_up.weight" in converted(path, target="comfyui")


def test_respelling_heeds_the_configuration_too(cli, refused):
    def lora_with(**settings):
        header = {"lora_adapter_metadata": json.dumps({f"transformer.{key}": x for key, x in settings.items()})}
        save_file(factors("transformer.single_transformer_blocks.0.proj_out", 16, 80)[0], "in.safetensors", header)
        return "in.safetensors"

    assert "pissa" in refused(lora_with(init_lora_weights="pissa"), "--target", "comfyui")
    assert "warning: the LoRA's configuration has" in cli(lora_with(novel=1), "out.sft", "--target", "comfyui").err


def test_wans_differences_of_modulations():
    before = {"blocks.0.modulation": seeded(1, 6, 8), "head.modulation": seeded(1, 2, 8)}
    tensors = {f"diffusion_model.{name.removesuffix('modulation')}diff_m": x / 2 for name, x in before.items()}
    expected = {name: x * 1.25 for name, x in before.items()}
    torch.testing.assert_close(converted(saved(before), lora=f"{lora(tensors)}:0.5"), expected)


@pytest.mark.parametrize(
    ("module", "words"),
    [("blk.0.attn_v.weight", "llama.cpp"), ("model.layers.0.self_attn.v_proj", "mlx_lm.fuse")],
)
def test_other_programs_adapters_are_named(refused, module, words):
    tensors = {f"{module}.lora_a": seeded(2, 8), f"{module}.lora_b": seeded(8, 2)}
    assert words in refused(saved({"a.weight": seeded(8, 8)}), "--lora", lora(tensors))


def test_the_half_for_a_text_encoder_is_sent_there():
    unets, _ = factors("lora_unet_img_in", 16, 8)
    encoders, _ = factors("lora_te1_text_model_encoder_layers_0_mlp_fc1", 16, 8)
    path = lora(unets | encoders)
    (warning,) = convert.convert(saved(original(flux().state_dict())), "model.sft", lora=path).warnings
    assert "2 keys" in warning and warning.endswith("run the same --lora on that text encoder")
    encoder = saved({"text_model.encoder.layers.0.mlp.fc1.weight": seeded(16, 8)})
    (warning,) = convert.convert(encoder, "encoder.sft", lora=path).warnings
    assert warning.endswith("run the same --lora on that diffusion model")
