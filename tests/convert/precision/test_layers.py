"""--type fp8, mxfp8, nvfp4, int8, int8_convrot, w4a8 and w4a4, as a user meets them."""

import json
import struct
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import convert
from tests.readers.schemes.layers import KITCHEN, assert_close, kitchen_decoded, kitchen_layer, label
from tests.support import assert_same, converted, flip, metadata_in, relative_rmse, saved, seeded, tensors_in

WEIGHT = seeded(128, 256) / 20
PACKED = {"double_blocks.0.img_mlp.0.weight": WEIGHT.bfloat16(), "double_blocks.0.img_mlp.2.weight": seeded(32, 512)}
KEPT = {
    "double_blocks.0.img_mlp.0.bias": (seeded(128), "not a linear"),
    "double_blocks.0.conv.weight": (seeded(32, 256, 1, 1).half(), "not a linear"),
    "double_blocks.0.odd.weight": (seeded(32, 200).half(), "multiple"),
    "double_blocks.0.steps": (torch.arange(4), "not floating-point"),
    "img_in.weight": (WEIGHT.half(), "first, last or conditioning"),
    "token_embed.weight": (WEIGHT.half(), "table"),
}
MODEL = PACKED | {name: tensor for name, (tensor, _) in KEPT.items()}
each_type = pytest.mark.parametrize("name", KITCHEN)


def marker_of(tensors, layer):
    return json.loads(bytes(tensors[f"{layer}.comfy_quant"].tolist()))


@each_type
def test_only_linear_weights_are_packed(cli, name):
    planned = convert.convert(saved(MODEL), "out.safetensors", type=name, dry_run=True)
    report = convert.convert("in.pth", "out.safetensors", type=name, verify=True)
    assert report.target == "comfyui" and planned.nbytes == Path("out.safetensors").stat().st_size
    found, reasons = tensors_in("out.safetensors"), {tensor.name: tensor.reason for tensor in report.tensors}
    for key, (tensor, reason) in KEPT.items():
        assert_same({key: found[key]}, {key: tensor})
        assert reason in reasons[key]
    cli("verify", "in.pth", "out.safetensors")
    cli("verify", "in.pth", "out.safetensors", "--type", name)
    Path("out.safetensors").rename("packed.safetensors")
    decoded = converted("packed.safetensors", type="f32")
    for key, true in PACKED.items():
        assert_close(decoded[key], kitchen_decoded(found, key.removesuffix(".weight"), true.shape))
        assert relative_rmse(decoded[key].numpy(), true.float()) < 0.12
    assert_same(converted("packed.safetensors", type=name), found)


@pytest.mark.parametrize("leaf", ["weight", "weight_scale", "weight_scale_2", "comfy_quant"])
def test_verify_notices_one_bit(cli, leaf):
    tensor = converted(saved({"l.weight": WEIGHT}), type="nvfp4")[f"l.{leaf}"]
    flip("out.safetensors", bytes(tensor.reshape(-1).view(torch.uint8)[-32:].tolist()))
    assert not json.loads(cli("verify", "in.pth", "out.safetensors", "--json", status=1).out)["ok"]


def test_rules_mix_formats_and_win_over_taste(cli, refused):
    rules = r"img_in=int8_convrot,mlp\.2=w4a8,odd=int8,bias=f16"
    found = converted(saved(MODEL), type="fp8", tensor_type_rules=rules)
    formats = [marker_of(found, layer)["format"] for layer in ("img_in", *(key[:-7] for key in PACKED))]
    assert formats == ["int8_tensorwise", "float8_e4m3fn", "asym_w4a8_int8"]
    assert found["double_blocks.0.odd.weight"].dtype is found["double_blocks.0.img_mlp.0.bias"].dtype is torch.half
    cli("verify", "in.pth", "out.safetensors")
    assert "write a .safetensors" in refused("in.pth", "--type", "int8", out="out.gguf", status=2)


