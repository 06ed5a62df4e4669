import argparse
import collections
import json
import math
import os

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import convert
from tests.support import metadata_in, saved, seeded

LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
KEYS = st.text("abc", min_size=1) | st.integers(0, 9)
NESTED = st.recursive(
    LEAVES | st.builds(np.arange, st.integers(0, 4)),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)


def mapped(node, function):
    if isinstance(node, dict):
        return {key: mapped(value, function) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(mapped(item, function) for item in node)
    return function(node) if isinstance(node, np.ndarray) else node


@given(NESTED)
def test_unflatten_reverses_flatten(nested):
    tensors, descriptor = convert.flatten(nested)
    for given_as in (tensors, list(tensors.values())):
        assert repr(convert.unflatten(given_as, json.loads(json.dumps(descriptor)))) == repr(nested)


@given(NESTED, st.sampled_from(["out.safetensors", "out.gguf"]))
def test_all_keeps_the_nesting(nested, out):
    root = {"w": np.ones(2, np.float32), "rest": nested}
    convert.convert(saved(mapped(root, torch.from_numpy)), out, all=True, force=True)
    assert repr(convert.load(out)) == repr(convert.load("in.pth")) == repr(root)


def test_too_few_or_too_many_tensors():
    tensors, descriptor = convert.flatten({"a": [seeded(1), seeded(2)]})
    assert list(tensors) == ["a.0", "a.1"]
    for wrong, words in [
        ([1], "too few"),
        ([1, 2, 3], "too many"),
        ({"a.0": 1}, "too few.*a.1"),
        (tensors | {"b": 1}, "too many.*b"),
    ]:
        with pytest.raises(convert.TensorError, match=words):
            convert.unflatten(wrong, descriptor)


def test_a_training_run_resumes():
    def start():
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        return {"model": model, "optimizer": optimizer, "schedule": torch.optim.lr_scheduler.StepLR(optimizer, 2)}

    def train(run):
        for step in range(3):
            run["optimizer"].zero_grad()
            run["model"](seeded(8, 4, seed=step)).exp().sum().backward()
            run["optimizer"].step()
            run["schedule"].step()
        return run["model"].state_dict()

    first, second = start(), start()
    train(first)
    convert.convert(saved({name: part.state_dict() for name, part in first.items()}), "run.safetensors", all=True)
    for name, state in mapped(convert.load("run.safetensors"), torch.from_numpy).items():
        second[name].load_state_dict(state)
    torch.testing.assert_close(train(second), train(first), rtol=0, atol=0)


def test_records_cycles_and_odd_values_survive_two_conversions():
    root = collections.OrderedDict(args=argparse.Namespace(lr=0.1), w=seeded(2).bfloat16(), best=math.inf)
    root |= {(1, "k"): {2j}, "self": [root]}
    convert.convert(saved(root), "first.safetensors", all=True)
    convert.convert("first.safetensors", "second.safetensors", all=True, add_prefix="x.")
    found = convert.load("second.safetensors")
    assert type(found) is collections.OrderedDict and found["self"][0] is found
    assert (found["args"].name, found["args"].state) == ("argparse.Namespace", {"lr": 0.1})
    assert (found["w"].dtype, found["best"], found[1, "k"]) == (ml_dtypes.bfloat16, math.inf, {2j})


def test_version_1_of_the_saved_structure():
    """Files in users' hands hold this text, so it must always be read."""
    text = (
        '{"version":1,"root":{"node":0},"nodes":[{"dict":[["w",{"tensor":"w"}],[1,{"node":1}]]},'
        '{"tuple":[null,{"float":"inf"},{"node":2}]},{"bytes":"eA=="}]}'
    )
    convert.convert(saved({"w": seeded(1), 1: (None, math.inf, b"x")}), "out.safetensors", all=True)
    assert metadata_in("out.safetensors")["ckpt_convert.structure"] == text
    assert convert.load("out.safetensors")[1] == (None, math.inf, b"x")
    with pytest.raises(convert.InputError, match="upgrade"):
        convert.unflatten({}, json.loads(text) | {"version": 2, "tensors": []})


def test_open_and_progress_print_nothing(capfd):
    x, calls = seeded(1500, 1024), []
    with convert.open(saved({"model": {"a.w": x.T}})) as checkpoint:
        (tensor,) = checkpoint.tensors
        assert (tensor.name, tensor.dtype, tensor.shape, checkpoint.metadata) == (
            "a.w",
            convert.DType.F32,
            (1024, 1500),
            {},
        )
        np.testing.assert_array_equal(tensor.numpy(), x.T)
    report = convert.convert("in.pth", "out.safetensors", progress=lambda *call: calls.append(call))
    assert calls[0][0] == 0 and calls[-1] == (x.nbytes, x.nbytes, "a.w")
    assert report.nbytes == os.path.getsize("out.safetensors")
    assert capfd.readouterr() == ("", "")


def test_a_callback_can_stop_a_conversion():
    with pytest.raises(ZeroDivisionError):
        convert.convert(saved(seeded(4)), "out.safetensors", progress=lambda done, *_: 1 / (16 - done))
    assert os.listdir() == ["in.pth"]
