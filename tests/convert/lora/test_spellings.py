"""Any spelling of a LoRA, into any spelling of its base."""

import json
import re
from random import Random

import pytest
import torch
from safetensors.torch import load_file, save_file

import convert
from tests import diffusers_models
from tests.support import converted, saved, seeded

RANK, ALPHA = 2, 5.0
FAMILIES = ["flux", "sd3", "unet"]
UPSAMPLERS = {"lora_unet_up_blocks_0_upsamplers_0_conv": "output_blocks.2.1.conv"}  # as a loader places the test UNet's


def factors(weights, wanted=".*"):
    """Down and up for each linear layer whose name matches."""
    layers = {name.removesuffix(".weight"): x for name, x in weights.items() if x.ndim == 2 and re.search(wanted, name)}
    return {
        name: (seeded(RANK, x.shape[1], seed=seed), seeded(len(x), RANK, seed=seed + 1000))
        for seed, (name, x) in enumerate(layers.items())
    }


def by_hand(weights, pairs, scale=ALPHA / RANK):
    return weights | {
        f"{name}.weight": weights[f"{name}.weight"] + scale * up @ down for name, (down, up) in pairs.items()
    }


def write(pairs, module, down=".lora_down.weight", up=".lora_up.weight", alpha=ALPHA, metadata=None):
    tensors = {}
    for name, pair in pairs.items():
        tensors |= {module(name) + down: pair[0], module(name) + up: pair[1]}
        tensors |= {f"{module(name)}.alpha": torch.tensor(alpha)} if alpha else {}
    save_file(tensors, "lora.safetensors", metadata)
    return "lora.safetensors"


def original(weights):
    return converted(saved(weights, "to-translate.pth"), only="diffusion-model")


def flat(prefix):
    return lambda name: prefix + name.replace(".", "_")