def test_shards_threads_and_batches(cli):
    model = {f"blocks.{index}.weight": seeded(1056, 2304, seed=index).bfloat16() for index in range(4)}
    expected = converted(saved(model, "in/model.pth"), type="nvfp4", threads=1)
    cli("in/model.pth", "shards.safetensors", "--type", "nvfp4", "--max-shard-size", "1MB", "--verify")
    places = json.loads(Path("shards.safetensors.index.json").read_text())["weight_map"]
    assert len({(key.rpartition(".")[0], shard) for key, shard in places.items()}) == len(set(places.values())) == 4
    assert_same(converted("shards.safetensors.index.json"), expected)
    assert_same(converted("in/model.pth", type="nvfp4", threads=3), expected)
    cli("batch", "in", "--out-dir", "many", "--to", "safetensors", "--type", "nvfp4")
    assert_same(tensors_in("many/model.safetensors"), expected)


def test_an_importance_matrix(cli):
    columns = (2 * seeded(256, seed=1)).exp()
    Path("m.dat").write_bytes(struct.pack("<ii8sii", 1, 8, b"l.weight", 1, 256) + columns.numpy().tobytes())
    source = saved({"l.weight": WEIGHT})
    plain, weighted = (converted(source, type="nvfp4", imatrix=matrix) for matrix in (None, "m.dat"))
    errors = [((kitchen_decoded(x, "l", WEIGHT.shape) - WEIGHT).square() * columns).sum() for x in (plain, weighted)]
    assert errors[1] < 0.7 * errors[0]
    cli("verify", source, "out.safetensors", "--imatrix", "m.dat")
    assert "no effect" in cli(source, "rotated.safetensors", "--type", "w4a4", "--imatrix", "m.dat").err


def test_legacy_fp8_gets_the_current_marker():
    tensors, _ = kitchen_layer(WEIGHT, "fp8")
    legacy = {"l.weight": tensors["l.weight"], "l.scale_weight": tensors["l.weight_scale"], "l.scale_input": seeded()}
    found = converted(saved(legacy | {"scaled_fp8": torch.zeros(2).to(torch.float8_e4m3fn)}), type="fp8")
    marker = label({"format": "float8_e4m3fn", "full_precision_matrix_mult": True})
    assert_same(found, tensors | {"l.input_scale": seeded(), "l.comfy_quant": marker})


@each_type
def test_a_marker_in_the_header_becomes_a_tensor(name):
    tensors, _ = kitchen_layer(WEIGHT, name)
    record = json.dumps({"layers": {"l": marker_of(tensors, "l")}})
    del tensors["l.comfy_quant"]
    save_file(tensors, "in.safetensors", {"_quantization_metadata": record})
    found = converted("in.safetensors", type=name)
    assert json.loads(bytes(found.pop("l.comfy_quant").tolist())).items() >= KITCHEN[name][2].items()
    assert_same(found, tensors)
    assert metadata_in("out.safetensors") == {"format": "pt"}


def modelopt(is_swizzled):
    from comfy_kitchen.float_utils import from_blocked

    tensors, true = kitchen_layer(WEIGHT, "nvfp4")
    codes, scales = tensors["l.weight"], tensors["l.weight_scale"]
    theirs = {
        "l.weight": codes << 4 | codes >> 4,
        "l.weight_scale": scales if is_swizzled else from_blocked(scales, 128, 16),
    }
    return tensors, tensors | {name: x.contiguous() for name, x in theirs.items()}, true


def test_modelopts_nvfp4_becomes_comfyuis_without_loss(cli):
    expected, theirs, _ = modelopt(is_swizzled=False)
    del theirs["l.comfy_quant"]
    save_file(theirs, "in.safetensors", {"quantization_config": '{"quant_method": "modelopt"}'})
    assert "without loss" in cli("in.safetensors", "out.safetensors", "--type", "nvfp4", "--verify").err
    assert_same(tensors_in("out.safetensors"), expected)
    assert metadata_in("out.safetensors") == {"format": "pt"}
    cli("verify", "in.safetensors", "out.safetensors")


