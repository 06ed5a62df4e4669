"""What `verify` catches in quantized tensors, and what it must let pass."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import convert
from convert.checking.files import verify_pair
from convert.options import Options
from readers.tensors.dtypes import DType
from tests import ggml_peer
from tests.support import QUANTIZED, Gguf, write_gguf
from writers import stream
from writers.encodings import encode

ROWS, COLUMNS = SHAPE = 8, 512
# Where ggml's block structs have their float16 scale, if not first.
SCALE_AT = {DType.Q2_K: 80, DType.Q3_K: 108, DType.Q6_K: 208}


def weights(seed=0):
    random = np.random.default_rng(seed)
    normal = random.standard_normal(SHAPE)
    usual = {
        "normal": normal * 0.02,
        "heavy tails": random.standard_t(3, SHAPE) * 0.02,
        "outliers": normal * np.where(random.random(SHAPE) < 0.005, 100, 1),
        "ternary": random.integers(-1, 2, SHAPE) * 0.03,
        "int4": random.integers(-8, 8, SHAPE) * 0.01,
    }
    odd = {
        "constant": np.full(SHAPE, 0.37),
        "constant rows": normal[:, :1].repeat(COLUMNS, 1),
        "zeros": np.zeros(SHAPE),
        "binary": np.sign(normal),
        "near one": 1 + normal * 0.02,
        "sparse": normal * (random.random(SHAPE) < 0.05),
        "cauchy": random.standard_cauchy(SHAPE) * 0.01,
        **{f"tiny {power}": normal * 10.0**-power for power in (4, 5, 6, 7, 20)},
    }
    return [{name: x.astype(np.float32) for name, x in kind.items()} for kind in (usual, odd)]


USUAL, ODD = weights()
IMPORTANCE = np.exp(2 * np.random.default_rng(1).standard_normal(COLUMNS)).astype(np.float32)


def write_inputs(tensors, importance=IMPORTANCE):
    save_file(tensors, "in.sft")
    entries = (struct.pack(f"<i{len(n)}sii", len(n), n.encode(), 1, COLUMNS) + importance.tobytes() for n in tensors)
    Path("matrix.dat").write_bytes(struct.pack("<i", len(tensors)) + b"".join(entries))


def write_output(tensors, dtype, encoder, matrix, importance=IMPORTANCE):
    if encoder == "ours":
        convert.convert("in.sft", "out.gguf", type=dtype.name, imatrix=matrix, force=True)
    else:
        blocks = {name: ggml_peer.quantize(x, dtype, importance if matrix else None) for name, x in tensors.items()}
        write_gguf("out.gguf", {name: (data.reshape(ROWS, -1), dtype.gguf_id) for name, data in blocks.items()})


def problems(matrix, output="out.gguf"):
    verdict = verify_pair("in.sft", output, Options(imatrix=matrix))
    found = {entry.name: entry.problem for entry in verdict.tensors if entry.problem}
    assert verdict.ok == (not found)
    return found


def damaged(damage, dtype):
    """Does the same to each tensor, at a seeded place. `damage` gets the bytes as [row, block, byte]."""
    data, random = np.fromfile("out.gguf", np.uint8), np.random.default_rng(dtype.gguf_id)
    for tensor in Gguf("out.gguf").tensors.values():
        rows = data[tensor.data_offset :][: tensor.n_bytes].reshape(ROWS, -1, dtype.block_nbytes)
        damage(rows, dtype, random.integers(1, ROWS), random.integers(rows.shape[1]))
    data.tofile("bad.gguf")
    return "bad.gguf"


def scale(blocks, dtype, factor):
    at = SCALE_AT.get(dtype, 0)
    blocks[..., at : at + 2].view(np.float16)[...] *= factor


def one_zeroed_block(rows, dtype, row, block):
    rows[row, block] = 0


def two_swapped_rows(rows, dtype, row, block):
    rows[[0, row]] = rows[[row, 0]]


def two_swapped_blocks(rows, dtype, row, block):
    rows[[0, row], block] = rows[[row, 0], block]


def all_scales_larger(rows, dtype, row, block):
    scale(rows, dtype, 1.2)


def one_rows_scales_larger(rows, dtype, row, block):
    scale(rows[row], dtype, 1.2)


def one_scale_larger(rows, dtype, row, block):
    scale(rows[row, block], dtype, 1.2)


def one_scale_negated(rows, dtype, row, block):
    scale(rows[row, block], dtype, -1)


def one_scale_not_a_number(rows, dtype, row, block):
    scale(rows[row, block], dtype, np.nan)


ALWAYS_CAUGHT = (
    *(one_zeroed_block, two_swapped_rows, two_swapped_blocks),
    *(all_scales_larger, one_scale_negated, one_scale_not_a_number),
)
# The matrix that made the file, and the one that `verify` is given.
MATRICES = [(None, None), ("matrix.dat", None), ("matrix.dat", "matrix.dat")]
every_type = pytest.mark.parametrize("dtype", QUANTIZED)
both_encoders = pytest.mark.parametrize("encoder", ["ours", "ggml"])


@every_type
@both_encoders
def test_damage_is_caught(dtype, encoder):
    write_inputs(USUAL)
    for made_with, given in MATRICES:
        write_output(USUAL, dtype, encoder, made_with)
        for damage in ALWAYS_CAUGHT:
            assert set(problems(given, damaged(damage, dtype))) == set(USUAL), (damage.__name__, made_with, given)
        assert "normal" in problems(given, damaged(one_rows_scales_larger, dtype))
        # ggml itself, under a matrix, gives a few blocks of these types such a scale.
        could_be_ggmls = dtype.name in ("Q4_0", "Q4_1", "Q5_0", "Q5_1") and (encoder == "ggml" or made_with != given)
        assert could_be_ggmls or "normal" in problems(given, damaged(one_scale_larger, dtype))


@every_type
@both_encoders
def test_sound_files_pass(dtype, encoder):
    spikes = np.where(np.random.default_rng(2).random(COLUMNS) < 0.03, 1e4, 1).astype(np.float32)
    for importance in (IMPORTANCE, IMPORTANCE**2, spikes):
        write_inputs(USUAL | ODD, importance)
        for made_with, given in MATRICES:
            write_output(USUAL | ODD, dtype, encoder, made_with, importance)
            assert not problems(given), (made_with, given)


@every_type
def test_ggml_may_give_up_columns_of_no_importance(dtype):
    tensors, dead = USUAL | ODD, IMPORTANCE * (np.arange(COLUMNS) % 3 > 0)
    write_inputs(tensors, dead)
    write_output(tensors, dtype, "ggml", "matrix.dat", dead)
    assert not problems(None) and not problems("matrix.dat")


@pytest.mark.parametrize("dtype", [DType.Q4_0, DType.Q2_K, DType.Q6_K])
def test_our_own_tiny_blocks_may_not_vanish(dtype):
    tensors = {"w": ODD["tiny 4"] / 4}
    write_inputs(tensors)
    write_output(tensors, dtype, "ours", None)
    assert "only zeros" in problems(None, damaged(one_zeroed_block, dtype))["w"]


@both_encoders
def test_the_scales_of_small_weights_are_checked(encoder):
    tensors = {"w": ODD["tiny 4"]}
    write_inputs(tensors)
    write_output(tensors, DType.Q5_K, encoder, None)
    assert problems(None, damaged(all_scales_larger, DType.Q5_K))


def test_a_problem_gives_its_place_beyond_the_first_chunk(cli):
    save_file({"w": np.tile(USUAL["normal"], (80, 1))}, "in.sft")
    cli("in.sft", "out.gguf", "--type", "q8_0")
    with open("out.gguf", "r+b") as file:
        file.seek(Gguf("out.gguf").tensors["w"].data_offset + 10_000 * 34)
        file.write(bytes(34))
    (entry,) = json.loads(cli("verify", "in.sft", "out.gguf", "--json", status=1).out)["tensors"]
    assert entry["problem"].startswith("1 block has only zeros") and entry["problem"].endswith("element 320,000")


@pytest.mark.parametrize("place", [-1, 40], ids=["the lowest bit of a code", "a metadata key"])
def test_a_conversion_demands_its_exact_bytes(refused, monkeypatch, place):
    def fill(outputs, *given, real=stream.fill):
        failures = real(outputs, *given)
        ((path,),) = outputs
        data = bytearray(path.read_bytes())
        data[place] ^= 1
        path.write_bytes(data)
        return failures

    monkeypatch.setattr(stream, "fill", fill)
    write_inputs(USUAL)
    assert "verification failed" in refused("in.sft", "--type", "q4_0", "--verify", out="out.gguf")


def test_a_conversion_does_not_take_its_encoders_word(refused, monkeypatch):
    def broken_kernel(recipe, rows):
        rows.codes[:] = bytes(len(rows.codes))
        return True

    monkeypatch.setattr(encode.cache, "run", broken_kernel)
    write_inputs(USUAL)
    assert "only zeros" in refused("in.sft", "--type", "q4_0", "--verify", out="out.gguf")
