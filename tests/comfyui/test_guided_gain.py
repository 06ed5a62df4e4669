"""Guided rounding's gain in ComfyUI at BF16. The embedders are untrained, which is the hard case."""

from unittest import mock

import pytest
import torch
from safetensors.torch import save_file

import convert
from tests.comfyui import program
from tests.comfyui.test_guided_curves import CASES, shapes_of
from tests.sdcpp.networks import filled
from tests.support import relative_rmse, seeded

pytestmark = pytest.mark.comfyui

# ComfyUI builds these at their real widths, whatever the file has.
WIDE = {
    "Qwen-Image": {"num_attention_heads": 24},
    "AuraFlow": {"dim": 3072, "global_conddim": 3072},
    "HunyuanVideo 1.5": {"hidden_size": 2048, "num_heads": 16, "depth_single_blocks": 0},
}
MODULATION = r"_mod\.|\.mod[CX]+\."


def denoised(path, case):
    from comfy.cli_args import args

    with mock.patch.multiple(args, fp32_unet=False, bf16_unet=True):
        model = program.diffusion_model(path).model
    model.manual_cast_dtype = None  # on a CPU it would compute in F32
    assert model.get_dtype_inference() is torch.bfloat16
    x, sigmas = seeded(4, *case.latent), torch.tensor([0.9, 0.6, 0.3, 0.05])
    found = model.apply_model(x, sigmas, c_crossattn=seeded(4, 3, case.text, seed=1))
    return ((x - found).flatten(1) / sigmas[:, None]).numpy()


@pytest.mark.parametrize("family", WIDE)
def test_a_step_is_nearer_to_the_original(comfyui, family):
    case = CASES[family]
    case = case._replace(settings=case.settings | WIDE[family])
    save_file(filled(comfyui(shapes_of, case), torch.bfloat16), "in.safetensors")
    expected, errors = comfyui(denoised, "in.safetensors", case), {}
    for way in ("nearest", "auto"):
        convert.convert("in.safetensors", "out.gguf", tensor_type_rules=f"{MODULATION}=q2_k", rounding=way, force=True)
        errors[way] = relative_rmse(comfyui(denoised, "out.gguf", case), expected)
    print(family, errors)
    assert 0 < errors["auto"] < 0.4 * errors["nearest"]
