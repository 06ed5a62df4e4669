"""The other tests rely on the harness to notice what ComfyUI only logs."""

import numpy as np
import pytest

from tests.comfyui import program
from tests.sdcpp.networks import weights_of
from tests.support import saved, seeded

pytestmark = pytest.mark.comfyui


def flux():
    return weights_of("diffusers", "FluxTransformer2DModel", num_layers=1, num_single_layers=1, num_attention_heads=2)


@pytest.mark.parametrize("suffix", ["gguf", "safetensors"])
def test_a_missing_weight_is_noticed(cli, comfyui, suffix):
    cli(saved(flux()), f"whole.{suffix}", "--only", "diffusion-model")
    whole = {"config": "FluxSchnell", "sampling": "FLOW", "missing": [], "unexpected": []}
    assert comfyui(program.describe, f"whole.{suffix}") == whole
    cli(f"whole.{suffix}", f"part.{suffix}", "--exclude", "single_blocks.0.linear2.weight")
    assert comfyui(program.describe, f"part.{suffix}")["missing"] == ["single_blocks.0.linear2.weight"]


def test_both_loaders_compute_the_same(cli, comfyui):
    inputs = [x.numpy() for x in (seeded(1, 16, 4, 4), seeded(1).abs(), seeded(1, 3, 4096), seeded(1, 768))]
    for out in ("out.gguf", "out.safetensors"):
        cli(saved(flux()), out, "--only", "diffusion-model")
    found, expected = (comfyui(program.forward, out, *inputs) for out in ("out.gguf", "out.safetensors"))
    assert expected.std() > 0.1
    np.testing.assert_allclose(found, expected, atol=1e-4)
