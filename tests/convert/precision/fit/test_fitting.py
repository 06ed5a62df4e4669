import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import convert
from convert.option_values import parse_budget
from tests import diffusers_models
from tests.convert.precision.test_importance import dat
from tests.support import Gguf, saved, seeded

LAYERS = [f"self_attn.{letter}_proj" for letter in "qkvo"] + ["mlp.up_proj", "mlp.down_proj"]


def transformer(blocks=6, shape=(32, 256), dtype=torch.float32):
    names = [f"layers.{block}.{layer}.weight" for block in range(blocks) for layer in LAYERS]
    weights = {name: seeded(*shape, seed=seed) for seed, name in enumerate(names)} | {"norm.weight": seeded(256)}
    return {name: weight.to(dtype) for name, weight in weights.items()}


def planned(source, out="out.gguf", **options):
    return convert.convert(source, out, dry_run=True, **options)


def bits(report):
    return {t.name: 8 * t.nbytes / np.prod(t.shape) for t in report.tensors}


@pytest.mark.parametrize(
    ("typed", "amount", "is_per_weight"),
    [
        ("6GB", 6e9, False),
        ("5.5 GiB", 5.5 * 2**30, False),
        (1234, 1234, False),
        (6e9, 6e9, False),
        ("4.5BPW", 4.5, True),
    ],
)
def test_sizes_as_typed(typed, amount, is_per_weight):
    assert parse_budget(typed)[:2] == (amount, is_per_weight)


@pytest.mark.parametrize(
    "flags", [["0"], ["-1GB"], ["6 gallons"], ["bpw"], ["1MB", "--type", "q4_k"], ["1MB", "--like", "x"]]
)
def test_wrong_usage(refused, flags):
    assert "--fit" in refused(saved(transformer(1)), "--fit", *flags, out="out.gguf", status=2)


@pytest.mark.parametrize("suffix", ["gguf", "safetensors"])
def test_every_size_is_met_within_a_hundredth(suffix):
    source, out = saved(transformer(shape=(128, 256))), f"out.{suffix}"
    for size in np.random.default_rng(0).integers(720_000, 1_200_000, 6).tolist():
        report = convert.convert(source, out, fit=size, force=True, metadata={"note": "x" * 20_000})
        assert 0.99 * size <= os.path.getsize(out) == report.nbytes <= size


def test_shards_and_their_index_count():
    report = convert.convert(saved(transformer()), "out.safetensors", fit=300_000, max_shard_size="100kB")
    assert len(report.files) > 2 and sum(map(os.path.getsize, report.files)) <= 300_000


@pytest.mark.parametrize("out", ["out.gguf", "out.safetensors"])
def test_the_least_size_that_the_error_gives_can_be_had(cli, refused, out):
    source = saved(transformer())
    least = int(re.search(r"(\d+) bytes", refused(source, "--fit", "10kB", out=out))[1])
    refused(source, "--fit", least - 1, out=out)
    cli(source, out, "--fit", least)
    assert os.path.getsize(out) == least


def test_bits_a_weight(refused):
    source = saved(transformer())
    found = bits(planned(source, fit="4.5bpw"))
    assert found.pop("norm.weight") == 32
    assert 0.99 * 4.5 <= np.mean(list(found.values())) <= 4.5
    assert "--fit 2.63bpw" in refused(source, "--fit", "2bpw", out="out.gguf")
    assert "none of its weights" in refused(saved({"bias": seeded(8)}), "--fit", "4bpw", out="out.gguf")


def test_bits_go_to_sensitive_weights_and_to_small_ones():
    small = {"layers.0.self_attn.q_proj.weight": seeded(1, 256)}
    found = bits(planned(saved(transformer() | small), fit="5bpw"))
    assert found["layers.1.self_attn.v_proj.weight"] > found["layers.1.self_attn.q_proj.weight"]
    assert found["layers.0.self_attn.q_proj.weight"] > found["layers.1.self_attn.v_proj.weight"]


def test_errors_are_measured():
    """Values that Q2_K holds all but exactly need no more."""
    easy = {"layers.1.mlp.down_proj.weight": (torch.arange(32 * 256) % 4).reshape(32, 256).float()}
    found = bits(planned(saved(transformer() | easy), fit="5bpw"))
    assert found["layers.1.mlp.down_proj.weight"] < 3 < 5 < found["layers.2.mlp.down_proj.weight"]


def test_rows_of_zeros_do_not_pass_for_the_whole_weight():
    sparse = torch.zeros(4096, 256)
    sparse[0] = seeded(256)
    report = planned(saved({"a.weight": sparse, "b.weight": seeded(4096, 256)}), fit="5.5bpw")
    assert {tensor.type for tensor in report.tensors} == {"Q5_K"}


