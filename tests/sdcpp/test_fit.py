"""A shallow Flux made with --fit draws much the same picture as its source."""

import os

import pytest
from safetensors.torch import save_file

import convert
from tests.sdcpp import networks
from tests.sdcpp.test_pictures import LEAST_PSNR, companions, draw, gigabytes_removed, psnr, store  # noqa: F401

pytestmark = pytest.mark.sdcpp


def test_flux(cli, companions):  # noqa: F811
    # From BF16, as Flux is published: its biases, norms and outer layers are then copied.
    save_file({name: weight.bfloat16() for name, weight in networks.flux().items()}, "diffusers.safetensors")
    cli("diffusers.safetensors", "flux.safetensors", "--only", "diffusion-model")
    size = convert.convert("diffusers.safetensors", "out.gguf", type="q4_k_m", dry_run=True).nbytes
    cli("diffusers.safetensors", "out.gguf", "--fit", size)
    assert 0.99 * size <= os.path.getsize("out.gguf") <= size
    found, expected = (draw(diffusion_model=path, **companions) for path in ("out.gguf", "flux.safetensors"))
    assert psnr(found, expected) >= LEAST_PSNR["q4_k_m"]
