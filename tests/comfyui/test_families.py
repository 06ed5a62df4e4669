"""Our rows against ComfyUI's own modules: their names, and which of their parameters it can unpack."""

import pytest
import torch

from convert.models.roles import role_of
from tests.comfyui import program
from tests.convert.targets.hollow import hollow, planned, under, verdicts
from tests.loaders import comfyui_judge
from tests.loaders.modules import MODULES, PREFIXES
from tests.sdcpp.networks import weights_of
from tests.support import Gguf, saved, seeded

pytestmark = pytest.mark.comfyui


def parameters_of(path, settings):
    """The shapes, and the names of those that ComfyUI-GGUF's layers unpack."""
    from comfyui_gguf.ops import GGMLLayer, GGMLOps

    layers = comfyui_judge.module(path, settings, GGMLOps).named_modules()
    unpacked = {f"{name}.weight" for name, layer in layers if isinstance(layer, GGMLLayer)}
    return comfyui_judge.shapes_of(path, settings), unpacked


@pytest.mark.parametrize("family", MODULES)
def test_a_family_is_whole_and_packed_only_where_it_is_unpacked(comfyui, family):
    shapes, unpacked = comfyui(parameters_of, *MODULES[family])
    source = hollow(under(PREFIXES.get(family, ""), shapes), metadata={"config": "{}"})
    report = planned(source, "out.safetensors", target="comfyui")
    assert report.model == f"{family} diffusion model" and verdicts(report)[1] == "yes", report.loads_in
    for options in ({}, {"type": "q4_k_m"}):
        report = planned(source, **options)
        packed = {each.name for each in report.tensors if each.type not in ("F32", "F16") and len(each.shape) > 1}
        assert packed and (verdicts(report)[1] == "no" or packed <= unpacked)
    if "Wan " not in family:  # whose variants have encoders of their own
        quantized = [each.name for each in report.tensors if each.type.startswith("Q")]
        assert sum(role_of(name) is None for name in quantized) < len(quantized) / 4


def sampling_of(path):
    """SDXL is too large to build for this."""
    import comfy.supported_models
    from comfyui_gguf.loader import gguf_sd_loader

    weights = gguf_sd_loader(path)
    config = comfy.supported_models.SDXL(comfy.supported_models.SDXL.unet_config)
    return config.model_type(weights).name, config.sampling_settings


@pytest.mark.parametrize(
    ("markers", "kind", "settings"),
    [
        ({"v_pred": [], "ztsnr": []}, "V_PREDICTION", {"zsnr": True}),
        (
            {"edm_vpred.sigma_max": 120.0, "edm_vpred.sigma_min": 0.5},
            "V_PREDICTION_EDM",
            {"sigma_max": 120, "sigma_min": 0.5},
        ),
        ({"edm_mean": [[[[1.0]]] * 4], "edm_std": [[[[1.0]]] * 4]}, "EDM", {"sigma_max": 80}),
    ],
)
def test_sampling_markers_arrive(cli, comfyui, markers, kind, settings):
    unet = {f"model.diffusion_model.{name}.weight": seeded(4, 4) for name in ("input_blocks.0.0", "label_emb.0.0")}
    cli(saved(unet | {name: torch.tensor(value).bfloat16() for name, value in markers.items()}), "out.gguf")
    found_kind, found = comfyui(sampling_of, "out.gguf")
    assert found_kind == kind and settings.items() <= found.items()


def projection_rank(path):
    from comfyui_gguf.loader import gguf_sd_loader

    return len(gguf_sd_loader(path)["input_blocks.4.1.proj_in.weight"].shape)


def test_sdxl_from_sdcpps_converter_is_still_repaired(cli, comfyui):
    cli(
        saved({"input_blocks.4.1.proj_in.weight": seeded(64, 64, 1, 1), "label_emb.0.0.weight": seeded(4, 4)}),
        "out.gguf",
        "--type",
        "q8_0",
    )
    assert comfyui(projection_rank, "out.gguf") == 2


def test_a_bf16_wan_runs_without_a_type(cli, comfyui):
    sizes = {"num_attention_heads": 1, "ffn_dim": 64, "num_layers": 1}
    source = saved(weights_of("diffusers", "WanTransformer3DModel", torch.bfloat16, **sizes))
    assert "ComfyUI: yes" in cli(source, "out.gguf").err and "BF16" in Gguf("out.gguf").types.values()
    cli(source, "f32.safetensors", "--type", "f32", "--target", "comfyui")
    inputs = [x.numpy() for x in (seeded(1, 16, 1, 4, 4), torch.tensor([500.0]), seeded(1, 3, 4096))]
    found, expected = (comfyui(program.forward, out, *inputs) for out in ("out.gguf", "f32.safetensors"))
    assert expected.std() > 0.1 and abs(found - expected).max() < 1e-4