HEADER = {"lora_adapter_metadata": json.dumps({"transformer.lora_alpha": ALPHA, "transformer.r": RANK})}
SPELLINGS = {
    "kohya": lambda pairs: write(pairs, flat("lora_unet_")),
    "OneTrainer": lambda pairs: write(pairs, flat("lora_transformer_")),
    "SimpleTuner": lambda pairs: write(pairs, flat("lycoris_")),
    "ComfyUI": lambda pairs: write(pairs, "diffusion_model.{}".format),
    "diffusers": lambda pairs: write(pairs, "transformer.{}".format, ".lora_A.weight", ".lora_B.weight", None, HEADER),
    "DiffSynth": lambda pairs: write(pairs, str, ".lora_A.default.weight", ".lora_B.default.weight"),
    "old diffusers": lambda pairs: write(pairs, "unet.{}".format, ".lora.down.weight", ".lora.up.weight"),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
def test_diffusers_names_into_either_base(family, spelling):
    weights = getattr(diffusers_models, family)()
    lora = spelling(pairs := factors(weights))
    expected = by_hand(weights, pairs)
    torch.testing.assert_close(converted(saved(weights), lora=lora), expected)
    torch.testing.assert_close(converted(saved(original(weights)), lora=lora), original(expected))


@pytest.mark.parametrize("family", FAMILIES)
def test_original_names_into_a_diffusers_base(family):
    weights = getattr(diffusers_models, family)()
    lora = SPELLINGS["kohya"](pairs := factors(original(weights)))
    found = converted(saved(weights), lora=lora)
    torch.testing.assert_close(original(found), by_hand(original(weights), pairs))


def xlabs():
    weights = original(diffusers_models.flux(blocks=1))
    pairs = factors(weights, r"attn\.(qkv|proj)|linear[12]")
    down, up = pairs["single_blocks.0.linear1"]
    up[24:] = 0  # it adapts Q, K and V, and not the MLP
    layers = {
        "double_blocks.0.img_attn.qkv": "double_blocks.0.processor.qkv_lora1",
        "double_blocks.0.txt_attn.qkv": "double_blocks.0.processor.qkv_lora2",
        "double_blocks.0.img_attn.proj": "double_blocks.0.processor.proj_lora1",
        "double_blocks.0.txt_attn.proj": "double_blocks.0.processor.proj_lora2",
        "single_blocks.0.linear1": "single_blocks.0.processor.qkv_lora",
        "single_blocks.0.linear2": "single_blocks.0.processor.proj_lora",
    }
    lora = write(pairs | {"single_blocks.0.linear1": (down, up[:24])}, layers.get, ".down.weight", ".up.weight", None)
    return weights, lora, by_hand(weights, pairs, scale=1)


def test_xlabs():
    weights, lora, expected = xlabs()
    torch.testing.assert_close(converted(saved(weights), lora=lora), expected)


def test_text_encoders_with_q_k_and_v_in_one_tensor():
    clip_l, clip_g = "conditioner.embedders.0.transformer.text_model.", "conditioner.embedders.1.model."
    fused = f"{clip_g}transformer.resblocks.0.attn.in_proj_weight"
    weights = {
        "model.diffusion_model.input_blocks.0.0.weight": seeded(4, 4),
        f"{clip_l}embeddings.token_embedding.weight": seeded(2, 8),
        f"{clip_l}encoder.layers.0.self_attn.v_proj.weight": seeded(8, 8),
        f"{clip_g}token_embedding.weight": seeded(2, 8),
        fused: seeded(24, 8),
    }
    pair = seeded(RANK, 8), seeded(8, RANK)
    expected = by_hand(weights, {f"{clip_l}encoder.layers.0.self_attn.v_proj": pair})
    expected[fused] = weights[fused] + torch.cat([torch.zeros(16, 8), -ALPHA / RANK * pair[1] @ pair[0]])
    layer = "encoder.layers.0.self_attn.v_proj"
    for first, second in [
        (flat("lora_te1_text_model_")(layer), flat("lora_te2_text_model_")(layer)),
        (f"text_encoder.text_model.{layer}", f"text_encoder_2.{layer}"),
        (
            f"text_encoders.clip_l.transformer.text_model.{layer}",
            f"text_encoders.clip_g.transformer.text_model.{layer}",
        ),
    ]:
        lora = write({first: pair, second: (pair[0].clone(), -pair[1])}, str)
        torch.testing.assert_close(converted(saved(weights), lora=lora), expected)


def expected_verdicts(pairs):
    """stable-diffusion.cpp finds a UNet's time embedding under no name."""
    return ["no" if "time_embedding.linear_1" in pairs else "yes", "yes"]


def as_a_loader_applies(lora, weights):
    """By the original names and the alpha tensors alone. Every key must find its weight."""
    tensors = load_file(lora)
    result = dict(weights)
    for module in {key.removesuffix(".lora_down.weight") for key in tensors if key.endswith(".lora_down.weight")}:
        down, up = tensors.pop(f"{module}.lora_down.weight"), tensors.pop(f"{module}.lora_up.weight")
        name = f"{UPSAMPLERS.get(module, module).removeprefix('diffusion_model.')}.weight"
        result[name] = weights[name] + tensors.pop(f"{module}.alpha", len(down)) / len(down) * up @ down
    assert not tensors
    return result


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("spelling", ["diffusers", "OneTrainer", "DiffSynth"])
@pytest.mark.parametrize("wanted", [".*", "to_[qv]"], ids=["every layer", "Q and V alone"])
def test_a_respelled_lora_does_the_same_to_the_original(family, spelling, wanted):
    weights = getattr(diffusers_models, family)()
    if family == "sd3":  # it is told from Flux by its width, which one layer is enough to show
        weights |= {f"transformer_blocks.0.attn.to_{name}.weight": seeded(8, 1536) for name in "qkv"}
    if family == "unet":
        attention = "up_blocks.1.attentions.2.transformer_blocks.0.attn1"
        weights |= {f"{attention}.to_{name}.weight": seeded(4, 4) for name in "qkv"}
    lora = SPELLINGS[spelling](pairs := factors(weights, wanted))
    report = convert.convert(lora, "ready.safetensors", target="sd.cpp", verify=True)
    assert [entry.verdict for entry in report.loads_in] == expected_verdicts(pairs)
    found = as_a_loader_applies("ready.safetensors", original(weights))
    torch.testing.assert_close(found, original(by_hand(weights, pairs)))


@pytest.mark.parametrize(("family", "telling"), [("flux", "single_transformer_blocks"), ("unet", "_blocks")])
def test_a_lora_on_any_few_layers_is_respelled_and_loads(family, telling):
    weights = getattr(diffusers_models, family)()
    every = factors(weights)
    for seed in range(20):
        random = Random(seed)
        names = [random.choice([name for name in every if telling in name]), *random.sample(list(every), 2)]
        pairs = {name: every[name] for name in names}
        report = convert.convert(SPELLINGS["diffusers"](pairs), "ready.safetensors", target="sd.cpp", force=True)
        assert [entry.verdict for entry in report.loads_in] == expected_verdicts(pairs), names
        found = as_a_loader_applies("ready.safetensors", original(weights))
        torch.testing.assert_close(found, original(by_hand(weights, pairs)))


def test_an_upsampler_is_left_for_the_loaders_to_place():
    """It is the second or the third of its block, and this LoRA does not show which."""
    lora = write({"up_blocks.1.upsamplers.0.conv": (seeded(2, 8, 3, 3), seeded(8, 2, 1, 1))}, "unet.{}".format)
    report = convert.convert(lora, "ready.safetensors", target="sd.cpp")
    assert {entry.verdict for entry in report.loads_in} == {"yes"}
    assert "lora_unet_up_blocks_1_upsamplers_0_conv.lora_up.weight" in load_file("ready.safetensors")


def test_pieces_of_different_ranks_and_alphas_are_fused_exactly():
    weights, tensors = diffusers_models.flux(blocks=1), {}
    for rank, name in enumerate(("attn.to_q", "attn.to_v", "proj_mlp"), 1):
        module = f"single_transformer_blocks.0.{name}"
        down, up = seeded(rank, 8).bfloat16(), seeded(len(weights[f"{module}.weight"]), rank, seed=1).bfloat16()
        tensors |= {
            f"{module}.lora_A.weight": down,
            f"{module}.lora_B.weight": up,
            f"{module}.alpha": torch.tensor(0.7),
        }
    convert.convert(saved(tensors, "lora.pt"), "ready.safetensors", target="sd.cpp")
    base = saved(original(weights))
    torch.testing.assert_close(converted(base, lora="ready.safetensors"), converted(base, lora="lora.pt"))


def test_hunyuan_videos_embedders_take_the_names_that_loaders_give_them():
    layers = "time_in.mlp.0", "time_in.mlp.2", "txt_in.individual_token_refiner.blocks.0.mlp.fc1"
    weights = {f"{layer}.weight": seeded(8, 8, seed=seed) for seed, layer in enumerate(layers)}
    pairs = factors(weights)
    convert.convert(SPELLINGS["ComfyUI"](pairs), "ready.safetensors", target="comfyui")
    names = load_file("ready.safetensors").keys()
    assert "diffusion_model.time_in.in_layer.lora_up.weight" in names and not any("_in.mlp." in name for name in names)
    torch.testing.assert_close(converted(saved(weights), lora="ready.safetensors"), by_hand(weights, pairs))


def test_xlabs_is_respelled():
    weights, lora, expected = xlabs()
    convert.convert(lora, "ready.safetensors", target="sd.cpp")
    torch.testing.assert_close(as_a_loader_applies("ready.safetensors", weights), expected)


def test_inspect_and_the_verdicts(cli):
    def verdicts(path):
        return {entry["program"]: entry["verdict"] for entry in convert.inspect(path)["loads_in"]}

    lora = SPELLINGS["diffusers"](factors(diffusers_models.flux(), "to_[qv]"))
    assert "LoRA on 8 tensors; rank 2; alpha 5\n  it seems to be for Flux 1" in cli("inspect", lora).out
    assert verdicts(lora) == {"sd.cpp": "no", "comfyui": "no"}  # neither reads the header's alpha
    convert.convert(lora, "ready.safetensors", target="sd.cpp")
    assert verdicts("ready.safetensors") == {"sd.cpp": "yes", "comfyui": "yes"}
    magnitude = {"diffusion_model.double_blocks.0.img_attn.qkv.dora_scale": seeded(24, 1)}
    save_file(load_file("ready.safetensors") | magnitude, "dora.safetensors")
    assert verdicts("dora.safetensors") == {"sd.cpp": "no", "comfyui": "yes"}
    assert "--lora" in cli("dora.safetensors", "out.safetensors", "--target", "sd.cpp").err
