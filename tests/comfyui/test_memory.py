"""The room that we leave on a card, against ComfyUI's own functions."""

from unittest import mock

import pytest
import torch

from convert.cards import room
from convert.models.families import FAMILIES

pytestmark = pytest.mark.comfyui

# ComfyUI's class for each of our families, and what its factor depends on.
CONFIGS = [
    ("SD 1", "SD15", 320),
    ("SD 2", "SD20", 320),
    ("SDXL", "SDXL", 320),
    ("SD3", "SD3", 1536),
    ("AuraFlow", "AuraFlow", 3072),
    ("Flux 1", "Flux", 3072),
    ("Flux 2", "Flux2", 3072),
    ("Flux 2", "Flux2", 6144),
    ("LongCat", "LongCatImage", 3072),
    ("Ovis-Image", "FluxSchnell", 3072),
    ("Chroma", "Chroma", 3072),
    ("Chroma Radiance", "ChromaRadiance", 3072),
    ("Lumina 2", "Lumina2", 2304),
    ("Z-Image", "ZImage", 3840),
    ("Z-Image in pixel space", "ZImagePixelSpace", 3840),
    ("Qwen-Image", "QwenImage", 3072),
    ("Mage-Flow", "MageFlow", 3072),
    ("Lens", "Lens", 1536),
    ("Krea2", "Krea2", 6144),
    ("Boogu", "Boogu", 3360),
    ("ERNIE-Image", "ErnieImage", 4096),
    ("Ideogram 4", "Ideogram4", 4608),
    ("HiDream-I1", "HiDream", 2560),
    ("HiDream-O1", "HiDreamO1", 4096),
    ("PiD", "PiD", 1536),
    ("Cosmos", "CosmosT2IPredict2", 5120),
    ("Cosmos 1", "CosmosT2V", 4096),
    ("HunyuanImage 2.1", "HunyuanImage21", 3584),
    ("Kandinsky 5", "Kandinsky5", 1792),
    ("JoyImage", "JoyImage", 3072),
    ("OmniGen 2", "Omnigen2", 2520),
    ("Anima", "Anima", 2048),
    ("LTX", "LTXV", 4096),
    ("HunyuanVideo", "HunyuanVideo", 3072),
    ("HunyuanVideo 1.5", "HunyuanVideo15", 2048),
    ("Wan", "WAN21_T2V", 1536),
    ("Wan", "WAN21_T2V", 5120),
    ("Wan", "WAN22_T2V", 3072),
    ("Wan S2V", "WAN22_S2V", 5120),
    ("Wan Fun Camera", "WAN21_Camera", 5120),
    ("Wan HuMo", "WAN21_HuMo", 5120),
    ("Wan SCAIL", "WAN21_SCAIL", 5120),
    ("Wan Animate", "WAN22_Animate", 5120),
]


def required(name, width, pixels, frames):
    """What its sampler keeps free before it offloads, with a fused attention. The latent's size is its own too."""
    from comfy import model_base, model_management, sampler_helpers, supported_models

    sizes = dict.fromkeys(("hidden_size", "dim", "model_channels", "cross_attention_dim"), width)
    # A fork lowers Flux 2's estimate by this size. At this value it has ComfyUI's own.
    config = getattr(supported_models, name)(sizes | {"context_in_dim": 1.9 * width})
    config.set_inference_dtype(torch.bfloat16, None)
    latent = config.latent_format
    shape = [1, latent.latent_channels, 1 + (frames - 1) // latent.temporal_downscale_ratio]
    shape += [side // latent.spacial_downscale_ratio for side in pixels]
    model = mock.Mock(memory_usage_factor=config.memory_usage_factor, memory_usage_factor_conds=())
    model.get_dtype_inference = lambda: torch.bfloat16
    model.memory_required = model_base.BaseModel.memory_required.__get__(model)
    with mock.patch.object(model_management, "pytorch_attention_flash_attention", lambda: True):
        return sampler_helpers.estimate_memory(mock.Mock(model=model), shape, {})[1]


@pytest.mark.parametrize(("family", "name", "width"), CONFIGS)
def test_each_family_takes_what_comfyui_asks_for(comfyui, family, name, width):
    for uses in {each.memory for each in FAMILIES if each.name == family} or pytest.fail(family):
        use = next(each for each in uses if each.only_width in (None, width))
        assert use.nbytes(width) == pytest.approx(comfyui(required, name, width, use.pixels, use.frames), abs=2)


def kept_free():
    from comfy import model_management

    return model_management.minimum_inference_memory(), model_management.extra_reserved_memory()


def test_the_least_that_it_keeps_free(comfyui):
    least, reserved = comfyui(kept_free)
    assert int(least - reserved) == room.LEAST_WORKING_BYTES and reserved < room.SET_ASIDE_BYTES
