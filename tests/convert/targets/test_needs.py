"""Small things that a loader needs of a file, without which it aborts or draws nothing."""

from pathlib import Path

import numpy as np
import pytest
import torch

import convert
from tests.support import Gguf, assert_same, converted, saved, seeded, tensors_in

D = "model.diffusion_model."
SCHEDULE = torch.cumprod(1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2, 0)
SD1 = {f"{D}input_blocks.1.1.proj_in.weight": seeded(8, 256)}
SDXL = SD1 | {f"{D}label_emb.0.0.weight": seeded(8, 8)}
WAN = {"blocks.0.cross_attn.norm_k.weight": seeded(8), "blocks.0.self_attn.q.weight": seeded(8, 256)}
UMT5 = {
    f"encoder.block.{number}.layer.0.SelfAttention.{name}.weight": seeded(8, 256)
    for number in (0, 1)
    for name in ("q", "relative_attention_bias")
}
TOKENIZER = b"\n" + bytes(range(256))


@pytest.mark.parametrize("target", ["auto", "none", "sd.cpp", "comfyui"])
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8_e4m3"])
def test_a_schedule_is_never_narrowed(target, dtype):
    settings = {"alphas_cumprod": SCHEDULE, "edm_vpred.sigma_max": torch.tensor(120.3), "v_pred": torch.tensor([])}
    found = converted(saved(SD1 | settings), type=dtype, target=target, verify=True)
    assert_same({name: found[name] for name in settings}, settings)


def test_a_schedule_that_came_rounded_to_one_is_left_to_sdcpp():
    source = saved(SD1 | {"alphas_cumprod": SCHEDULE.bfloat16()})
    assert "alphas_cumprod" in converted(source) and "alphas_cumprod" not in converted(source, target="sd.cpp")


@pytest.mark.parametrize("options", [[], ["--type", "bf16"], ["--type", "q8_0", "--target", "comfyui"]])
def test_sampling_markers_are_f32_where_each_loader_looks(cli, options):
    markers = {"v_pred": torch.tensor([]), "ztsnr": torch.tensor([]), "edm_mean": seeded(1, 4, 1, 1)}
    markers |= {"edm_std": seeded(1, 4, 1, 1), "edm_vpred.sigma_min": torch.tensor(0.5)}
    cli(saved(SDXL | {name: x.bfloat16() for name, x in markers.items()}), "out.gguf", "--verify", *options)
    types = Gguf("out.gguf").types
    assert {types[prefix + name] for prefix in ("", D) for name in markers} == {"F32"}
    cli("verify", "in.pth", "out.gguf")
    cli("out.gguf", "again.gguf")
    assert Gguf("again.gguf").types == types
    cli("out.gguf", "unet.gguf", "--only", "diffusion-model")
    assert sorted(Gguf("unet.gguf").types) == sorted(name.removeprefix(D) for name in SDXL | markers)


@pytest.mark.parametrize("options", [{}, {"type": "bf16"}, {"type": "f16"}])
@pytest.mark.parametrize("out", ["out.gguf", "out.safetensors"])
def test_ltx2_registers_are_f32(options, out):
    name = "video_embeddings_connector.learnable_registers"
    shapes = {
        name: (128, 3840),
        "adaln_single.emb.timestep_embedder.linear_1.bias": (8,),
        "audio_adaln_single.linear.bias": (8,),
    }
    source = saved({name: seeded(*shape).bfloat16() for name, shape in shapes.items()})
    report = convert.convert(source, out, target="sd.cpp", **options)
    assert report.model == "LTX-2 diffusion model" and report.tensors[0].type == "F32"


@pytest.mark.parametrize("options", [[], ["--type", "q8_0"]])
def test_wan_animate_holds_its_motion_encoder_as_raw_parameters(cli, options):
    raw = {
        "motion_encoder.enc.fc.0.weight": seeded(512, 512),
        "motion_encoder.enc.net_app.convs.0.0.weight": seeded(8, 3, 1, 1),
    }
    cli(saved({name: x.bfloat16() for name, x in (WAN | raw).items()}), "out.gguf", *options)
    out = Gguf("out.gguf")
    assert out.types["blocks.0.self_attn.q.weight"] == ("Q8_0" if options else "BF16")
    for name, x in raw.items():
        assert out.types[name] == "F32" and np.array_equal(out.values(name), x.bfloat16().float())


@pytest.mark.parametrize("options", [[], ["--type", "q8_0"]])
def test_an_integer_alpha_becomes_f32(cli, options):
    lora = {"lora_unet_a.lora_up.weight": seeded(4, 4), "lora_unet_a.lora_down.weight": seeded(4, 4)}
    cli(saved(lora | {"lora_unet_a.alpha": torch.tensor(16)}), "out.gguf", "--verify", *options)
    out = Gguf("out.gguf")
    assert out.types["lora_unet_a.alpha"] == "F32" and out.values("lora_unet_a.alpha") == [16]


