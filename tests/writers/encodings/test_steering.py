"""Guided rounding of one matrix. The reference is GPTQ as its paper has it, with the whole inverse Hessian."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest

from readers.tensors.values import values
from tests.support import python, relative_rmse, storage
from writers.encodings.directions import GUESSED, KNOWN, Directions
from writers.encodings.guide import Guide
from writers.encodings.known import ENCODINGS
from writers.encodings.steering import Grid, steered
from writers.kernels.layouts import INT8

BY_NAME = {encoding.name: encoding for encoding in ENCODINGS}
RANDOM = np.random.RandomState(0)
LENGTH = 768


def bell(*shape):
    """Whole numbers only, so that every system draws the same."""
    return (RANDOM.randint(-999, 1000, (4, *shape)).sum(axis=0) / 1155).astype(np.float32)


WEIGHT, DOWN, UP = bell(64, LENGTH) / 50, bell(8, LENGTH), bell(64, 8)
# Inputs in ten directions, with a few loud channels, as a trained embedder gives them.
LOUDNESS = np.where(np.arange(LENGTH) % 97, 1, 30).astype(np.float32)[:, None]
INPUTS = sum(bell(LENGTH, 1) * bell(1, 500) for _ in range(10)) * LOUDNESS


def along(directions):
    return Guide(find_directions=lambda: directions)


def stored(weight, name, guide=None):
    return BY_NAME[name].encode(replace(storage(weight), name="l.weight"), guide=guide)


def rounded(weight, name, guide=None):
    return values(BY_NAME[name].decode(stored(weight, name, guide))).reshape(weight.shape)


def gptq(weight, hessian):
    rest, factor = weight.astype(np.float64), np.linalg.cholesky(np.linalg.inv(hessian)).T
    for column in range(len(hessian)):
        error = (rest[:, column] - np.rint(rest[:, column])) / factor[column, column]
        rest[:, column:] -= np.outer(error, factor[column, column:])
    return np.rint(rest)


@pytest.mark.parametrize("shape", [(48, 256), (5, 100)])
def test_the_levels_are_those_of_gptq(shape):
    weight = np.ascontiguousarray(WEIGHT[: shape[0], : shape[1]] * 500)
    directions = Directions.of_inputs(INPUTS[: shape[1]].copy(), KNOWN)
    basis, order = directions.basis.astype(np.float64), directions.order
    hessian = (basis.T @ basis + np.diag(directions.rest))[np.ix_(order, order)]
    found = steered(weight, Grid(1.0), INT8, directions, 0, 0).view(np.int8)
    # A near tie may go the other way, and the rest of its row with it.
    assert (found[:, order] == gptq(weight[:, order], hessian)).all(axis=1).mean() > 0.75


def test_the_rank_follows_the_inputs():
    assert len(Directions.of_inputs(INPUTS.copy(), KNOWN).basis) == 12
    assert len(Directions.of_inputs(bell(LENGTH, 500), KNOWN).basis) > 100
    assert Directions.of_inputs(INPUTS * 0, KNOWN) is Directions.of_inputs(INPUTS * np.nan, KNOWN) is None


@pytest.mark.parametrize("name", [name for name, encoding in BY_NAME.items() if encoding.takes_importance])
@pytest.mark.parametrize(("damping", "most_output", "most_own"), [(KNOWN, 0.1, 1.7), (GUESSED, 0.4, 1.3)])
def test_errors_cancel_on_inputs_that_were_held_out(name, damping, most_output, most_own):
    guide, held_out = along(Directions.of_inputs(INPUTS[:, :400].copy(), damping)), INPUTS[:, 400:]
    plain, guided = rounded(WEIGHT, name), rounded(WEIGHT, name, guide)
    plain_output, guided_output = (relative_rmse(each @ held_out, WEIGHT @ held_out) for each in (plain, guided))
    assert guided_output < most_output * plain_output
    assert relative_rmse(guided, WEIGHT) < most_own * relative_rmse(plain, WEIGHT)


@pytest.mark.parametrize("name", [name for name, encoding in BY_NAME.items() if encoding.levels])
def test_a_small_change_to_a_quantized_weight_is_kept(name):
    base, change = rounded(WEIGHT, name), UP @ DOWN
    change *= relative_rmse(base, WEIGHT) * 0.3 * base.std() / change.std()
    guides = {"nearest": None, "guided": along(Directions.spanned_by(DOWN)), "random": Guide(seed=1)}
    found = {way: rounded(base + change, name, guide) for way, guide in guides.items()}
    kept = {way: np.vdot(each - base, change) / np.vdot(change, change) for way, each in found.items()}
    assert kept["nearest"] < 0.7 and 0.9 < kept["guided"] < 1.05 and 0.75 < kept["random"] < 1.1
    assert relative_rmse(found["guided"], base + change) < relative_rmse(found["random"], base + change)


@pytest.mark.parametrize("name", ["q4_k", "iq4_nl", "f8_e4m3", "nvfp4"])
@pytest.mark.parametrize("seed", [0, 1])
def test_the_bytes_do_not_depend_on_the_pieces(name, seed):
    guide = Guide(seed=seed) if seed else along(Directions.of_inputs(INPUTS.copy(), KNOWN))
    codes = stored(WEIGHT, name, guide)[0]
    pieces = (codes.read(start, min(256 * 7, codes.count - start)) for start in range(0, codes.count, 256 * 7))
    assert b"".join(pieces) == codes.read()


def test_a_cast_with_odd_rows_keeps_nan():
    weight = np.ascontiguousarray(WEIGHT[:5, :3])
    assert relative_rmse(rounded(weight, "f8_e4m3", Guide(seed=1)), weight) < 0.1
    weight[1, 1] = np.nan
    assert np.isnan(rounded(weight, "f8_e4m3", Guide(seed=1))).sum() == 1


def digests():
    guides = along(Directions.of_inputs(INPUTS.copy(), KNOWN)), Guide(seed=1)
    found = (stored(WEIGHT, name, guide)[0].read() for name in ("q2_k", "iq4_xs", "nvfp4") for guide in guides)
    return [hashlib.sha256(each).hexdigest() for each in found]


@pytest.mark.slow
def test_a_cpu_without_vectors_gives_the_same_bytes():
    code = "from tests.writers.encodings.test_steering import digests; print(*digests())"
    out, _ = python(code, env={"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""})
    assert out.split() == digests()
