import array
import gc
import io
import pickle
import sys
import types
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import convert
from readers import limits
from tests.support import Reduced, assert_same, converted, elsewhere, saved, seeded

WEIGHTS = {"fc.weight": seeded(4, 3)}
HALVES = seeded(4, 3).bfloat16()
AS_UINT16 = HALVES.view(torch.uint16).numpy()


def pickled(value, protocol=4):
    Path("in.pkl").write_bytes(pickle.dumps(value, protocol))
    return "in.pkl"


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_jax_arrays(protocol, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", types.ModuleType("jax"))
    with elsewhere("jax._src.array") as move:

        @move
        def _reconstruct_array(): ...

        def as_jax(values):
            return Reduced(_reconstruct_array, (*values.__reduce__(), {"weak_type": False}))

        dense = {"kernel": as_jax(seeded(4, 3).numpy().T), "bias": as_jax(AS_UINT16.view(ml_dtypes.bfloat16))}
        pickled({"params": {"Dense_0": dense}}, protocol)
    assert_same(converted("in.pkl"), {"Dense_0.kernel": seeded(4, 3).T, "Dense_0.bias": HALVES})


def test_paddle_holds_bf16_as_uint16():
    flat = {"fc.weight": AS_UINT16, "StructuredToParameterName@@": {"fc.weight": "linear_0.w_0"}}
    nested = {"model": {"fc.weight": Reduced(tuple, (("linear_0.w_0", AS_UINT16),))}, "epoch": 1}
    cut = {
        "fc.weight@@.0": AS_UINT16.ravel()[:7],
        "fc.weight@@.1": AS_UINT16.ravel()[7:],
        "UnpackBigParamInfor@@": {"fc.weight": {"OriginShape": (4, 3), "slices": ["fc.weight@@.0", "fc.weight@@.1"]}},
        "StructuredToParameterName@@": flat["StructuredToParameterName@@"],
    }
    for root in (flat, nested, cut):
        assert_same(converted(pickled(root), type="f32"), {"fc.weight": HALVES.float()})
    assert converted(pickled({"fc.weight": AS_UINT16}), type="f32")["fc.weight"].dtype == torch.uint16


def test_the_bytes_of_an_array_are_never_a_plain_value():
    torch.save(WEIGHTS, inner := io.BytesIO())
    with elsewhere() as move:

        @move
        def rebuild(): ...

        arrays = {
            "structured": np.zeros(3, "f4,i4"),
            "masked": np.ma.masked_less(np.arange(4.0), 1),
            "standard": array.array("f", [1, 2]),
            "unknown": {"deep": [Reduced(rebuild, np.ones(3).__reduce__())]},
            "described": {"shape": [2], "data": bytes(8)},
            "file": inner.getvalue(),
            "long": bytes(1 << 17),
        }
        plain = {"hash": b"\x01" * 32, "day": np.datetime64("2020-01-01"), "text": "x" * (1 << 17)}
        saved({"model": WEIGHTS} | arrays | plain, pickle_protocol=4)
    left = convert.convert("in.pth", "out.safetensors").left_behind
    assert {entry.name for entry in left if entry.tensors and entry.nbytes} == set(arrays)
    assert {entry.name for entry in left if not entry.tensors} == set(plain)


@pytest.mark.filterwarnings("ignore")
def test_weights_that_became_constants_are_not_passed_over(cli, refused):
    model = torch.nn.Sequential(torch.nn.Linear(4, 3)).eval()
    torch.jit.freeze(torch.jit.script(model)).save("frozen.pt")
    assert "frozen" in refused("frozen.pt")
    outside = seeded(3, 3)
    model.register_forward_hook(lambda module, inputs, output: output @ outside)
    torch.jit.trace(model, seeded(1, 4)).save("traced.pt")
    assert "1 constant tensor (36 B)" in cli("traced.pt", "out.safetensors").err


TYPES = [np.float64, np.float32, np.float16, np.int64, np.int8, np.uint8, np.bool_, np.complex64]


@given(
    protocol=st.integers(0, 5),
    picks=st.lists(st.tuples(st.sampled_from(TYPES), st.integers(0, 127), st.booleans()), min_size=30, max_size=60),
)
def test_scalars_are_what_pickle_gives(protocol, picks):
    """One-byte scalars share their data through the memo, and others are referred to twice."""
    scalars = [kind(number) for kind, number, _ in picks * 3]
    again = [scalar for scalar, (*_, repeats) in zip(scalars, picks * 3, strict=True) if repeats]
    root = {
        "list": scalars,
        "again": again,
        "rows": [{"loss": s.copy()} for s in scalars],
        "keys": dict.fromkeys(again),
    }
    assert convert.load(pickled(root, protocol)) == pickle.loads(Path("in.pkl").read_bytes())


@pytest.mark.parametrize("protocol", [2, 3, 4])
@pytest.mark.parametrize("as_rows", [False, True])
def test_a_long_history_stays_within_the_limits(protocol, as_rows, monkeypatch):
    """A fiftieth of a million losses, under a fiftieth of each limit."""
    for name in ("PICKLE_OPCODES", "PICKLE_MEMORY", "WALK_STEPS", "TENSORS"):
        monkeypatch.setattr(limits, name, getattr(limits, name) // 50)
    losses = list(np.random.default_rng(0).random(20_000))
    history = [{"loss": loss, "step": step} for step, loss in enumerate(losses)] if as_rows else losses
    assert_same(converted(saved({"state_dict": WEIGHTS, "history": history}, pickle_protocol=protocol)), WEIGHTS)


def test_the_pickle_view_shows_every_scalar_as_its_call(cli):
    assert cli("pickle", saved(list(np.arange(200.0)))).out.count("multiarray.scalar") == 200


@pytest.mark.filterwarnings("ignore")
def test_reading_leaves_the_hosts_settings_alone(monkeypatch, refused):
    """Both are the whole process's, so even putting them back goes wrong among threads."""
    torch.jit.script(torch.nn.Linear(2, 2)).save("scripted.pt")
    Path("old.pkl").write_bytes(b"(lp0\nS'a\\\\q\\x41'\np1\na.")
    Path("odd.pkl").write_bytes(b"\x80\x02S'\\q'\n.")
    assert "damaged" in refused("odd.pkl")
    with monkeypatch.context() as patch:
        for module, name in ((gc, "disable"), (gc, "enable"), (gc, "set_threshold"), (warnings, "catch_warnings")):
            patch.delattr(module, name)
        assert convert.load("old.pkl") == ["a\\qA"]
        assert len(convert.convert("scripted.pt", "out.safetensors").tensors) == 2
