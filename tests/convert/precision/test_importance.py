import struct
from pathlib import Path

import numpy as np
import pytest

from tests.support import Gguf, saved, seeded, write_gguf

IMPORTANT = np.where(np.arange(256) % 16 == 3, 1000, 1).astype(np.float32)


def dat(entries):
    rows = (
        struct.pack("<i", len(n)) + n.encode() + struct.pack("<ii", 2, v.size) + v.tobytes() for n, v in entries.items()
    )
    Path("imatrix.dat").write_bytes(struct.pack("<i", len(entries)) + b"".join(rows) + struct.pack("<i", 2))
    return "imatrix.dat"


def as_gguf(entries):
    tensors = {f"{name}.in_sum2": np.atleast_2d(sums) for name, sums in entries.items()}
    tensors |= {f"{name}.counts": np.full((sums.size // 256, 1), 2, np.float32) for name, sums in entries.items()}
    return write_gguf("imatrix.gguf", tensors)


def favour(found, true, columns):
    """The error of the important columns over that of the others."""
    error = np.square(found - true.numpy())
    return error[:, columns > 1].mean() / error[:, columns == 1].mean()


@pytest.mark.parametrize("form", [dat, as_gguf])
def test_important_columns_get_less_error(cli, form):
    weights, other = {"a": seeded(1100, 256), "b": seeded(64, 256), "experts": seeded(2, 64, 256)}, IMPORTANT[::-1]
    matrix = form({"a": IMPORTANT, "experts": np.stack([IMPORTANT, other])})
    result = cli(saved(weights), "out.gguf", "--type", "q4_0", "--imatrix", matrix, "--verify")
    assert "no entry for 1 tensor: b" in result.err
    out = Gguf("out.gguf")
    assert favour(out.values("a"), weights["a"], IMPORTANT) < 0.5 < favour(out.values("b"), weights["b"], IMPORTANT)
    for found, true, columns in zip(out.values("experts"), weights["experts"], (IMPORTANT, other), strict=True):
        assert favour(found, true, columns) < 0.5
    cli("verify", "in.pth", "out.gguf")


def test_entries_are_found_under_canonical_names(cli):
    name = "down_blocks.0.attentions.0.transformer_blocks.0.attn1.to_q.weight"
    source = saved(
        {name: seeded(64, 256), "conv_in.weight": seeded(4, 4, 3, 3), "time_embedding.linear_1.bias": seeded(4)}
    )
    matrix = dat({"model.diffusion_model.input_blocks.1.1.transformer_blocks.0.attn1.to_q.weight": IMPORTANT})
    cli(source, "out.gguf", "--type", "q4_0", "--imatrix", matrix)
    assert favour(Gguf("out.gguf").values(name), seeded(64, 256), IMPORTANT) < 0.5


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"other": IMPORTANT}, "matches no tensor"),
        ({"a": IMPORTANT[:32]}, "32 values"),
        ({"a": -IMPORTANT}, "negative"),
    ],
)
def test_a_matrix_for_another_model_is_an_error(refused, entries, words):
    assert words in refused(saved({"a": seeded(4, 256)}), "--type", "q4_0", "--imatrix", dat(entries), out="out.gguf")


QUERIES = "blocks.0.self_attn.q.weight"
LOW, HIGH = "model.diffusion_model.", "model.high_noise_diffusion_model."


@pytest.mark.parametrize("own_prefix", ["", LOW])
def test_a_matrix_of_two_models_needs_a_prefix(cli, refused, own_prefix):
    name, other = own_prefix + QUERIES, IMPORTANT[::-1]
    source = saved({name: seeded(64, 256), f"{own_prefix}blocks.0.cross_attn.norm_k.weight": seeded(4)})
    options = "--type", "q4_0", "--imatrix", dat({LOW + QUERIES: IMPORTANT, HIGH + QUERIES: other})
    assert f"--imatrix-prefix {LOW} or --imatrix-prefix {HIGH}" in refused(source, *options, out="out.gguf")
    assert "no entry starts with" in refused(source, *options, "--imatrix-prefix", "high", out="out.gguf")
    for prefix, columns in ((LOW, IMPORTANT), (HIGH, other), (HIGH[:-1], other)):
        cli(source, "out.gguf", *options, "--imatrix-prefix", prefix, "--force")
        assert favour(Gguf("out.gguf").values(name), seeded(64, 256), columns) < 0.5
    assert "--imatrix" in refused(source, "--imatrix-prefix", HIGH, status=2)


@pytest.mark.parametrize("own_prefix", ["", "net."])
def test_animas_entries_are_under_net(cli, own_prefix):
    name = "llm_adapter.blocks.0.cross_attn.q_proj.weight"
    matrix = dat({f"{LOW}net.{name}": IMPORTANT})
    cli(saved({own_prefix + name: seeded(64, 256)}), "out.gguf", "--type", "q4_0", "--imatrix", matrix)
    assert favour(Gguf("out.gguf").values(name), seeded(64, 256), IMPORTANT) < 0.5
