import json
import math

import pytest
import torch
from safetensors.torch import save_file

import convert
from tests import diffusers_models
from tests.support import Gguf, relative_rmse, saved, seeded


@pytest.fixture
def diff(cli):
    def call(*arguments):
        return json.loads(cli("diff", *arguments, "--json").out, parse_constant=pytest.fail)

    return call


def test_errors_are_those_of_the_gguf_packages_values(diff):
    weights = {"large": seeded(2048, 256) * 100, "small": seeded(8, 256, seed=1), "bias": seeded(7)}
    convert.convert(source := saved(weights), "out.gguf", type="q8_0", tensor_type_rules="small=q4_0")
    found, written = diff(source, "out.gguf"), Gguf("out.gguf")
    errors = {name: relative_rmse(written.values(name), weight) for name, weight in weights.items()}
    assert [(t["name_a"], t["type_b"]) for t in found["tensors"]] == [
        ("small", "Q4_0"),
        ("large", "Q8_0"),
        ("bias", "F32"),
    ]
    assert {t["name_a"]: t["rmse"] for t in found["tensors"]} == pytest.approx(errors, rel=1e-4)
    mean = sum(w.numel() * errors[name] ** 2 for name, w in weights.items()) / sum(w.numel() for w in weights.values())
    assert found["overall_rmse"] == pytest.approx(math.sqrt(mean), rel=1e-4)
    assert found == convert.diff(source, "out.gguf", threads=1)


@pytest.mark.parametrize(
    ("out", "name"), [("x.gguf", "q4_0"), ("x.gguf", "f16"), ("x.safetensors", "keep"), ("x.safetensors", "int8")]
)
def test_verify_gives_the_same_figure(cli, diff, out, name):
    cli(source := saved(diffusers_models.flux(1, width=64)), out, "--type", name)
    expected = diff(source, out)["overall_rmse"]
    assert (expected == 0) == (name == "keep")
    assert json.loads(cli("verify", source, out, "--json").out)["overall_rmse"] == pytest.approx(expected, rel=1e-4)
    assert name == "keep" or f"overall relative RMSE {expected:.4g}" in cli("verify", source, out).out


def test_names_shapes_and_types_that_differ(cli, diff):
    same = {"same": seeded(4), "linear": seeded(2, 3), "steps": torch.tensor([2**60])}
    a = saved(same | {"head": seeded(2, 3), "old": seeded(1)}, "a.pth")
    changed = {"linear": same["linear"].double().reshape(2, 3, 1, 1), "steps": same["steps"] + 1}
    b = saved(same | changed | {"head": seeded(3, 2), "new\x1b[2J": seeded(1)}, "b.pth")
    found = diff(a, b)
    assert (found["only_in_a"], found["only_in_b"], found["identical"]) == (["old"], ["new\x1b[2J"], False)
    assert [(t["name_a"], t["differing"]) for t in found["tensors"]] == [
        ("head", None),
        ("steps", 1),
        ("same", 0),
        ("linear", 0),
    ]
    text = cli("diff", a, b).out
    assert "[2, 3] -> [3, 2]" in text and "1 F32 -> F64" in text and "\x1b" not in text


@pytest.mark.parametrize("prefixes", [("module.", ""), ("", "bert."), ("model._orig_mod.", "net.")])
def test_prefixes_are_matched(diff, prefixes):
    weights = {"a.weight": seeded(2), "a.bias": seeded(3), "b.weight": seeded(4)}
    paths = [saved({prefix + name: x for name, x in weights.items()}, f"{prefix}x.pth") for prefix in prefixes]
    assert diff(*paths)["identical"]


def test_diffusers_names_are_matched_with_a_checkpoints(diff):
    weights = diffusers_models.flux()
    convert.convert(saved(weights), "alone.safetensors", only="diffusion-model")
    convert.convert("alone.safetensors", "whole.safetensors", add_prefix="model.diffusion_model.")
    assert diff("in.pth", "whole.safetensors")["identical"]
    weights["transformer_blocks.1.attn.to_k.weight"] += 1
    worst, second, *_ = diff("whole.safetensors", saved(weights))["tensors"]
    assert worst["name_a"] == "model.diffusion_model.double_blocks.1.img_attn.qkv.weight"
    assert (worst["differing"], worst["largest_error"], second["differing"]) == (64, pytest.approx(1), 0)


def test_scales_are_multiplied_in(diff):
    codes = seeded(4, 4).to(torch.float8_e4m3fn)
    save_file(
        {"a.weight": codes, "a.scale_weight": torch.tensor(4.0), "scaled_fp8": codes[0, :0].clone()}, "a.safetensors"
    )
    assert diff("a.safetensors", saved({"a.weight": codes.float() * 4}))["identical"]


def test_values_that_have_no_ratio(diff):
    odd = torch.tensor([torch.nan, torch.inf, 1.0])
    a = {"both": odd, "one": torch.ones(3), "zeros": torch.zeros(3), "huge": torch.tensor([1e308], dtype=torch.double)}
    b = {"both": odd, "one": odd, "zeros": torch.ones(3), "huge": -a["huge"]}
    rest = {"empty": torch.zeros(0), "complex": torch.tensor([3 + 4j])}
    found = diff(saved(a | rest, "a.pth"), saved(b | rest | {"complex": torch.tensor([3 + 5j])}, "b.pth"))
    errors = {t["name_a"]: t["rmse"] for t in found["tensors"]}
    assert errors == {"one": 1, "zeros": 1, "huge": 1, "complex": 0.2, "both": 0, "empty": 0}
    assert found["tensors"][0]["not_finite"] == 2


def test_a_selection_need_only_suit_one_side(cli, diff):
    source = saved({"G": {"w": seeded(3)}, "D": {"w": seeded(3, seed=1)}})
    cli(source, "out.safetensors", "--key", "D")
    assert diff(source, "out.safetensors", "--key", "D")["identical"]
    assert not diff("out.safetensors", source, "--key", "G")["identical"]
    assert "nothing" in cli("diff", source, "out.safetensors", "--key", "nothing", status=1).err


def test_unrelated_models_and_missing_ones(cli, diff):
    a, b = saved({"a": seeded(2)}, "a.pth"), saved({"b": seeded(2)}, "b.pth")
    assert diff(a, b)["overall_rmse"] is None
    assert "no tensor could be compared" in cli("diff", a, b).out
    assert "gone.pth" in cli("diff", a, "gone.pth", status=1).err
