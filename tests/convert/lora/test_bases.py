"""Which family a LoRA is for, when it adapts the layers of one of diffusers' own models."""

import json
import re

import pytest

import convert
from convert.lora.adapter import read_adapter
from convert.options import Options
from convert.planning.inputs import open_input
from readers.blobs.session import Session
from tests.convert.targets import hollow as models
from tests.convert.targets.hollow import hollow, shapes_of

ATTENTION = r"\.(attn\d?|attention)\."


def lora_on(shapes, layers, metadata=None):
    factors = {}
    for name, shape in shapes.items():
        if len(shape) == 2 and name.endswith(".weight") and re.search(layers, name):
            module = f"transformer.{name.removesuffix('.weight')}"
            factors |= {f"{module}.lora_A.weight": (2, shape[1]), f"{module}.lora_B.weight": (shape[0], 2)}
    return hollow(factors, "lora.safetensors", metadata=metadata)


def bases(path):
    """Families have no order, so more than one is a fault."""
    with Session() as session:
        adapter = read_adapter(open_input(path, Options(), session).draft.weights, None)
    return [family.name for family in adapter.bases]


@pytest.mark.parametrize(
    ("model", "of_every_layer", "of_attention"),
    [
        ("sd1", "SD 1", "SD 1"),
        ("sdxl", "SDXL", "SDXL"),
        ("flux", "Flux 1", "Flux 1"),
        ("flux2", "Flux 2", "Flux 2"),
        ("chroma", "Chroma", "Flux 1"),
        ("hunyuan_video", "HunyuanVideo", "HunyuanVideo"),
        ("aura_flow", "AuraFlow", "AuraFlow"),
        ("wan", "Wan", "Wan"),
        ("ltx", "LTX", "LTX"),
        ("lumina", "Lumina 2", "Lumina 2"),
        ("z_image", "Z-Image", "Z-Image"),
    ],
)
def test_one_family_claims_a_lora(model, of_every_layer, of_attention):
    shapes = getattr(models, model)()
    assert bases(lora_on(shapes, ".")) == [of_every_layer]
    assert bases(lora_on(shapes, ATTENTION)) == [of_attention]


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("QwenImageTransformer2DModel", {"num_layers": 21}, "Qwen-Image"),
        ("SD3Transformer2DModel", {"num_layers": 24, "num_attention_heads": 24}, "SD3"),
        ("FluxTransformer2DModel", {"num_layers": 21, "num_single_layers": 1}, "Flux 1"),
        ("UNetMotionModel", {"cross_attention_dim": 768}, "SD 1"),
        ("UNetMotionModel", {"cross_attention_dim": 1024}, "SD 2"),
    ],
)
def test_a_lora_that_shows_two_families_signs(name, settings, expected):
    assert bases(lora_on(shapes_of("diffusers", name, **settings), ATTENTION)) == [expected]


@pytest.mark.parametrize(
    ("model", "layers", "named", "expected"),
    [
        ("chroma", ATTENTION, "ChromaTransformer2DModel", "Chroma"),
        ("sdxl", "attn2", "UNet2DConditionModel", "SDXL"),
        ("sdxl", "time_embedding", "UNet2DConditionModel", "an SD UNet"),
    ],
)
def test_pefts_configuration_settles_the_family_and_the_names_its_version(model, layers, named, expected):
    header = {"lora_adapter_metadata": json.dumps({"auto_mapping": {"base_model_class": named}})}
    assert convert.inspect(lora_on(getattr(models, model)(), layers, header))["lora"]["base"] == expected
