"""--other-type and --no-widen."""

import pytest
import torch
from safetensors.torch import save_file

import convert
from tests.support import Gguf, assert_same, converted, saved, seeded, tensors_in

BLOCK = "double_blocks.0."
LINEAR = f"{BLOCK}img_mlp.0.weight"
OTHERS = {f"{BLOCK}conv.weight": seeded(32, 64, 3, 3), f"{BLOCK}img_mlp.0.bias": seeded(64)}
MODEL = {LINEAR: seeded(64, 256)} | OTHERS


@pytest.mark.parametrize("name", ["int8_convrot", "f8_e4m3"])
def test_other_type_casts_what_the_type_leaves_alone(name, cli):
    usual = convert.convert(saved(MODEL), "usual.safetensors", type=name, target="comfyui")
    assert any("--other-type f16 saves 36.9 kB" in warning for warning in usual.warnings)
    flags = "--type", name, "--target", "comfyui", "--other-type", "bf16"
    assert "--other-type f16" not in cli("in.pth", "out.safetensors", *flags).err
    expected = tensors_in("usual.safetensors") | {key: tensor.bfloat16() for key, tensor in OTHERS.items()}
    assert_same(tensors_in("out.safetensors"), expected)
    cli("verify", "in.pth", "out.safetensors", *flags)


def test_other_type_yields_to_a_loader():
    convert.convert(saved(MODEL | {"img_in.weight": seeded(64, 64)}), "a.gguf", type="q8_0", other_type="bf16")
    types = Gguf("a.gguf").types
    assert [types[name] for name in (*MODEL, "img_in.weight")] == ["Q8_0", "F16", "F32", "BF16"]


def test_other_type_is_a_plain_type_and_goes_with_a_quantized_one(refused, cli):
    assert "f16, bf16, f32" in refused(saved(MODEL), "--other-type", "q8_0", status=2)
    assert "changes nothing" in cli("in.pth", "out.safetensors", "--other-type", "f16").err


def test_no_widen_keeps_what_is_narrower(cli):
    mixed = {
        "a.weight": seeded(8, 32).to(torch.float8_e4m3fn),
        "b.weight": seeded(8, 32),
        "c.bias": seeded(8).bfloat16(),
    }
    found = converted(saved(mixed), type="f16", no_widen=True)
    assert_same(found, {name: tensor if name == "a.weight" else tensor.half() for name, tensor in mixed.items()})
    cli("verify", "in.pth", "out.safetensors", "--type", "f16", "--no-widen")
    # GGUF has no fp8, and F16 would be wider still.
    convert.convert("in.pth", "out.gguf", type="q8_0", no_widen=True)
    assert Gguf("out.gguf").types["a.weight"] == "Q8_0"


@pytest.mark.parametrize("wider", ["f16", "int8"])
def test_no_widen_keeps_a_quantized_layer_with_its_scales(wider):
    packed = converted(saved({LINEAR: MODEL[LINEAR]}), type="nvfp4")
    save_file(packed, "packed.safetensors")
    assert_same(converted("packed.safetensors", type=wider, no_widen=True), packed)


def test_no_widen_keeps_smaller_blocks():
    convert.convert(saved(MODEL), "small.gguf", type="q4_0")
    convert.convert("small.gguf", "out.gguf", type="q8_0", no_widen=True)
    assert Gguf("out.gguf").tensors[LINEAR].data.tobytes() == Gguf("small.gguf").tensors[LINEAR].data.tobytes()
