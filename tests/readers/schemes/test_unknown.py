"""Codes beside anything like their scales are never taken for plain numbers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

import convert
from tests.readers.schemes.layers import KITCHEN, kitchen_layer
from tests.support import assert_same, converted, saved, seeded

I8, SCALE = (seeded(16, 64) * 30).to(torch.int8), seeded(16, 1).abs() / 1000
FP8 = I8.float().to(torch.float8_e4m3fn)
WORDS = I8.view(torch.int32)

UNKNOWN = {
    "another name": {"l.int8_weight": I8, "l.scale": SCALE},
    "fp8 under another name": {"l.kernel": FP8, "l.s": SCALE},
    "at the top": {"w": FP8, "w_scale": SCALE},
    "two in a layer": {"l.w1": FP8, "l.w13": FP8.clone(), "l.w1_scale": SCALE, "l.w13_scale": SCALE.clone()},
    "one scale for two": {"l.a": FP8, "l.b": FP8.clone(), "l.scales": SCALE},
    "under the weight": {"l.weight": FP8, "l.weight.scale": SCALE},
    "under a quantizer": {"l.weight": FP8, "l.weight_quantizer._amax": SCALE},
    "in a dictionary": {"l.weight": FP8, "scales.l.weight": SCALE},
    "both in dictionaries": {"codes.l": I8, "scales.l": SCALE},
    "HQQ": {"l.W_q": I8.view(torch.uint8), "l.scale": SCALE, "l.zero": SCALE.clone()},
    "MLX": {"l.weight": WORDS.view(torch.uint32), "l.scales": SCALE, "l.biases": SCALE.clone()},
    "quanto at 4 bits": {"l.weight._data._data": I8.view(torch.uint8), "l.weight._scale": SCALE, "l.weight._shift": I8},
    "Nunchaku": {"l.qweight": I8, "l.wscales": SCALE, "l.proj_up": seeded(16, 4)},
    "sparse": {"l.weight": I8, "l.weight_scale": SCALE, "l.bitmask": I8.view(torch.uint8)},
    "reordered": {"l.weight": I8, "l.weight_scale": SCALE, "l.weight_g_idx": WORDS[0]},
}


@pytest.mark.parametrize("tensors", UNKNOWN.values(), ids=UNKNOWN)
def test_copied_or_refused(refused, tensors):
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    save_file(tensors, "in.safetensors")
    assert_same(converted("in.safetensors"), tensors)
    for arguments in (["--type", "f8_e5m2", "--verify"], ["--type", "f32"]):
        assert "cannot be decoded" in refused("in.safetensors", *arguments)
    assert "cannot be decoded" in refused("in.safetensors", "--target", "sd.cpp", out="out.gguf")


BYTES = I8.view(torch.uint8).flatten()
DFLOAT11 = {"sign_mantissa": BYTES, "encoded_exponent": BYTES[:300], "luts": BYTES.reshape(4, 256), "gaps": BYTES[:40]}
DFLOAT11 |= {"output_positions": BYTES[:8], "split_positions": torch.tensor([512])}
EXL3 = {"trellis": I8.view(torch.int16).reshape(2, 4, 64), "suh": seeded(32).half(), "svh": seeded(64).half()}


@pytest.mark.parametrize(("name", "streams"), [("DFloat11", DFLOAT11), ("EXL3", EXL3)])
def test_streams_without_scales_are_copied_or_refused_by_name(cli, refused, name, streams):
    tensors = {f"blocks.0.{leaf}": x.clone() for leaf, x in streams.items()} | {"blocks.0.modulation": seeded(6, 32)}
    save_file(tensors, "in.safetensors")
    assert_same(converted("in.safetensors", verify=True), tensors)
    assert list(converted("in.safetensors", include="*modulation", type="f16")) == ["blocks.0.modulation"]
    assert name in refused("in.safetensors", "--type", "f16")
    assert name in refused("in.safetensors", "--type", "q8_0", out="out.gguf")
    if streams is DFLOAT11:  # GGUF has no type for its bytes, and they are not to be widened
        assert name in refused("in.safetensors", out="out.gguf")
    assert name in cli("inspect", "in.safetensors").out


def test_scales_beside_the_state_dict(cli, refused):
    saved({"state_dict": {"l.weight": FP8}, "weight_scales": {"l": SCALE}})
    assert "weight_scales" in refused("in.pth", "--type", "f16")
    assert "may be only codes" in cli("in.pth", "out.safetensors").err


def test_a_plain_cast_has_no_scales():
    tensors = {
        "text_projection": FP8,
        "logit_scale": seeded(),
        "block.scale_shift_table": seeded(6, 64),
        "block.modulation": FP8,
        "norm.query_norm.scale": seeded(64),
        "attn.table": FP8,
        "attn.scale": FP8[0],
        "quant_conv.weight": FP8,
        "upscale.weight": FP8,
    }
    assert_same(converted(saved(tensors), type="f32"), {name: x.float() for name, x in tensors.items()})


LAYERS = [kitchen_layer(seeded(32, 256), name)[0] for name in KITCHEN] + [
    {"l.qweight": WORDS[:8], "l.qzeros": WORDS[:2, :2], "l.scales": seeded(2, 16), "l.g_idx": WORDS.flatten()[:64] & 1},
    {"l.weight_packed": WORDS, "l.weight_scale": SCALE, "l.weight_shape": torch.tensor([16, 128])},
    {"l.weight_packed": I8.view(torch.uint8), "l.weight_scale": FP8[:, :8], "l.weight_global_scale": SCALE[0]},
    {"l.weight": FP8, "l.weight_scale_inv": seeded(2, 2)},
    {"l.weight": I8, "l.SCB": SCALE[:, 0]},
]
SHAPES = st.lists(st.sampled_from([0, 1, 2, 3, 16, 32, 128]), max_size=3)
TYPES = st.sampled_from([torch.uint8, torch.int8, torch.int32, torch.float8_e4m3fn, torch.float32, torch.bool])


@given(st.sampled_from(LAYERS), st.integers(0, 4), st.none() | SHAPES, TYPES)
def test_a_misshapen_part_is_decoded_or_gets_a_message(layer, index, shape, dtype):
    name = list(layer)[index % len(layer)]
    tensors = layer | {name: torch.ones(layer[name].shape if shape is None else shape).to(dtype)}
    save_file({key: x.contiguous().clone() for key, x in tensors.items()}, "in.safetensors")
    assert_same(converted("in.safetensors"), tensors)
    try:
        found = converted("in.safetensors", type="f32")
    except convert.TensorError as error:
        assert error.tensor.startswith("l.")
    else:
        assert list(found) == ["l.weight"] or set(found) == set(tensors)  # decoded, or its weight is no codes
