"""A shallow Flux made with --fit loads whole, and computes much the same as its source."""

import pytest
import torch

import convert
from tests.comfyui import program
from tests.sdcpp.networks import weights_of
from tests.support import relative_rmse, saved, seeded

pytestmark = pytest.mark.comfyui


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("out", ["out.gguf", "out.safetensors"])
def test_flux(comfyui, out, dtype):
    sizes = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2}
    source = saved(weights_of("diffusers", "FluxTransformer2DModel", dtype, **sizes))
    convert.convert(source, "true.safetensors", only="diffusion-model", type="f32")
    inputs = [x.numpy() for x in (seeded(1, 16, 4, 4), seeded(1).abs(), seeded(1, 3, 4096), seeded(1, 768))]
    expected, errors = comfyui(program.forward, "true.safetensors", *inputs), []
    for size in ("4.4bpw", "7bpw"):
        report = convert.convert(source, out, fit=size, force=True)
        assert comfyui(program.describe, out) == comfyui(program.describe, "true.safetensors")
        assert [each.verdict for each in report.loads_in if each.program == "comfyui"] != ["no"]
        errors.append(relative_rmse(comfyui(program.forward, out, *inputs), expected))
    print(errors)
    assert 0 < errors[1] < errors[0] < 0.3
