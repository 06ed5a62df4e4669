"""What stable-diffusion.cpp and ComfyUI-GGUF need, checked on the written file."""

import gguf
import numpy as np
import pytest
import torch

import convert
from tests.support import Gguf, assert_same, converted, saved, seeded, write_gguf

D, CLIP = "model.diffusion_model.", "cond_stage_model.transformer.text_model."
BLOCK = f"{D}input_blocks.1.1.transformer_blocks.0."
LINEAR = (8, 256)
# Each tensor's shape, and its type under q4_k_m; None is dropped.
SD1 = {
    f"{BLOCK}attn1.to_q.weight": (LINEAR, "Q4_K"),
    f"{BLOCK}attn1.to_v.weight": (LINEAR, "Q6_K"),
    f"{BLOCK}ff.net.2.weight": (LINEAR, "Q6_K"),
    f"{BLOCK}attn1.to_k.weight": ((8, 320), "Q5_0"),
    f"{BLOCK}norm1.weight": ((2048,), "F32"),
    f"{BLOCK}ff.net.2.bias": ((256,), "F32"),
    f"{D}input_blocks.1.1.proj_in.weight": ((256, 256, 1, 1), "F16"),
    f"{D}time_embed.0.weight": (LINEAR, "F16"),
    f"{CLIP}embeddings.token_embedding.weight": ((8, 768), "Q5_0"),
    f"{CLIP}embeddings.position_embedding.weight": ((77, 768), "F32"),
    "first_stage_model.decoder.conv_in.weight": ((4, 4, 3, 3), "F16"),
    "alphas_cumprod": ((1000,), "F32"),
    "v_pred": ((0,), "F32"),
    "edm_vpred.sigma_max": ((), "F32"),
    "betas": ((1000,), None),
    "sqrt_alphas_cumprod": ((1000,), None),
    "model_ema.diffusion_modelout2weight": (LINEAR, None),
    f"{CLIP}embeddings.position_ids": ((1, 77), None),
}
WAN = {
    "blocks.0.cross_attn.norm_k.weight": ((256,), "F32"),
    "blocks.0.self_attn.q.weight": (LINEAR, "Q4_K"),
    "blocks.0.self_attn.v.weight": (LINEAR, "Q6_K"),
    "blocks.0.modulation": ((1, 6, 256), "F32"),
    "img_emb.emb_pos": ((1, 1100, 256), "F32"),
    "patch_embedding.weight": ((256, 16, 1, 2, 2), "F16"),
    "text_embedding.2.weight": (LINEAR, "F16"),
    "head.head.weight": (LINEAR, "F16"),
}
FLUX = {
    "double_blocks.0.img_attn.qkv.weight": (LINEAR, "Q5_K"),
    "double_blocks.0.img_attn.proj.weight": (LINEAR, "Q4_K"),
    "double_blocks.0.img_attn.norm.key_norm.scale": ((128,), "F32"),
    "double_blocks.0.tiny.weight": ((4, 256), "F32"),
    **dict.fromkeys(("img_in.weight", "guidance_in.in_layer.weight", "final_layer.linear.weight"), (LINEAR, "F16")),
}
QWEN = {
    "transformer_blocks.0.img_mod.1.weight": (LINEAR, "Q5_K"),
    "transformer_blocks.1.img_mod.1.weight": (LINEAR, "Q4_K"),
    "transformer_blocks.1.img_mlp.net.2.weight": (LINEAR, "Q6_K"),
    "proj_out.weight": (LINEAR, "F16"),
}
Z_IMAGE = {
    "cap_embedder.0.weight": ((256,), "F32"),
    "x_pad_token": ((1, 2048), "F32"),
    "noise_refiner.0.attention.qkv.weight": (LINEAR, "F16"),
}
SD3 = {"joint_blocks.0.x_block.attn.qkv.weight": (LINEAR, "Q5_K"), "pos_embed": ((1, 1100, 256), "F16")}
LTX = {
    "adaln_single.emb.timestep_embedder.linear_2.weight": (LINEAR, "F16"),
    "transformer_blocks.0.scale_shift_table": ((6, 256), "F32"),
}
HIDREAM = {
    "caption_projection.0.linear.weight": (LINEAR, "F16"),
    "double_stream_blocks.0.block.ff_i.gate.weight": (LINEAR, "F32"),
}
T5 = {
    "shared.weight": (LINEAR, "Q5_0"),
    "encoder.embed_tokens.weight": (LINEAR, None),
    "encoder.block.0.layer.0.SelfAttention.q.weight": (LINEAR, "Q4_K"),
}
LORA = {
    "lora_unet_a.lora_down.weight": (LINEAR, "F16"),
    "lora_unet_a.lora_up.weight": ((256, 8), "F16"),
    "lora_unet_a.alpha": ((), "F32"),
}
LABELLED = [
    ("sd1", SD1),
    ("wan", WAN),
    ("flux", FLUX),
    ("qwen_image", QWEN),
    ("lumina2", Z_IMAGE),
    ("sd3", SD3),
    ("ltxv", LTX),
    ("hidream", HIDREAM),
    ("t5encoder", T5),
    (None, LORA),
    (None, {"emb_params": ((2, 768), "F32")}),
]


