"""Quantized downloads that stable-diffusion.cpp cannot read become GGUFs that it draws from."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import convert
from tests.readers.schemes.layers import kitchen_layer
from tests.sdcpp import networks
from tests.sdcpp.test_pictures import LEAST_PSNR, draw, psnr

pytestmark = pytest.mark.sdcpp


def nf4(layer, weight):
    import bitsandbytes.functional as library

    codes, state = library.quantize_4bit(weight, quant_type="nf4", compress_statistics=True)
    tensors = {f"{layer}.weight.{name}": x for name, x in state.as_dict(packed=True).items()}
    return tensors | {f"{layer}.weight": codes}, library.dequantize_4bit(codes, state)


def nvfp4(layer, weight):
    return kitchen_layer(weight, "nvfp4", layer)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schemes")
    for name, weights in (("diffusers", networks.flux), ("vae", lambda: networks.vae(16)), ("clip_l", networks.clip)):
        save_file(weights(), folder / f"{name}.safetensors")
    convert.convert(folder / "diffusers.safetensors", folder / "flux.safetensors", only="diffusion-model")
    yield {name: folder / f"{name}.safetensors" for name in ("flux", "vae", "clip_l")}
    shutil.rmtree(folder)


@pytest.mark.parametrize("quantize", [nf4, nvfp4])
def test_flux(cli, files, tmp_path, quantize):
    true = load_file(files["flux"])
    packed = dict(true)
    for name in [name for name in true if "_blocks." in name and name.endswith(".weight") and true[name].ndim == 2]:
        tensors, true[name] = quantize(name.removesuffix(".weight"), true[name].to(torch.float32))
        packed |= tensors
    save_file(packed, "packed.safetensors")
    save_file(true, "true.safetensors")
    assert "sd-cli" in cli("packed.safetensors", "out.gguf", "--type", "q8_0").err
    others = {part: files[part] for part in ("vae", "clip_l")}
    found, expected = (draw(diffusion_model=file, **others) for file in ("out.gguf", "true.safetensors"))
    for path in tmp_path.iterdir():
        path.unlink()
    assert psnr(found, expected) >= LEAST_PSNR["q8_0"]
