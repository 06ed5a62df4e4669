"""Our rows against ComfyUI's own modules: their names, and which of their parameters it can unpack."""

import importlib

import pytest
import torch

from convert.models.roles import role_of
from tests.comfyui import program
from tests.convert.targets.hollow import hollow, planned, under, verdicts
from tests.sdcpp.networks import weights_of
from tests.support import Gguf, saved, seeded

pytestmark = pytest.mark.comfyui

_BLOCKS = {"context_in_dim": 4096, "hidden_size": 3072, "mlp_ratio": 4.0, "num_heads": 24, "depth": 2}
_BLOCKS |= {"depth_single_blocks": 2, "axes_dim": [16, 56, 56], "theta": 10000, "patch_size": 2, "qkv_bias": True}
_BLOCKS |= {"in_channels": 16, "out_channels": 16, "vec_in_dim": None}
_FLUX = _BLOCKS | {"guidance_embed": False, "txt_ids_dims": []}
_FLUX2 = _FLUX | {"global_modulation": True, "mlp_silu_act": True, "qkv_bias": False, "ops_bias": False}
_RADIANCE = _BLOCKS | {"in_dim": 64, "out_dim": 3072, "hidden_dim": 5120, "n_layers": 5, "txt_ids_dims": []}
_RADIANCE |= {"nerf_hidden_size": 64, "nerf_mlp_ratio": 4, "nerf_depth": 4, "nerf_max_freqs": 8, "nerf_tile_size": 512}
_RADIANCE |= {"nerf_final_head_type": "conv", "nerf_embedder_dtype": None, "use_x0": True}
_RADIANCE |= {"use_sequential_txt_ids": False}
_HUNYUAN = _BLOCKS | {"patch_size": [1, 2, 2], "guidance_embed": True, "byt5": True, "meanflow": False}
_HUNYUAN |= {"use_cond_type_embedding": True, "vision_in_dim": 1152, "meanflow_sum": True}
_COSMOS = {"max_img_h": 240, "max_img_w": 240, "max_frames": 128, "in_channels": 16, "out_channels": 16}
_COSMOS |= {"patch_spatial": 2, "patch_temporal": 1, "model_channels": 2048, "num_blocks": 28}
_COSMOS |= {"pos_emb_cls": "rope3d", "use_adaln_lora": True}
_HIDREAM = {"patch_size": 2, "caption_channels": [4096, 4096], "llama_layers": list(range(48))}
MODULES = {
    "Flux 1": ("flux.model.Flux", _FLUX | {"vec_in_dim": 768}),
    "Flux 2": ("flux.model.Flux", _FLUX2),
    "LongCat": ("flux.model.Flux", _FLUX | {"context_in_dim": 3584}),
    "Ovis-Image": ("flux.model.Flux", _FLUX | {"yak_mlp": True, "txt_norm": True}),
    "Chroma Radiance": ("chroma_radiance.model.ChromaRadiance", _RADIANCE),
    "HunyuanVideo 1.5": ("hunyuan_video.model.HunyuanVideo", _HUNYUAN),
    "Wan": ("wan.model.VaceWanModel", {"num_layers": 2, "vace_layers": 2, "vace_in_dim": 96}),
    "Wan Animate": ("wan.model_animate.AnimateWanModel", {"num_layers": 5}),
    "Wan S2V": ("wan.model.WanModel_S2V", {"num_layers": 2}),
    "LTX": ("lightricks.model.LTXVModel", {"num_layers": 2}),
    "LTX-2": ("lightricks.av_model.LTXAVModel", {"num_layers": 2}),
    "Qwen-Image": ("qwen_image.model.QwenImageTransformer2DModel", {"num_layers": 2}),
    "Qwen-Image Layered": (
        "qwen_image.model.QwenImageTransformer2DModel",
        {"num_layers": 2, "use_additional_t_cond": True},
    ),
    "AuraFlow": ("aura.mmdit.MMDiT", {}),
    "HiDream-I1": ("hidream.model.HiDreamImageTransformer2DModel", _HIDREAM),
    "HiDream-O1": ("hidream_o1.model.HiDreamO1Transformer", {}),
    "Cosmos": ("cosmos.predict2.MiniTrainDIT", _COSMOS),
    "Anima": ("anima.model.Anima", _COSMOS),
    "ERNIE-Image": ("ernie.model.ErnieImageModel", {}),
    "Krea2": ("krea2.model.SingleStreamDiT", {}),
    "Lens": ("lens.model.LensTransformer2DModel", {}),
    "Mage-Flow": ("mage_flow.model.MageFlowTransformer2DModel", {}),
    "Ideogram 4": ("ideogram4.model.Ideogram4Transformer2DModel", {}),
    "Boogu": ("boogu.model.BooguTransformer2DModel", {}),
    "PiD": ("pixeldit.pid.PidNet", {}),
}
PREFIXES = {"PiD": "net.", "HiDream-O1": "model."}


def parameters_of(path, settings):
    """The shapes, and the names of those that ComfyUI-GGUF's layers unpack."""
    import comfy.ops
    from comfyui_gguf.ops import GGMLLayer, GGMLOps

    module, _, name = f"comfy.ldm.{path}".rpartition(".")
    cls = getattr(importlib.import_module(module), name)
    with torch.device("meta"):
        plain, packed = (
            cls(**settings, operations=operations, device="meta", dtype=torch.float32)
            for operations in (comfy.ops.disable_weight_init, GGMLOps)
        )
    unpacked = {f"{name}.weight" for name, layer in packed.named_modules() if isinstance(layer, GGMLLayer)}
    return {name: tuple(x.shape) for name, x in plain.state_dict().items()}, unpacked


@pytest.mark.parametrize("family", MODULES)
def test_a_family_is_whole_and_packed_only_where_it_is_unpacked(comfyui, family):
    shapes, unpacked = comfyui(parameters_of, *MODULES[family])
    source = hollow(under(PREFIXES.get(family, ""), shapes))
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
