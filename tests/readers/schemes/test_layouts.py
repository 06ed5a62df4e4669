"""Each layout from its definition. test_libraries.py has the same against the libraries, which are slow to load."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from convert.options import Options
from convert.planning.inputs import open_input
from convert.weights import count_schemes
from readers.blobs.session import Session
from readers.schemes.arrays import lazy
from tests.readers.schemes.layers import assert_close, assert_decodes, label
from tests.support import Gguf, assert_same, converted, saved, seeded
from writers.encodings import decoding

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def codes(*shape, below=16, seed=0):
    return torch.randint(below, shape, generator=torch.Generator().manual_seed(seed))


def fp8(*shape):
    return (seeded(*shape) * 100).clamp(-448, 448).to(torch.float8_e4m3fn)


def scales(*shape):
    return seeded(*shape, seed=1).abs() / 100 + 0.001


def spread(grid, height, width):
    return grid.float().repeat_interleave(height, -2).repeat_interleave(width, -1)


def low_first(nibbles):
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).to(torch.uint8)


def words(fields, bits=4):
    """Each row as a little-endian stream of bits."""
    nbytes = -(-fields.shape[1] * bits // 32) * 4
    rows = [sum(x << (bits * at) for at, x in enumerate(row)).to_bytes(nbytes, "little") for row in fields.tolist()]
    return torch.frombuffer(bytearray(b"".join(rows)), dtype=torch.int32).reshape(len(fields), -1)


def configure(**entries):
    Path("config.json").write_text(json.dumps({"quantization_config": entries}))


@pytest.fixture(autouse=True)
def narrow_bands(monkeypatch):
    monkeypatch.setattr(lazy, "BAND_BYTES", 700)


@pytest.mark.parametrize(("block", "is_stated"), [((128, 128), False), ((100, 50), False), ((120, 96), True)])
def test_block_wise_fp8(block, is_stated):
    if is_stated:
        configure(weight_block_size=block)
    weight, grid = fp8(2, 200, 300), scales(2, -(-200 // block[0]), -(-300 // block[1]))
    true = weight.float() * spread(grid, *block)[:, :200, :300]
    assert_decodes({"l.up_proj": weight, "l.up_proj_scale_inv": grid}, true, "block-wise fp8", "l.up_proj")


def test_block_wise_fp4():
    q, exponents = codes(6, 64), codes(6, 2, seed=1) + 115
    tensors = {"l.weight": low_first(q).view(torch.int8), "l.weight_scale_inv": exponents.to(torch.uint8)}
    assert_decodes(tensors, E2M1[q] * spread(2.0 ** (exponents - 127), 1, 32), "block-wise fp4")


@pytest.mark.parametrize("grid", [(1, 1), (12, 1), (1, 64), (12, 4), (3, 2)])
def test_scales_and_zero_points(grid):
    q, zero = (codes(12, 64, below=256) - 128).to(torch.int8), (codes(*grid, below=256, seed=2) - 128).to(torch.int8)
    block = 12 // grid[0], 64 // grid[1]
    true = (q - spread(zero, *block)) * spread(scales(*grid), *block)
    assert_decodes({"l.weight": q, "l.weight_scale": scales(*grid), "l.weight_zero_point": zero}, true, "scaled int8")
    tensors = {"l._weight_qdata": q, "l._weight_scale": scales(*grid), "l._weight_zero_point": zero}
    assert_decodes(tensors, true, "torchao")


def test_quanto():
    tensors = {"l.weight._data": fp8(8, 4, 3, 3), "l.weight._scale": scales(8, 1, 1, 1), "l.output_scale": scales()}
    assert_decodes(tensors, fp8(8, 4, 3, 3).float() * scales(8, 1, 1, 1), "quanto")


def test_nvfp4_and_microscaling():
    q, blocks, exponents = codes(20, 96), fp8(20, 6), (codes(20, 3, seed=1) + 115).to(torch.uint8)
    true, powers = E2M1[q] * spread(blocks, 1, 16), spread(2.0 ** (exponents - 127.0), 1, 32)
    tensors = {"l.weight": low_first(q), "l.weight_scale": blocks, "l.weight_scale_2": torch.tensor(0.003)}
    assert_decodes(tensors | {"l.input_scale": scales()}, true * 0.003, "ModelOpt NVFP4")
    tensors = {"l.weight_packed": low_first(q), "l.weight_scale": blocks, "l.weight_global_scale": torch.tensor([70.0])}
    assert_decodes(tensors, true / 70, "compressed-tensors NVFP4")
    tensors = {"l.weight_packed": low_first(q), "l.weight_scale": exponents}
    assert_decodes(tensors, E2M1[q] * powers, "compressed-tensors MXFP4")
    tensors = {"l.weight": fp8(20, 96), "l.weight_scale": exponents}
    assert_decodes(tensors, fp8(20, 96).float() * powers, "compressed-tensors MXFP8")


def test_gpt_oss():
    q, exponents = codes(3, 40, 2, 32), codes(3, 40, 2, seed=1) + 115
    true = (E2M1[q] * 2.0 ** (exponents[..., None] - 127)).reshape(3, 40, 64).transpose(1, 2)
    tensors = {"e.down_proj_blocks": low_first(q), "e.down_proj_scales": exponents.to(torch.uint8)}
    assert_decodes(tensors | {"e.down_proj_bias": seeded(3, 40)}, true, "gpt-oss MXFP4", "e.down_proj")


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_packed_integers(bits):
    q, zero = codes(21, 96, below=1 << bits), codes(21, 3, below=1 << bits, seed=1)
    tensors = {
        "l.weight_packed": words(q, bits),
        "l.weight_scale": scales(21, 3),
        "l.weight_shape": torch.tensor([21, 96]),
    }
    steps, kind = spread(scales(21, 3), 1, 32), "compressed-tensors packed integers"
    assert_decodes(tensors, (q - (1 << bits) // 2) * steps, kind)
    assert_decodes(tensors | {"l.weight_zero_point": words(zero.T, bits).T}, (q - spread(zero, 1, 32)) * steps, kind)


def gptq(zero, is_first=True):
    """GPTQModel saves its first format by taking 0x11111111 from each word, so a zero point of 0 borrows."""
    q, group, steps = codes(24, 64), codes(64, below=4, seed=2), scales(24, 4).half()
    tensors = {
        "l.qweight": words(q).T.contiguous(),
        "l.qzeros": words(zero.T) - 0x11111111 * is_first,
        "l.scales": steps.T.contiguous(),
        "l.g_idx": group.int(),
    }
    return tensors, (q - zero[:, group]) * steps.float()[:, group]


def test_gptq(cli):
    zero = codes(24, 4, seed=1)
    assert {0, 15} <= set(zero.flatten().tolist())
    assert_decodes(*gptq(zero), "GPTQ")
    assert "gptq_v2 looks the same" in cli("in.safetensors", "doubted.safetensors", "--type", "f16").err
    configure(quant_method="gptq", bits=4)
    assert "warning" not in cli("in.safetensors", "sure.safetensors", "--type", "f16").err
    configure(quant_method="gptq", checkpoint_format="gptq_v2")
    assert_decodes(*gptq(zero, is_first=False), "GPTQ")


@given(st.lists(st.sampled_from([0, 0, 1, 8, 15]), min_size=96, max_size=96))
def test_gptqs_borrows_run_through_a_word(points):
    tensors, true = gptq(torch.tensor(points).reshape(24, 4))
    save_file(tensors, "in.safetensors")
    assert_close(converted("in.safetensors", type="f32", dialect="gptq")["l.weight"], true)


def test_gptq_that_looks_like_its_second_format(refused):
    save_file(gptq(torch.full((24, 4), 8), is_first=False)[0], "in.safetensors")
    assert "--dialect gptq or gptq_v2" in refused("in.safetensors", "--type", "f16")


def awq(layer="l", outputs=24, inputs=64):
    def interleaved(fields):
        return words(fields.T.reshape(-1, outputs // 8, 8)[:, :, [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1))

    q, zero, steps = codes(outputs, inputs), codes(outputs, inputs // 16, seed=1), scales(outputs, inputs // 16).half()
    tensors = {"qweight": interleaved(q), "qzeros": interleaved(zero), "scales": steps.T.contiguous()}
    return {f"{layer}.{leaf}": x for leaf, x in tensors.items()}, (q - spread(zero, 1, 16)) * spread(steps, 1, 16)


def test_awq(refused):
    assert_decodes(*awq(), "AWQ")
    configure(quant_method="awq", version="marlin")
    assert "marlin" in refused("in.safetensors", "--type", "f16")


@pytest.mark.parametrize(
    ("before", "activation", "after"),
    [
        ("dense_h_to_4h", "act", "dense_4h_to_h"),
        ("dense_h_to_4h", "gelu_impl", "dense_4h_to_h"),
        ("up_proj", "act", "down_proj"),
        ("c_fc", "act", "c_proj"),
        ("fc_in", "act", "fc_out"),
    ],
)
def test_awqs_scaled_activation_goes_into_the_next_layer(cli, before, activation, after):
    (first, up), (second, down) = awq(f"h.0.mlp.{before}", 64, 64), awq(f"h.0.mlp.{after}", 64, 64)
    divisors, x = (seeded(64, seed=3).abs() + 0.5).half(), seeded(5, 64)
    save_file(tensors := first | second | {f"h.0.mlp.{activation}.scales": divisors}, "in.safetensors")
    found = converted("in.safetensors", type="f32", verify=True)
    assert sorted(found) == sorted(f"h.0.mlp.{name}.weight" for name in (before, after))
    hidden = torch.nn.functional.gelu(x @ found[f"h.0.mlp.{before}.weight"].T)
    expected = (torch.nn.functional.gelu(x @ up.T) / divisors) @ down.T
    assert_close(hidden @ found[f"h.0.mlp.{after}.weight"].T, expected, within=1e-5)
    assert_same(converted("in.safetensors", verify=True), tensors)
    assert_same(converted("in.safetensors", add_prefix="x."), {f"x.{name}": x for name, x in tensors.items()})


def test_a_scaled_activation_with_no_quantized_layer_after_it(refused):
    tensors = awq("mlp.up_proj", 64, 64)[0] | {"mlp.down_proj.weight": seeded(64, 64)}
    save_file(tensors | {"mlp.act.scales": scales(64)}, "in.safetensors")
    assert "mlp.act.scales" in refused("in.safetensors", "--type", "f32")
    save_file(tensors | {"mlp.act.scales": torch.ones(64)}, "in.safetensors")
    assert "mlp.up_proj.weight" in converted("in.safetensors", type="f32")


def nf4(storage=torch.uint8):
    """Blocks cross rows, and the last is short."""
    q, levels, nested_levels, peaks = codes(12 * 203), seeded(16), seeded(256), codes(39, below=256, seed=1)
    state = {"blocksize": 64, "shape": [12, 203], "nested_blocksize": 16, "nested_offset": 0.25}
    tensors = {
        "l.weight": (q[::2] << 4 | q[1::2]).to(torch.uint8).view(storage)[:, None],
        "l.weight.absmax": peaks.to(torch.uint8),
        "l.weight.quant_map": levels,
        "l.weight.nested_absmax": scales(3),
        "l.weight.nested_quant_map": nested_levels,
        "l.weight.quant_state.bitsandbytes__nf4": label(state),
    }
    absmax = nested_levels[peaks] * scales(3).repeat_interleave(16)[:39] + 0.25
    return tensors, (levels[q] * absmax.repeat_interleave(64)[: len(q)]).reshape(12, 203)


@pytest.mark.parametrize("storage", [torch.uint8, torch.bfloat16])
def test_nf4(cli, storage):
    tensors, true = nf4(storage)
    assert_decodes(tensors, true, "bitsandbytes NF4")
    assert_same(converted("in.safetensors", type="bf16"), {"l.weight": true.bfloat16()})
    assert "stays lost" in cli("in.safetensors", "out.gguf", "--verify").err
    assert_close(torch.from_numpy(Gguf("out.gguf").values("l.weight")), true.half())


def test_bitsandbytes_int8(refused):
    q = (codes(12, 64, below=255) - 127).to(torch.int8)
    tensors = {"l.weight": q, "l.SCB": scales(12), "l.weight_format": torch.tensor(0, dtype=torch.uint8)}
    assert_decodes(tensors, q * scales(12, 1) / 127, "bitsandbytes int8")
    save_file(tensors | {"l.weight_format": torch.tensor(2, dtype=torch.uint8)}, "in.safetensors")
    assert "tiled" in refused("in.safetensors", "--type", "f16")


def test_true_parameters_are_counted():
    tensors = nf4()[0] | {name.replace("l.", "m."): x for name, x in gptq(codes(24, 4))[0].items()}
    save_file(tensors | {"n.weight": seeded(5)}, "in.safetensors")
    with Session() as session:
        counts = count_schemes(open_input("in.safetensors", Options(), session).draft.weights)
    assert [(each.kind.value, each.parameters) for each in counts] == [
        ("bitsandbytes NF4", 12 * 203),
        ("GPTQ", 24 * 64),
    ]
    assert sum(each.nbytes for each in counts) == sum(x.nbytes for x in tensors.values())


def test_codes_keep_their_own_name_in_a_copy():
    tensors, true = gptq(codes(24, 4))
    save_file(tensors, "in.safetensors")
    moved = {name.replace("l.", "x.m."): x for name, x in tensors.items()}
    assert_same(converted("in.safetensors", rename=r"^l\.=m.", add_prefix="x."), moved)
    assert_same(converted("in.safetensors", include="l.qweight"), tensors)
    assert_close(converted("in.safetensors", type="f32", add_prefix="x.")["x.l.weight"], true)


def test_hunyuan_videos_scales_are_beside_the_file(cli, refused):
    name, norm = "double_blocks.0.img_attn_qkv", {"txt_in.individual_token_refiner.blocks.0.norm1.weight": seeded(64)}
    saved({"module": norm | {f"{name}.weight": fp8(32, 64)}}, "states_fp8.pt")
    assert "states_fp8_map.pt" in refused("states_fp8.pt", "--type", "bf16")
    assert "states_fp8_map.pt" in refused("states_fp8.pt", out="out.gguf")
    assert "states_fp8_map.pt" in cli("states_fp8.pt", "codes.safetensors").err

    saved({name: torch.tensor(0.001).bfloat16()}, "states_fp8_map.pt")
    true = norm | {f"{name}.weight": fp8(32, 64).float() * torch.tensor(0.001).bfloat16().float()}
    assert_same(converted("states_fp8.pt", type="f32"), true)
    cli("states_fp8.pt", "copy.safetensors", "--verify")
    assert_same(converted("copy.safetensors", type="f32"), true)

    cast = norm | {f"{name}.weight": (seeded(32, 64) / 20).to(torch.float8_e4m3fn)}
    assert_same(converted(saved(cast, "cast.pt"), type="f32"), {key: x.float() for key, x in cast.items()})


def block_fp8():
    return {"l.weight": fp8(256, 256), "l.weight_scale_inv": scales(2, 2)}


@pytest.mark.parametrize("make", [lambda: gptq(codes(24, 4))[0], lambda: awq()[0], lambda: nf4()[0], block_fp8])
def test_kernels_decode_the_common_schemes(make):
    """`assert_decodes` holds them to the right bits, and would not notice if numpy had stood in."""
    save_file(make(), "in.safetensors")
    with Session() as session:
        weight = next(each for each in open_input("in.safetensors", Options(), session).draft.weights if each.scheme)
        assert decoding._by_kernel(weight.values, 0, np.empty(256, np.float32))
