"""ComfyUI's quantized layers, judged by comfy-kitchen: its decoder, and the error of its own encoder."""

import hashlib
import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from convert import TensorError
from tests.readers.schemes.layers import kitchen_decoded, kitchen_quantized
from tests.support import python, relative_rmse, seeded, storage
from writers.encodings import packing
from writers.encodings.guide import Guide
from writers.encodings.known import BY_SCHEME

ENCODINGS = {encoding.name: encoding for encoding in BY_SCHEME.values()}
MOST_RMSE = {"nvfp4": 0.88, "w4a4": 0.85}  # over comfy-kitchen's; for the others, 1
each_type = pytest.mark.parametrize("name", ENCODINGS)

# Rows and columns of different sizes.
WEIGHT = seeded(160, 768) * (seeded(160, 1, seed=2) / 2 + seeded(768, seed=3) / 6).exp()


def encode(weight, name, importance=None):
    return ENCODINGS[name].encode(
        replace(storage(weight.numpy()), name="l.weight"), guide=importance and Guide(importance)
    )


def round_trip(weight, name, importance=None):
    tensors = {
        tensor.name: torch.frombuffer(tensor.read(), dtype=getattr(torch, tensor.dtype.torch_name)).reshape(
            tensor.shape
        )
        for tensor in encode(weight, name, importance)
    }
    return kitchen_decoded(tensors, "l", weight.shape)


@each_type
@pytest.mark.parametrize("size", [2.0**-40, 2.0**-6, 2.0**40])
def test_comfy_kitchen_decodes_it_to_less_error_than_its_own(name, size):
    theirs = relative_rmse(kitchen_quantized(WEIGHT, name).dequantize().numpy(), WEIGHT)
    ours = relative_rmse(round_trip(WEIGHT * size, name).numpy(), WEIGHT * size)
    assert round(ours / theirs, 4) <= MOST_RMSE.get(name, 1)


@each_type
def test_the_tensors_are_those_of_comfy_kitchen(name):
    theirs = kitchen_quantized(WEIGHT, name).state_dict("l.weight")
    expected = {key: (str(x.dtype).replace("float8_e8m0fnu", "uint8"), x.shape) for key, x in theirs.items()}
    *tensors, marker = encode(WEIGHT, name)
    assert {each.name: (f"torch.{each.dtype.torch_name}", each.shape) for each in tensors} == expected
    assert marker.name == "l.comfy_quant"


@each_type
def test_zeros_outliers_and_the_smallest_shape(name):
    rows, columns = ENCODINGS[name].multiples
    smallest = seeded(rows, columns)
    assert relative_rmse(round_trip(smallest, name).numpy(), smallest) < 0.15
    assert not round_trip(torch.zeros(32, 256), name).any()
    weight = seeded(32, 512)
    weight[0], weight[1, :256], weight[2], weight[3, 5] = 0, 0, 1e-42, 100
    found = round_trip(weight, name)
    assert not found[0].any() and not found[1, :256].abs().max() > 0.2 and found[2].abs().max() < 1e-3
    assert relative_rmse(found[3].numpy(), weight[3]) < 0.15 and relative_rmse(found[4:].numpy(), weight[4:]) < 0.15


@each_type
@pytest.mark.parametrize(("bad", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity"), (3e38, "3e.38")])
def test_a_value_that_no_scale_holds_is_refused(name, bad, cause):
    weight = seeded(32, 256)
    weight[31, 200] = bad
    for tensor in encode(weight, name)[:2]:
        with pytest.raises(TensorError, match=cause):
            tensor.read()


@each_type
@pytest.mark.parametrize("kept_bands", [0, 100])
def test_any_pieces_threads_and_order_give_the_same_bytes(monkeypatch, name, kept_bands):
    expected = [tensor.read() for tensor in encode(WEIGHT, name)]
    monkeypatch.setattr(packing, "_kept", {})
    monkeypatch.setattr(packing, "KEPT_BANDS", kept_bands)
    monkeypatch.setattr("writers.encodings.encode.CHUNK_VALUES", 5000)
    tensors, choice, pieces = encode(WEIGHT, name), random.Random(0), []
    for index, tensor in enumerate(tensors):
        edges = sorted({0, tensor.count, *(choice.randrange(tensor.count) for _ in range(9))})
        pieces += [(index, start, end - start) for start, end in itertools.pairwise(edges)]
    choice.shuffle(pieces)
    with ThreadPoolExecutor(4) as pool:
        found = dict(zip(pieces, pool.map(lambda piece: tensors[piece[0]].read(*piece[1:]), pieces), strict=True))
    joined = [b"".join(found[piece] for piece in sorted(pieces) if piece[0] == at) for at in range(len(tensors))]
    assert joined == expected


def test_importances_move_the_error_to_other_columns():
    columns = (2 * seeded(768, seed=4)).exp()
    errors = [
        ((round_trip(WEIGHT, "nvfp4", importance) - WEIGHT).square() * columns).sum()
        for importance in (None, lambda: (columns / columns.max()).numpy()[None])
    ]
    assert errors[1] < 0.7 * errors[0]


def digests():
    weight = torch.from_numpy(np.random.default_rng(0).integers(-999, 999, (32, 512)).astype(np.float32) ** 3)
    return [hashlib.sha256(b"".join(each.read() for each in encode(weight, name))).hexdigest() for name in ENCODINGS]


@pytest.mark.slow
def test_a_cpu_without_vectors_gives_the_same_bytes():
    code = "from tests.writers.encodings.test_layers import digests; print(*digests())"
    out, _ = python(code, env={"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""})
    assert out.split() == digests()
