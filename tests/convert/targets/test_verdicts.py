"""`loads_in`: a whole model gets `yes`, and no model that a loader refuses or misreads does."""

import json
import random
import shlex

import gguf
import pytest
import torch
from safetensors.torch import save_file

import convert
from convert.models.families import FAMILIES
from tests.convert.targets import hollow as models
from tests.convert.targets.hollow import hollow, names_and_shapes, planned, under, verdicts
from tests.support import saved, seeded

YES, NO, UNKNOWN = "yes", "no", "unknown"
D = "model.diffusion_model."
# As diffusers or transformers saves it: the verdicts as GGUF, and words of the command.
WHOLE = {
    "sd1": (YES, YES, "-m CHECKPOINT --diffusion-model out.gguf"),
    "sdxl": (YES, YES, "-m CHECKPOINT --diffusion-model out.gguf"),
    "sd3": (YES, YES, "--vae VAE --clip_l CLIP_L --clip_g CLIP_G --t5xxl T5XXL"),
    "flux": (YES, YES, "--diffusion-model out.gguf --vae VAE --clip_l CLIP_L --t5xxl T5XXL"),
    "flux2": (YES, YES, "--vae VAE --llm LLM"),
    "chroma": (YES, YES, "--vae VAE --t5xxl T5XXL"),
    "wan": (YES, YES, "-M vid_gen --diffusion-model out.gguf --vae VAE --t5xxl T5XXL -p"),
    "wan_i2v": (YES, YES, "--clip_vision CLIP_VISION -i IMAGE"),
    "z_image": (YES, YES, "--vae VAE --llm LLM"),
    "qwen_image": (YES, YES, "--vae VAE --llm LLM"),
    "hunyuan_video": (NO, YES, ""),
    "ltx": (NO, YES, ""),
    "lumina": (NO, YES, ""),
    "aura_flow": (NO, YES, ""),
    "controlnet": (YES, NO, "--control-net out.gguf"),
    "vae": (YES, NO, "--vae out.gguf"),
    "wan_vae": (YES, NO, "--vae out.gguf"),
    "clip": (YES, NO, "--clip_l out.gguf"),
    "t5": (YES, YES, "--t5xxl out.gguf"),
    "umt5": (YES, NO, "--t5xxl out.gguf"),
    "qwen3": (YES, YES, "--llm out.gguf"),
    "qwen25_vl": (YES, YES, "--llm out.gguf"),
    "gemma2": (YES, NO, "--llm out.gguf"),
    "gemma3": (NO, NO, ""),
    "mistral": (YES, NO, "--llm out.gguf"),
}


def inspected(cli, path):
    return json.loads(cli("inspect", path, "--json").out)["loads_in"]


def verdicts_of_file(cli, path):
    return tuple(each["verdict"] for each in inspected(cli, path))


def original(model):
    return names_and_shapes(planned(model(), "out.safetensors", only="diffusion-model"))


def checkpoint():
    text = {f"text_model.{name.removeprefix('text_model.')}": shape for name, shape in models.clip().items()}
    parts = under("first_stage_model.", models.vae()) | under("cond_stage_model.transformer.", text)
    return under(D, original(models.sd1)) | parts


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_model_and_one_that_lacks_a_tensor(name):
    *expected, words = WHOLE[name]
    shapes = getattr(models, name)()
    report = planned(shapes, type="q8_0")
    assert list(verdicts(report)) == expected and words in (report.command or "")
    optional = ("visual", "vision", "multi_modal", "lm_head", "embed_tokens", "time_conv", "quant_conv")
    needed = [key for key in shapes if not any(word in key for word in optional)]
    gone = random.Random(name).choice(needed)
    assert YES not in verdicts(planned({key: shape for key, shape in shapes.items() if key != gone})), gone


@pytest.mark.parametrize(
    "glob", ["double_blocks.1.*", "double_blocks.2.*", "single_blocks.*", "final_layer.*", "img_in.*", "*.bias"]
)
def test_blocks_or_ends_left_out(glob):
    assert verdicts(planned(original(models.flux), exclude=glob)) == (NO, NO)


def test_a_size_that_a_loader_has_written_into_it():
    shallow = {name: shape for name, shape in models.wan().items() if not name.startswith("blocks.29.")}
    report = planned(shallow)
    assert verdicts(report) == (NO, YES) and "29 blocks of width 1536" in report.loads_in[0].reason


@pytest.mark.parametrize("kind", ["T5EncoderModel", "T5Model"])
@pytest.mark.parametrize(("feed_forward", "expected"), [("relu", (NO, YES)), ("gated-gelu", (UNKNOWN, NO))])
def test_each_loader_has_t5s_gate_written_into_it(kind, feed_forward, expected):
    base = {"d_model": 768, "d_ff": 3072, "num_heads": 12, "num_layers": 12, "feed_forward_proj": feed_forward}
    assert verdicts(planned(models.shapes_of("transformers", kind, **base), "out.safetensors")) == expected


