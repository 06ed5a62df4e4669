import json

import pytest
import torch

import convert
from convert.mixes import REQUESTS
from tests import diffusers_models
from tests.support import saved, seeded


def scaled_fp8():
    codes = seeded(32, 256).to(torch.float8_e4m3fn)
    return {
        "a.weight": codes,
        "a.scale_weight": torch.tensor(2.0),
        "scaled_fp8": codes[0, :0],
        "b.weight": seeded(4, 96),
    }


@pytest.mark.parametrize("weights", [lambda: diffusers_models.flux(1, width=256), scaled_fp8], ids=["flux", "fp8"])
def test_each_size_is_that_of_a_conversion(cli, weights):
    source = saved({"model": weights(), "epoch": 3})
    sizes = json.loads(cli("inspect", source, "--sizes", "--json").out)["sizes"]
    assert {size["type"] for size in sizes} == {"keep", *REQUESTS}
    for size in sizes:
        report = convert.convert(source, f"out.{size['format'].lower()}", type=size["type"], dry_run=True)
        assert size["nbytes"] == report.nbytes, size


def test_the_table(cli):
    source = saved({"a.weight": seeded(32, 256)})
    lines = cli("inspect", source, "--sizes").out.splitlines()
    assert len(lines) < 40
    nbytes = convert.convert(source, "out.gguf", type="q8_0").nbytes
    assert [line.split()[-1] for line in lines if " q8_0 " in line] == [str(nbytes)]


def test_errors_are_near_those_that_verify_measures_and_the_usual_types_are_marked():
    source = saved({f"{number}.weight": seeded(64, 256, seed=number).half() for number in range(3)})
    sizes = {(size["type"], size["format"]): size for size in convert.inspect(source, sizes=True)["sizes"]}
    for name, format in [("bf16", "GGUF"), ("q8_0", "GGUF"), ("q4_k_m", "GGUF"), ("int8_convrot", "safetensors")]:
        (output,) = convert.convert(source, f"{name}.{format.lower()}", type=name).files
        assert sizes[name, format]["rmse"] == pytest.approx(convert.verify(source, output)["overall_rmse"], rel=0.1)
    marked = {name for (name, _), size in sizes.items() if size["recommended"]}
    assert {"q8_0", "q4_k_m"} <= marked and marked.isdisjoint({"f16", "f32", "q4_0", "w4a4"})


def test_a_format_that_cannot_hold_it_says_why(cli):
    source = saved({"a": torch.ones(2, dtype=torch.complex64)})
    sizes = json.loads(cli("inspect", source, "--sizes", "--json").out)["sizes"]
    assert all((size["nbytes"] is None) == (size["format"] == "GGUF") for size in sizes)
    assert cli("inspect", source, "--sizes").out.count("no type that holds") == 1
