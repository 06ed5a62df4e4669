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


def test_a_format_that_cannot_hold_it_says_why(cli):
    source = saved({"a": torch.ones(2, dtype=torch.complex64)})
    sizes = json.loads(cli("inspect", source, "--sizes", "--json").out)["sizes"]
    assert all((size["nbytes"] is None) == (size["format"] == "GGUF") for size in sizes)
    assert cli("inspect", source, "--sizes").out.count("no type that holds") == 1