def test_a_module_that_the_family_lacks_is_a_doubt():
    assert verdicts(planned(original(models.flux) | {"pose_in.weight": (8, 8)})) == (UNKNOWN, UNKNOWN)


def test_the_same_names_and_more_are_a_doubt():
    unet = {name: (shape[0], 1280) if "attn2.to_k" in name else shape for name, shape in models.sd1().items()}
    assert verdicts(planned(unet)) == (UNKNOWN, UNKNOWN)
    video_vae = models.vae() | {"decoder.temp_conv_in.weight": (512, 512, 3, 1, 1)}
    assert verdicts(planned(video_vae, "out.safetensors")) == (UNKNOWN, UNKNOWN)


def test_llama_cpps_encoders():
    """Under the names that the gguf package gives them."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.T5ENCODER, 24)
    shapes = {
        names.get_name(name, (".weight",)): shape for name, shape in models.t5().items() if "embed_tokens" not in name
    }
    for label, expected in (("t5encoder", YES), ("bert", NO)):
        report = planned(hollow(shapes, dtype="F16"), metadata={"general.architecture": label})
        assert verdicts(report) == (YES, expected)


def test_one_shard_is_not_the_model_even_with_both_ends(cli):
    shard = hollow(original(models.flux), "flux-00001-of-00002.safetensors")
    assert verdicts(planned(shard)) == verdicts_of_file(cli, shard) == (NO, NO)


def test_only_sdcpp_reads_shards():
    report = planned(original(models.flux), "out.safetensors", max_shard_size="1GB")
    assert verdicts(report) == (YES, NO) and "out.safetensors.index.json" in report.command


@pytest.mark.parametrize("target", ["auto", "sd.cpp", "comfyui", "none"])
def test_an_unknown_model_gets_no_command(cli, target):
    report = convert.convert(saved({"fc.weight": seeded(2, 2)}), "out.gguf", target=target)
    assert verdicts(report) == (UNKNOWN, UNKNOWN)
    assert verdicts_of_file(cli, "out.gguf") == (UNKNOWN, UNKNOWN)


def test_the_summary_has_a_line_for_each_program(cli):
    _, _, sdcpp, comfyui, *_ = cli(hollow(checkpoint()), "my model.safetensors", "--dry-run").err.splitlines()
    assert comfyui == 'ComfyUI: yes; put it in models/checkpoints, and load it with "Load Checkpoint"'
    assert shlex.split(sdcpp.partition("load it with: ")[2]) == [
        "sd-cli",
        "-m",
        "my model.safetensors",
        "-p",
        "a lovely cat",
    ]
    assert (
        '"Unet Loader (GGUF)", which takes only the diffusion model' in cli("in.safetensors", "o.gguf", "--dry-run").err
    )
    assert "ComfyUI: yes" in cli("inspect", "in.safetensors").out


def test_a_no_from_the_target_that_was_asked_for_is_a_warning(cli):
    said = cli(hollow(models.vae()), "out.gguf", "--target", "comfyui", "--dry-run").err
    assert said.count("ComfyUI: no") == said.count("warning: ComfyUI: no") == 1 and "write safetensors" in said


@pytest.mark.parametrize(
    ("model", "as_it_is"),
    [("sd1", (YES, YES)), ("flux", (NO, YES)), ("sd3", (NO, YES)), ("wan", (NO, NO)), ("qwen3", (NO, NO))],
)
def test_inspect_judges_a_download_and_names_the_flag_that_helps(cli, model, as_it_is):
    found = inspected(cli, source := hollow(getattr(models, model)()))
    assert tuple(each["verdict"] for each in found) == as_it_is
    for place, each in enumerate(found):
        assert each["verdict"] == YES or f"--target {each['program']}" in each["reason"]
        assert verdicts(planned(source, "out.safetensors", target=each["program"]))[place] == YES


@pytest.mark.parametrize(
    ("extra", "types", "expected"),
    [
        ({"img_in.mask": (2,)}, {"img_in.mask": "BOOL"}, (NO, YES)),
        ({"img_in.weight_scale": ()}, {"img_in.weight": "F8_E4M3", "img_in.weight_scale": "F32"}, (NO, NO)),
        (
            {"img_in.scale_weight": (), "scaled_fp8": (2,)},
            {"img_in.weight": "F8_E4M3", "img_in.scale_weight": "F32", "scaled_fp8": "F8_E4M3"},
            (NO, YES),
        ),
    ],
)
def test_types_and_scales_that_a_loader_does_not_take(cli, extra, types, expected):
    source = hollow(original(models.flux) | extra, types=types)
    assert verdicts_of_file(cli, source) == expected
    for place, target in enumerate(("sd.cpp", "comfyui")):
        assert verdicts(planned(source, "out.safetensors", target=target))[place] == YES


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        *((name, (YES, YES)) for name in ("int8", "int8_convrot")),
        *((name, (NO, YES)) for name in ("fp8", "mxfp8", "nvfp4", "w4a4", "w4a8")),
    ],
)
def test_quantized_layers_are_for_comfyui(dtype, expected):
    report = planned(models.flux(), "out.safetensors", type=dtype)
    assert report.target == "comfyui" and verdicts(report) == expected
    assert not any("no tensor took" in warning for warning in report.warnings)


def test_a_prefix_that_a_loader_does_not_remove(cli):
    assert verdicts_of_file(cli, hollow(under("net.", original(models.flux)))) == (NO, YES)
    assert verdicts_of_file(cli, hollow(under("module.", original(models.flux)))) == (NO, NO)


def test_bf16_that_was_not_widened_stays_packed_in_comfyui():
    report = planned(original(models.wan), target="none", metadata={"general.architecture": "wan"})
    assert verdicts(report) == (YES, NO) and "does not unpack" in report.loads_in[1].reason


def test_clip_without_text_model_inside_a_checkpoint(cli):
    source = hollow({name.replace("text_model.", ""): shape for name, shape in checkpoint().items()})
    assert verdicts_of_file(cli, source) == (NO, NO)
    report = planned(source)
    assert verdicts(report) == (YES, YES) and names_and_shapes(report) == checkpoint()


def test_sdxl_with_convolutions_for_linears_gets_no_label(cli):
    def widened(name, shape):
        return (*shape, 1, 1) if name.endswith(("proj_in.weight", "proj_out.weight")) else shape

    shapes = {name: widened(name, shape) for name, shape in original(models.sdxl).items()}
    assert verdicts(planned(shapes, type="q4_k_m")) == (YES, YES)
    assert verdicts(planned(shapes, type="q4_k_m", metadata={"general.architecture": "sdxl"})) == (YES, NO)


def test_a_lone_unet_is_told_its_prediction():
    assert "--prediction v" in planned(original(models.sdxl) | {"v_pred": (0,)}).command


@pytest.mark.parametrize(
    ("layer", "factors", "expected"),
    [
        ("lora_unet_double_blocks_0_img_attn_qkv", ("lora_down", "lora_up"), YES),
        ("diffusion_model.single_blocks.0.linear2", ("lora_A", "lora_B"), YES),
        ("transformer.transformer_blocks.0.attn.to_q", ("lora_A", "lora_B"), UNKNOWN),  # several families have it
        ("transformer.transformer_blocks.0.attn.to_q", ("lora_A",), NO),
        ("base_model.model.layers.0.q_proj", ("lora_A", "lora_B"), NO),
        ("lora_unet_a", ("lora_down", "lora_up"), UNKNOWN),
    ],
)
def test_loras(cli, layer, factors, expected):
    save_file({f"{layer}.{factor}.weight": torch.ones(4, 4) for factor in factors}, "lora.safetensors")
    assert verdicts_of_file(cli, "lora.safetensors") == (expected, expected)
    assert verdicts(planned("lora.safetensors")) == (expected, NO)


def test_inspect_agrees_with_the_report_on_a_written_file(cli):
    shapes = models.shapes_of(
        "diffusers", "WanTransformer3DModel", num_attention_heads=1, ffn_dim=32, num_layers=1, text_dim=32
    )
    for out, target in (("a.gguf", "auto"), ("b.gguf", "none"), ("c.safetensors", "comfyui")):
        report = convert.convert(hollow(shapes), out, target=target)
        assert inspected(cli, out) == [vars(each) for each in report.loads_in]
        assert verdicts(report) == (NO, NO if target == "none" else YES)


def test_a_lora_may_lose_blocks():
    shapes = {
        f"diffusion_model.blocks.{number}.self_attn.q.lora_{factor}.weight": (4, 4)
        for number in (0, 1)
        for factor in "AB"
    }
    assert verdicts(planned(shapes, "out.safetensors", exclude="*blocks.1.*")) == (YES, YES)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_a_toy_of_any_shapes_is_never_yes(cli, family):
    draw = random.Random(family.name)
    for sign in family.signs[:3]:
        names = [start + "weight" * start.endswith(".") for start in (*sign.starts, "model.layers.0.")]
        shapes = {name: draw.choice([(), (0, 2), (3,), (6, 32), (2, 2, 1, 1), (1,) * 5]) for name in names}
        source = hollow(shapes | ({sign.input_size.ending: (2, sign.input_size.size)} if sign.input_size else {}))
        assert YES not in verdicts_of_file(cli, source)
        for out, target in (("out.gguf", "auto"), ("out.safetensors", "comfyui")):
            assert YES not in verdicts(planned(source, out, target=target))