@pytest.mark.parametrize("dialect", ["comfyui", "modelopt", "modelopt_swizzled"])
def test_the_user_says_which_dialect(cli, refused, dialect):
    expected, theirs, true = modelopt(is_swizzled=dialect == "modelopt_swizzled")
    save_file(expected if dialect == "comfyui" else theirs, "in.safetensors", {"quantization_config": "{}"})
    assert "--dialect" in refused("in.safetensors", "--type", "nvfp4")
    assert_close(converted("in.safetensors", type="f32", dialect=dialect)["l.weight"], true)
    assert_same(converted("in.safetensors", type="nvfp4", dialect=dialect), expected)
    assert "decoded from" in cli("show", "in.safetensors", "l.weight", "--dialect", dialect).out


def test_another_scheme_is_decoded_where_it_is_not_packed_again(cli):
    codes, scale = (WEIGHT * 500).to(torch.int8), seeded(128, 1).abs() / 500
    layers = ("img_in", "double_blocks.0.img_mlp.0")
    tensors = {f"{layer}.weight.{leaf}": x for layer in layers for leaf, x in (("_data", codes), ("_scale", scale))}
    assert "stays lost" in cli(saved(tensors), "out.safetensors", "--type", "w4a4").err
    found = tensors_in("out.safetensors")
    assert_same({"x": found["img_in.weight"]}, {"x": (codes * scale).half()})
    assert relative_rmse(kitchen_decoded(found, layers[1], WEIGHT.shape).numpy(), codes * scale) < 0.12
    cli("verify", "in.pth", "out.safetensors")


def test_the_plain_cast_points_to_fp8(cli):
    assert "warning: f8_e4m3 is a plain cast" in cli(saved(MODEL), "cast.safetensors", "--type", "f8_e4m3").err
    cast, found = tensors_in("cast.safetensors"), converted("cast.safetensors", type="FP8")
    assert all(torch.equal(kitchen_decoded(found, key[:-7], cast[key].shape), cast[key].float()) for key in PACKED)


def test_a_joined_encoder_keeps_the_markers_of_its_header():
    tensors, true = kitchen_layer(WEIGHT, "int8_convrot")
    record = json.dumps({"layers": {"l": marker_of(tensors, "l")}})
    del tensors["l.comfy_quant"]
    save_file(tensors, "t5.safetensors", {"_quantization_metadata": record})
    found = converted(saved(MODEL), t5xxl="t5.safetensors")
    assert_close(kitchen_decoded(found, "text_encoders.t5xxl.transformer.l", WEIGHT.shape), true)


def test_inspect_names_the_scheme_and_counts_true_parameters(cli):
    tensors, _ = kitchen_layer(WEIGHT, "w4a8")
    facts = json.loads(cli("inspect", saved(tensors | {"l.bias": seeded(128)}), "--json").out)
    nbytes = sum(tensor.nbytes for tensor in tensors.values())
    assert facts["schemes"] == [{"name": "ComfyUI w4a8", "weights": 1, "parameters": 128 * 256, "nbytes": nbytes}]
    assert facts["parameters"] == 128 * 257 and "ComfyUI w4a8" in cli("inspect", "in.pth").out


def test_a_unet_gets_the_names_under_which_comfyui_finds_its_scales():
    layer = "down_blocks.0.attentions.0.transformer_blocks.0.attn1.to_q.weight"
    unet = {layer: WEIGHT, "conv_in.weight": seeded(4, 4, 3, 3), "time_embedding.linear_1.weight": seeded(4, 4)}
    found = converted(saved(unet | {"down_blocks.0.resnets.0.conv1.weight": seeded(4, 4, 3, 3)}), type="fp8")
    assert "input_blocks.1.1.transformer_blocks.0.attn1.to_q.weight_scale" in found
