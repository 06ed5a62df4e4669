"""A small Flux, from each quantized layer that this ComfyUI knows."""

import pytest

import convert
from readers.schemes.markers import MARKERS
from tests.comfyui import program
from tests.sdcpp.networks import weights_of
from tests.support import relative_rmse, saved, seeded
from writers.encodings.known import BY_SCHEME

pytestmark = pytest.mark.comfyui

# Of the output. The integer types round the activations too: w4a4 to four bits.
MOST_ERROR = {"fp8": 0.03, "mxfp8": 0.03, "nvfp4": 0.08, "int8": 0.02, "int8_convrot": 0.02, "w4a8": 0.08, "w4a4": 0.16}
INPUTS = [x.numpy() for x in (seeded(1, 16, 8, 8), seeded(1).abs(), seeded(1, 16, 4096), seeded(1, 768))]


def known_formats():
    from comfy.quant_ops import QUANT_ALGOS

    return list(QUANT_ALGOS)


def packed_layers(path):
    modules = program.diffusion_model(path).model.diffusion_model.modules()
    return sum(getattr(module, "quant_format", None) is not None for module in modules)


@pytest.fixture(scope="module")
def flux(tmp_path_factory):
    """Under diffusers' names, so that fused projections are packed too."""
    sizes = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2}
    return saved(weights_of("diffusers", "FluxTransformer2DModel", **sizes), tmp_path_factory.mktemp("flux") / "in.pth")


@pytest.mark.parametrize("encoding", BY_SCHEME.values(), ids=lambda encoding: encoding.name)
def test_flux_runs(comfyui, flux, encoding):
    if MARKERS[encoding.scheme]["format"] not in comfyui(known_formats):
        pytest.skip(f"this ComfyUI has no {encoding.name}")
    convert.convert(flux, "true.safetensors", target="comfyui")
    report = convert.convert(flux, "out.safetensors", type=encoding.name, verify=True)
    assert {each.program: each.verdict for each in report.loads_in}["comfyui"] == "yes"
    assert comfyui(program.describe, "out.safetensors") == comfyui(program.describe, "true.safetensors")
    assert comfyui(packed_layers, "out.safetensors") == 13
    found, expected = (comfyui(program.forward, out, *INPUTS) for out in ("out.safetensors", "true.safetensors"))
    print(f"{encoding.name}: output error {relative_rmse(found, expected):.4f}")
    assert 0 < relative_rmse(found, expected) < MOST_ERROR[encoding.name]
