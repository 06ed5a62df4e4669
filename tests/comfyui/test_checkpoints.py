"""A file that we joined, through "Load Checkpoint": from a prompt to pixels."""

from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import convert
from tests.comfyui import program
from tests.comfyui.test_diffusion_models import MODELS, build
from tests.convert.targets import hollow as models
from tests.loaders.cases import clip
from tests.sdcpp.networks import filled

pytestmark = [pytest.mark.comfyui, pytest.mark.filterwarnings("ignore")]

# Its output is as wide as T5-XXL's. ComfyUI is given these sizes in place of those that it has written into it.
SMALL_T5 = {"num_layers": 1, "num_heads": 2, "d_ff": 64}


def picture(path):
    import comfy.sample
    import comfy.sd
    from comfy.text_encoders.t5 import T5

    build_t5 = T5.__init__
    with (
        mock.patch.object(T5, "__init__", lambda self, config, *rest: build_t5(self, config | SMALL_T5, *rest)),
        program._loads_recorded() as loads,
    ):
        model, encoders, vae, _ = comfy.sd.load_checkpoint_guess_config(path)
    missing = [name for result in loads for name in result.missing_keys if not name.endswith("logit_scale")]
    prompt = encoders.encode_from_tokens_scheduled(encoders.tokenize("a lovely cat"))
    empty = torch.zeros(1, 16, 4, 4)
    noise = comfy.sample.prepare_noise(empty, 0)
    latent = comfy.sample.sample(model, noise, 2, 1.0, "euler", "simple", prompt, prompt, empty, disable_pbar=True)
    return missing, vae.decode(latent).float().numpy()


def test_a_joined_flux_samples_and_does_so_with_another_vae(comfyui):
    build(*MODELS["Flux 1"][:2])
    kl = models.KL | {"latent_channels": 16, "use_quant_conv": False, "use_post_quant_conv": False}
    t5 = models.shapes_of("transformers", "T5EncoderModel", d_model=4096, feed_forward_proj="gated-gelu", **SMALL_T5)
    del t5["encoder.embed_tokens.weight"]
    parts = {"vae": models.shapes_of("diffusers", "AutoencoderKL", **kl), "clip_l": clip(), "t5xxl": t5}
    for part, shapes in parts.items():
        save_file(filled(shapes, torch.half), f"{part}.safetensors")
    joined = {part: f"{part}.safetensors" for part in parts}
    convert.convert("diffusers.safetensors", "all.safetensors", target="comfyui", **joined)
    missing, first = comfyui(picture, "all.safetensors")
    assert not missing and first.shape == (1, 32, 32, 3) and first.std() > 0.01

    other = filled(parts["vae"], torch.half)
    save_file(other | {name: -x for name, x in other.items() if name.startswith("decoder.conv_out")}, "vae.safetensors")
    convert.convert("all.safetensors", "other.safetensors", vae="vae.safetensors")
    missing, second = comfyui(picture, "other.safetensors")
    assert not missing
    np.testing.assert_allclose(second, 1 - first, atol=0.01)
