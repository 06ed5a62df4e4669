"""What a verdict tells people to do: each way out changes it, and a `yes` names all that is needed."""

import re

import pytest
import torch
from safetensors.torch import save_file

import convert
from convert.models.families import FAMILIES
from convert.models.parts import DIFFUSION, PARTS
from tests.convert.targets import hollow as models
from tests.convert.targets.hollow import hollow, names_and_shapes, planned, shapes_of, under, verdicts
from tests.loaders.cases import CASES, clip
from tests.support import Gguf, saved, seeded

FP8 = torch.float8_e4m3fn
MARKER = torch.tensor(list(b'{"format": "float8_e4m3fn"}'), dtype=torch.uint8)
LATER = torch.tensor(list(b'{"format": "int3"}'), dtype=torch.uint8)
CODES = torch.ones(128, 128, dtype=torch.int8)
# Ways to store one layer, by the leaves of its names.
PACKINGS = {
    "fp8": {"weight": CODES.to(FP8), "weight_scale": torch.tensor(2.0)},
    "marked fp8": {"weight": CODES.to(FP8), "weight_scale": torch.tensor(2.0), "comfy_quant": MARKER},
    "fp8 by rows": {"weight": CODES.to(FP8), "weight_scale": torch.ones(128)},
    "fp8 with misfit scales": {"weight": CODES.to(FP8), "weight_scale": torch.ones(7)},
    "int8": {"weight": CODES, "weight_scale": torch.ones(128, 1)},
    "SDNQ": {"weight": CODES, "scale": torch.ones(128, 1)},
    "a later kind": {"weight": CODES, "weight_scale": torch.ones(128, 1), "comfy_quant": LATER},
    "MLX": {"weight": CODES[:, :16].to(torch.uint32), "scales": torch.ones(128, 2), "biases": torch.ones(128, 2)},
    "a mask": {"weight": CODES.float(), "mask": torch.ones(2, dtype=torch.bool)},
    "complex": {"weight": CODES.to(torch.complex64)},
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_target_that_is_advised_changes_the_verdict(packing):
    flux = {name: (1,) * len(shape) for name, shape in CASES["Flux 1"].shapes().items()}
    flux |= {"txt_in.weight": (128, 1), "img_in.weight": (1, 64)}
    tensors = {name: torch.ones(shape) for name, shape in flux.items()}
    tensors |= {f"single_blocks.0.linear2.{leaf}": x for leaf, x in PACKINGS[packing].items()}
    save_file({name: x.clone() for name, x in tensors.items()}, "in.safetensors")
    for place, entry in enumerate(convert.inspect("in.safetensors")["loads_in"]):
        if f"--target {entry['program']}" in entry["reason"]:
            after = planned("in.safetensors", "out.safetensors", target=entry["program"]).loads_in[place]
            assert after.verdict == "yes", entry
        else:
            assert entry["verdict"] == "yes" or "--target" not in entry["reason"]


@pytest.mark.parametrize("options", [{"type": "fp8"}, {"all": True}, {"add_prefix": "module."}])
def test_a_target_that_was_given_is_not_advised(options):
    entry = planned(models.flux(), "out.safetensors", target="sd.cpp", **options).loads_in[0]
    assert entry.verdict == "no" and "--target" not in entry.reason


def comfyui_says(shapes, out="out.safetensors", **options):
    entry = planned(shapes, out, target="comfyui", **options).loads_in[1]
    assert entry.verdict == "yes", entry
    return entry.reason


def test_a_model_is_told_its_node_plugin_encoders_and_vae():
    assert comfyui_says(CASES["Flux 1"].shapes(), "out.gguf") == (
        'put it in models/diffusion_models, and load it with "Unet Loader (GGUF)"; it needs Flux 1\'s VAE, '
        'and CLIP-L + T5-XXL in "DualCLIPLoader" (type flux); install the plugin ComfyUI-GGUF'
    )
    assert 'Qwen3 4B in "Load CLIP" (type flux2)' in comfyui_says(CASES["Flux 2"].shapes())


def test_an_encoder_is_told_a_node_for_each_use():
    assert re.search(r'"DualCLIPLoader" for [^"]*Flux 1 \(type flux\)', comfyui_says(clip()))
    said = comfyui_says(models.t5(), "out.gguf")
    assert '"DualCLIPLoader (GGUF)" for Flux 1 (type flux)' in said and '"TripleCLIPLoader (GGUF)" for SD3' in said
    assert "Wan" not in said


def test_a_verdict_names_a_later_version():
    assert comfyui_says(CASES["MiniMax-H3"].shapes()).startswith("from version 0.30.0 on, ")
    assert comfyui_says(CASES["Flux 1"].shapes(), type="w4a8").startswith("from version 0.31.0 on, ")


def test_ltx_2_as_gguf_needs_its_metadata_passed_on():
    assert "a version that passes metadata on" in comfyui_says(CASES["LTX-2.3"].source(), "out.gguf")


@pytest.mark.parametrize("family", [each for each in FAMILIES if each.kind == DIFFUSION], ids=lambda each: each.name)
def test_each_place_in_a_checkpoint_is_one_that_we_recognise(family):
    assert family.workflows or family.comfyui.refusal or family.anatomy is None or not family.signs
    known = {prefix for part in PARTS.values() for prefix in part.prefixes}
    for workflow in family.workflows:
        assert {prefix for part in PARTS for prefix in workflow.prefixes(part)} <= known


def test_a_checkpoint_for_comfyui_goes_back_to_sdcpp():
    joined = {"t5xxl": hollow(models.t5(), "t5.safetensors")}
    report = planned(CASES["Chroma"].shapes(), "out.safetensors", target="comfyui", **joined)
    assert verdicts(report) == ("no", "yes") and "--target sd.cpp" in report.loads_in[0].reason
    assert verdicts(planned(names_and_shapes(report), "out.safetensors", target="sd.cpp"))[0] == "yes"


def test_ideograms_own_fp8_loads_in_sdcpp():
    shapes, layer = CASES["Ideogram 4"].shapes(), "layers.0.attention.o"
    types = {f"{layer}.weight": "F8_E4M3", f"{layer}.weight_scale": "F32"}
    for scales, expected in (((4608,), "yes"), ((), "no")):
        source = hollow(shapes | {f"{layer}.weight_scale": scales}, types=types)
        assert convert.inspect(source)["loads_in"][0]["verdict"] == expected


def test_an_ip_adapter_is_named_and_not_taken_for_flux():
    shapes = {"double_blocks.0.processor.ip_adapter_double_stream_k_proj.weight": (8, 8)}
    report = planned(shapes | under("ip_adapter_proj_model.", {"proj.weight": (8, 8)}))
    assert report.model is None and all("IP-Adapter" in entry.reason for entry in report.loads_in)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *((name, f"{name}Transformer2DModel") for name in ("PixArt", "Bria", "Sana")),
        *((name, f"{name}Transformer3DModel") for name in ("Mochi", "CogVideoX")),
        ("not recognised", "CogView4Transformer2DModel"),
    ],
)
def test_an_unknown_model_under_diffusers_names_is_warned_of(name, model):
    source = hollow(shapes_of("diffusers", model, num_layers=1))
    report = planned(source)
    assert report.model is None and any(name in each and "probably not load" in each for each in report.warnings)
    assert not planned(source, "out.safetensors").warnings


def test_like_passes_on_its_label_to_the_same_names():
    tensors = {f"blocks.{number}.new.weight": seeded(32, 32, seed=number) for number in range(2)}
    convert.convert(saved(tensors), "published.gguf", type="q8_0", metadata={"general.architecture": "wan"})
    convert.convert(saved(tensors), "out.gguf", like="published.gguf")
    convert.convert(saved(under("ema.", tensors)), "other.gguf", like="published.gguf")
    assert Gguf("out.gguf").fields["general.architecture"] == "wan"
    assert "general.architecture" not in Gguf("other.gguf").fields