@pytest.mark.parametrize(("out", "size"), [("out.gguf", "5bpw"), ("out.safetensors", "6.5bpw")])
def test_importances_weigh_the_errors(out, size):
    """Only `a`'s important columns are quiet ones, which lose most beside their loud neighbours."""
    is_loud = np.arange(256) % 2 == 0
    weight = seeded(64, 256) * torch.tensor(np.where(is_loud, 1, 0.05)).float()
    source = saved({"a.weight": weight, "b.weight": weight.clone()})
    for quiet, loud in (("a.weight", "b.weight"), ("b.weight", "a.weight")):
        matrix = dat({quiet: np.where(is_loud, 1, 3).astype("f4"), loud: np.where(is_loud, 3, 1).astype("f4")})
        found = {t.name: t.nbytes for t in planned(source, out, fit=size, imatrix=matrix).tensors}
        assert found[quiet] > found[loud]


@pytest.mark.parametrize("out", ["out.gguf", "out.safetensors"])
def test_the_plan_is_the_same_every_time_and_verifies(cli, out):
    source = saved(transformer())
    report = convert.convert(source, out, fit="220kB", threads=1, verify=True)
    assert convert.convert(source, "again" + Path(out).suffix, fit="220kB", verify=True).tensors == report.tensors
    assert Path(out).read_bytes() == Path("again" + Path(out).suffix).read_bytes()
    unmeasured = [replace(tensor, rmse=None) for tensor in report.tensors]
    assert planned(source, out, fit="220kB", verify=True).tensors == unmeasured
    cli("verify", source, out)
    cli("verify", source, out, "--fit", "220kB")
    assert "larger than --fit" in cli("verify", source, out, "--fit", "200kB", status=1).out


@pytest.mark.parametrize(("dtype", "name"), [(torch.float32, "F16"), (torch.half, "F16"), (torch.bfloat16, "BF16")])
def test_ample_room_gives_sixteen_bits(dtype, name):
    report = planned(saved(transformer(1, dtype=dtype)), fit="1GB")
    assert {tensor.type for tensor in report.tensors if len(tensor.shape) == 2} == {name}
    assert bits(report)["norm.weight"] == 8 * dtype.itemsize
    assert any("best type" in note for note in report.notes)


@pytest.mark.parametrize("size", ["150kB", "1GB"])
def test_no_weight_gets_more_bits_than_its_source_had(size):
    before = convert.convert(saved(transformer()), "q4.gguf", type="q4_k_m")
    after = convert.convert("q4.gguf", "out.gguf", fit=size)
    assert all(bits(after)[name] <= most for name, most in bits(before).items())
    old, new = Gguf("q4.gguf"), Gguf("out.gguf")
    unchanged = [name for name in old.types if old.types[name] == new.types[name]]
    assert all(np.array_equal(old.tensors[name].data, new.tensors[name].data) for name in unchanged)
    assert (len(unchanged) == len(old.types)) == (size == "1GB")


def test_rules_win_and_count():
    report = planned(saved(transformer()), fit="220kB", tensor_type_rules=r"0\.self_attn.q=f32,1\.mlp=q4_0")
    types = {tensor.name: tensor.type for tensor in report.tensors}
    assert (types["layers.0.self_attn.q_proj.weight"], types["layers.1.mlp.up_proj.weight"]) == ("F32", "Q4_0")
    assert 0.99 * 220_000 <= report.nbytes <= 220_000


def test_the_loaders_floors_hold():
    source = saved(diffusers_models.flux(1, width=256))
    floors = {t.name: t.type for t in planned(source, type="q2_k").tensors if t.type in ("F16", "F32")}
    convert.convert(source, "out.gguf", fit="3bpw")
    types = Gguf("out.gguf").types
    assert floors["time_in.in_layer.weight"] == "F16" and floors.items() <= types.items()
    assert types["double_blocks.0.img_mlp.0.weight"] in ("Q2_K", "Q3_K")


def test_odd_shapes_and_values(refused):
    odd = {"short": seeded(8, 96), "prime": seeded(8, 7), "conv": seeded(4, 4, 3, 3), "empty": torch.zeros(0, 256)}
    odd |= {"long": seeded(1, 1 << 16), "steps": torch.arange(512).reshape(2, 256), "scalar": torch.tensor(1.0)}
    odd |= {"loud": seeded(2, 256) * 1e5}
    convert.convert(saved(odd), "out.gguf", fit="1MB", verify=True)
    types = Gguf("out.gguf").types
    assert (types["long"], types["steps"], types["loud"]) == ("F16", "I64", "Q8_0")
    message = refused(saved({"bad": torch.full((4, 256), torch.nan)}), "--fit", "5bpw", out="bad.gguf")
    assert "'bad'" in message and "NaN" in message