@pytest.mark.parametrize("target", ["auto", "sd.cpp", "comfyui"])
def test_a_tokenizer_keeps_its_bytes(cli, target):
    tensor = torch.tensor(list(TOKENIZER), dtype=torch.uint8)
    cli(saved(UMT5 | {"spiece_model": tensor}), "out.gguf", "--type", "q8_0", "--target", target, "--verify")
    assert Gguf("out.gguf").tensors["spiece_model"].data.tobytes() == TOKENIZER
    cli("verify", "in.pth", "out.gguf", "--target", target)
    assert converted("out.gguf")["spiece_model"].numpy().tobytes() == TOKENIZER
    assert torch.equal(converted("in.pth", target=target, type="f16")["spiece_model"], tensor)


def test_a_tokenizer_is_added_from_its_own_file(cli, refused):
    Path("spiece.model").write_bytes(TOKENIZER)
    cli(saved(UMT5), "out.safetensors", "--tokenizer", "spiece.model", "--verify")
    assert tensors_in("out.safetensors")["spiece_model"].numpy().tobytes() == TOKENIZER
    Path("tokenizer.json").write_text("{}")
    Path("empty.model").write_text("")
    for wrong in ("tokenizer.json", "empty.model"):
        assert "give its spiece.model" in refused("in.pth", "--tokenizer", wrong)
    assert "this is: Wan" in refused(saved(WAN), "--tokenizer", "spiece.model")


@pytest.mark.parametrize(
    ("in_layer", "beside", "label"),
    [
        (["self_attn.q_norm.weight"], [], "qwen3"),
        (["self_attn.k_proj.bias"], ["visual.merger.ln_q.weight"], "qwen2vl"),
        (["self_attn.q_norm.weight"], ["model.visual.merger.norm.weight"], "qwen3vl"),
        (["post_feedforward_layernorm.weight"], [], "qwen3"),
        ([], [], "qwen3"),  # Mistral's, whose Q and K `llama` would reorder
    ],
)
@pytest.mark.parametrize("home", ["model.", "", "model.language_model.", "language_model.model."])
def test_a_language_model_has_a_label_and_a_table_that_stays_packed(cli, in_layer, beside, label, home):
    matrices = ["embed_tokens", "layers.0.self_attn.q_proj", "layers.0.mlp.gate_proj", "layers.0.mlp.down_proj"]
    weights = {f"{home}{name}.weight": seeded(8, 256) for name in matrices}
    weights |= {name: seeded(8) for name in (*(f"{home}layers.0.{name}" for name in in_layer), *beside)}
    cli(saved(weights), "out.gguf", "--type", "q4_k_m")
    out = Gguf("out.gguf")
    assert out.fields["general.architecture"] == label
    assert [out.types[f"model.{name}.weight"] for name in matrices] == ["Q5_0", "Q4_K", "Q4_K", "Q6_K"]


def test_fp8_for_comfyui_is_for_the_blocks_linear_layers():
    others = {"text_embedding.0.weight": seeded(8, 8), "blocks.0.modulation": seeded(1, 6, 8)}
    found = converted(saved(WAN | others), type="f8_e4m3", target="comfyui")
    assert [name for name, x in found.items() if x.dtype != torch.float32] == ["blocks.0.self_attn.q.weight"]


@pytest.mark.parametrize(("shape", "is_warned"), [((4, 256), False), ((4, 64), True), ((4, 5), True), ((256,), True)])
def test_a_type_that_no_tensor_took_is_a_warning(shape, is_warned):
    report = convert.convert(saved({"a": seeded(*shape)}), "out.gguf", type="q4_k_m")
    assert any("no tensor took --type q4_k_m" in warning for warning in report.warnings) == is_warned


def test_mistral_small_gets_llama_cpps_order_of_rows(cli):
    rows = {"self_attn.q_proj": 4096, "self_attn.k_proj": 1024, "self_attn.v_proj": 1024, "mlp.gate_proj": 8}
    weights = {f"model.layers.0.{name}.weight": seeded(count, 96).half() for name, count in rows.items()}
    cli(saved(weights | {"model.embed_tokens.weight": seeded(2, 5120)}), "out.gguf", "--verify")
    out = Gguf("out.gguf")
    assert out.fields["general.architecture"] == "llama"
    for letter in "qk":
        # As ComfyUI-GGUF undoes it.
        found = out.values(f"blk.0.attn_{letter}.weight").reshape(-1, 64, 2, 96).swapaxes(1, 2).reshape(-1, 96)
        assert np.array_equal(found, weights[f"model.layers.0.self_attn.{letter}_proj.weight"])
    assert np.array_equal(out.values("blk.0.attn_v.weight"), weights["model.layers.0.self_attn.v_proj.weight"])
    cli("out.gguf", "again.gguf")
    assert Path("again.gguf").read_bytes() == Path("out.gguf").read_bytes()
