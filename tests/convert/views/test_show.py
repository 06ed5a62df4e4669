import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import Gguf, saved, seeded

DTYPES = [
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int8,
    torch.bool,
    torch.complex64,
]


@pytest.fixture
def printed(cli):
    def call(source, name):
        return cli("show", source, name).out.partition("\n")[2].partition("\nsizes [")[0]

    return call


@settings(max_examples=200)
@given(
    shape=st.lists(st.sampled_from([0, 1, 2, 3, 7, 12, 40]), max_size=3),
    dtype=st.sampled_from(DTYPES),
    scale=st.sampled_from([1e-6, 0.1, 1, 50, 1e9]),
    form=st.sampled_from([torch.clone, torch.round, torch.log, lambda x: x.abs() + 1]),
)
def test_values_are_laid_out_as_torch_does(printed, shape, dtype, scale, form):
    x = form(seeded(*shape) * scale).to(dtype)
    x = x * (1 - 2j) if x.is_complex() else x
    assert printed(saved({"w": x}), "w") == repr(x)


@pytest.mark.parametrize("index", ["0", "0, :8", "-1, ::3, 2", "..., 1", "1:3, 4:4", ":, -2:", "1, 2, 3"])
def test_slices(printed, index):
    x = seeded(20, 30, 5).permute(2, 0, 1)
    assert printed(saved({"a.w": x}), f"a.w[{index}]") == repr(eval(f"x[{index}]"))


def test_layout_and_flags(cli):
    x = seeded(4, 6)
    tensors = {"view": torch.nn.Parameter(x.T[1:]), "conj": x.to(torch.complex64).conj(), "sparse": x.to_sparse()}
    shown = cli("show", saved({"model": tensors, "other": x}), "*").out
    assert (
        "sizes [5, 4]  strides [1, 6]  storage offset 1\ndtype float32  device cpu  layout strided  flags requires_grad"
        in shown
    )
    assert "flags conj" in shown and "layout sparse_coo  flags sparse" in shown
    assert repr(x) in cli("show", "in.pth", "other").out


def test_quantized_values_are_decoded(cli, printed):
    cli(saved({"w": seeded(8, 256)}), "q.gguf", "--type", "q4_k")
    x = torch.from_numpy(Gguf("q.gguf").values("w"))
    assert (printed("q.gguf", "w"), printed("q.gguf", "w[3, 5:9]")) == (repr(x), repr(x[3, 5:9]))


def test_statistics_across_chunks(cli):
    x = seeded(700_000) + torch.linspace(1000, 1010, 700_000)
    shown = cli("show", saved({"w": torch.cat([x, torch.tensor([np.nan, np.inf, -np.inf])])}), "w").out
    found = re.search(r"min (\S+)  max (\S+)  mean (\S+)  std (\S+)  NaN 1  infinite 2", shown).groups()
    np.testing.assert_allclose(list(map(float, found)), [x.min(), x.max(), x.mean(), x.std()], 1e-5)
    heights = [int(count.replace(",", "")) for count in re.findall(r"\|#* +([\d,]+)", shown)]
    assert heights == np.histogram(x.double(), 10)[0].tolist()


def test_a_wrong_name_or_slice(cli):
    source = saved({"encoder.weight": seeded(2), "z": seeded(2)})
    assert "nearest names are encoder.weight" in cli("show", source, "encodr.wieght", status=1).err
    assert "outside" in cli("show", source, "z[2]", status=1).err
    assert "no slice" in cli("show", source, "z[x]", status=2).err


def test_a_quantized_weight_is_shown_decoded(cli):
    codes, scale = torch.tensor([[100, -50]], dtype=torch.int8), torch.tensor([[0.01]])
    tensors = {"a.weight": codes, "a.weight_scale": scale, "b.weight._data": codes, "b.weight._scale": scale}
    saved(tensors | {"c.int8_weight": codes, "c.scale": scale})
    for name, scheme in (("a.weight", "scaled int8"), ("b.weight[0]", "quanto")):
        out = cli("show", "in.pth", name).out
        assert "[ 1.0000, -0.5000]" in out and f"decoded from {scheme}" in out and "stored as I8 [1, 2]" in out
    assert "[100, -50]" in cli("show", "in.pth", "b.weight._data").out
    assert "0.0100" in cli("show", "in.pth", "a.weight_scale").out
    assert "these are codes" in cli("show", "in.pth", "c.int8_weight").out