def weights(table, prefix=""):
    return {prefix + name: seeded(*shape, seed=len(name)) for name, (shape, _) in table.items()}


@pytest.mark.parametrize(("label", "table"), LABELLED, ids=[label for label, _ in LABELLED])
def test_types_shapes_and_label(cli, label, table):
    cli(saved(weights(table)), "out.gguf", "--type", "q4_k_m", "--verify")
    out = Gguf("out.gguf")
    assert out.types == {name: dtype for name, (_, dtype) in table.items() if dtype}
    assert out.fields.get("general.architecture") == label and "general.file_type" in out.fields
    # Nothing is reshaped, leading axes of size 1 stay, and a scalar is [1].
    assert all(shape == (table[name][0] or (1,)) for name, shape in out.shapes.items() if len(table[name][0]) < 5)
    cli("verify", "in.pth", "out.gguf")


def test_the_summary(cli):
    said = cli(
        saved({"state_dict": weights(SD1) | {"mask": torch.ones(2).bool()}}), "my model.gguf", "--type", "q4_k_m"
    ).err
    assert "model: SD 1" in said and "betas, sqrt_alphas_cumprod (2 tensors, 8.0 kB" in said and "mask" in said
    assert "stable-diffusion.cpp: no; this SD 1 lacks" in said and "sd-cli" not in said
    assert Gguf("my model.gguf").fields["general.file_type"] == gguf.LlamaFileType.MOSTLY_Q4_K_M


def test_the_target_can_be_turned_off_or_forced(cli):
    source = saved(tensors := weights(SD1))
    cli(source, "out.gguf", "--target", "none")
    assert list(Gguf("out.gguf").types) == list(tensors) and "general.architecture" not in Gguf("out.gguf").fields
    assert_same(converted(source), tensors)
    assert_same(converted(source, target="sd.cpp"), {name: x for name, x in tensors.items() if SD1[name][1]})


def test_five_axes_are_merged_recorded_and_restored(cli):
    cli(saved(tensors := weights(WAN, D)), "out.gguf")
    out, name = Gguf("out.gguf"), f"{D}patch_embedding.weight"
    assert out.shapes[name] == (256 * 16, 1, 2, 2) and out.fields[f"comfy.gguf.orig_shape.{name}"] == [256, 16, 1, 2, 2]
    assert out.reader.fields[f"comfy.gguf.orig_shape.{name}"].types[1] == gguf.GGUFValueType.INT32
    assert_same(converted("out.gguf"), tensors)


def test_a_prefix_that_neither_loader_removes_is_removed(cli):
    cli(saved(weights(FLUX, "net.")), "out.gguf")
    assert list(Gguf("out.gguf").types) == list(FLUX)


def test_bf16_is_only_for_linear_weights(cli):
    cli(saved({name: x.bfloat16() for name, x in weights(WAN).items()}), "out.gguf", "--type", "bf16")
    expected = {name: "BF16" if shape == LINEAR else dtype for name, (shape, dtype) in WAN.items()}
    assert Gguf("out.gguf").types == expected
    assert "widened without loss" in cli("in.pth", "kept.gguf", "--verify").err
    assert Gguf("kept.gguf").types == {name: "BF16" if len(shape) < 3 else "F32" for name, (shape, _) in WAN.items()}


def test_a_name_is_never_shortened(cli, refused):
    cli(saved(weights(FLUX) | {"n" * 159: seeded(1)}), "out.gguf")
    assert "n" * 159 in Gguf("out.gguf").types
    assert "159 bytes" in refused(saved(weights(FLUX) | {"n" * 160: seeded(1)}), out="long.gguf")


@pytest.mark.parametrize(
    ("mix", "expected"),
    [
        ("q3_k_s", "333333"),
        ("q3_k_m", "554443"),
        ("q3_k_l", "555453"),
        ("q4_k_s", "555454"),
        ("q4_k_m", "666564"),
        ("q5_k_s", "555555"),
        ("q5_k_m", "666665"),
    ],
)
def test_mixes(mix, expected):
    names = ["0.to_v", "1.to_v", "2.to_v", "0.attn.qkv", "0.ffn.2", "0.to_q"]
    source = saved({f"double_blocks.{name}.weight": seeded(*LINEAR) for name in names})
    assert "".join(t.type[1] for t in convert.convert(source, "out.gguf", type=mix, dry_run=True).tensors) == expected


def test_a_llama_cpp_file_stays_one(cli):
    def fill(writer):
        writer.add_token_list(["a", "b"])

    types = {"token_embd": "Q4_K", "blk.0.attn_q": "Q4_K", "blk.0.ffn_gate_inp": "F32", "output": "Q6_K"}
    source = write_gguf("in.gguf", {f"{name}.weight": np.ones(LINEAR, np.float32) for name in types}, "llama", fill)
    cli(source, "out.gguf", "--type", "q4_k_m")
    out = Gguf("out.gguf")
    assert list(out.types.values()) == list(types.values())
    assert (out.fields["general.architecture"], out.fields["tokenizer.ggml.tokens"]) == ("llama", ["a", "b"])
    cli(source, "tied.gguf", "--type", "q4_k_m", "--exclude", "output.weight")
    assert Gguf("tied.gguf").types["token_embd.weight"] == "Q6_K"
