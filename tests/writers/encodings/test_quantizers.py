import hashlib
import zipfile

import gguf
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import convert
from convert import DType, TensorError
from tests import ggml_peer
from tests.support import (
    QUANTIZED,
    SEARCHED,
    Gguf,
    encoded,
    finished,
    relative_rmse,
    rezipped,
    saved,
    seeded,
    storage,
    tensors_in,
    write_gguf,
)
from writers.encodings.known import encoding_of

each_type = pytest.mark.parametrize("dtype", QUANTIZED)
BLOCKS = {
    "normal": lambda random: random.normal(size=512),
    "constant": lambda random: np.full(512, random.choice([-1.0, 1.0])),
    "one outlier": lambda random: random.normal(size=512) + 1000.0 * (np.arange(512) == random.integers(512)),
    "one value": lambda random: -1.0 * (np.arange(512) == random.integers(512)),
    "positive": lambda random: random.uniform(1, 2, 512),
    "negative": lambda random: -random.exponential(size=512),
    "uneven groups": lambda random: random.normal(size=512) * random.lognormal(0, 2, 32).repeat(16),
}


def packed(x, dtype, compiled=True, importance=None):
    return encoded(storage(x.astype(np.float32)), dtype, compiled, importance).read()


def decoded(data, dtype):
    """By both outside decoders, which must agree."""
    found = gguf.dequantize(np.frombuffer(data, np.uint8), gguf.GGMLQuantizationType[dtype.name])
    np.testing.assert_allclose(ggml_peer.dequantize(data, dtype), found, atol=1e-6 * np.abs(found).max())
    return found


def heavy_tailed(rows=256):
    return (np.random.default_rng(0).standard_t(6, (rows, 512)) / 50).astype(np.float32)


@each_type
@pytest.mark.parametrize("kind", BLOCKS)
@settings(max_examples=12)
@given(seed=st.integers(0, 1000), power=st.integers(-30, 8))
def test_awkward_blocks_stay_close(dtype, kind, seed, power):
    x = BLOCKS[kind](np.random.default_rng(seed))
    x = (x / np.abs(x).max() * 2.0**power).astype(np.float32)
    error = np.abs(decoded(packed(x, dtype), dtype) - x)
    assert error.max() <= 1.5 * encoding_of(dtype).step * 2.0**power + 2.0**-17


@each_type
@pytest.mark.parametrize("value", [0.0, -0.0, 1e-45, -1e-39, 1e-31])
def test_zero_and_denormal_blocks_decode_to_zero(dtype, value):
    assert not decoded(packed(np.full(256, value), dtype), dtype).any()


@each_type
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e9, -3e38])
@pytest.mark.parametrize("place", [0, 300, 767])
def test_values_without_an_encoding_are_errors(dtype, bad, place):
    x = seeded(3, 256)
    x.view(-1)[place] = bad
    with pytest.raises(TensorError, match=r"tensor 'a\.w'.*(NaN|infinity|too large)"):
        convert.convert(saved({"a.w": x}), "out.gguf", type=dtype)


@pytest.mark.parametrize("dtype", SEARCHED)
def test_error_is_no_higher_than_ggmls(dtype):
    x = heavy_tailed()
    peers = (ggml_peer.quantize(x, dtype, importance) for importance in (None, np.ones(512, np.float32)))
    least = min(relative_rmse(decoded(peer, dtype), x) for peer in peers)
    assert relative_rmse(decoded(packed(x, dtype), dtype), x) <= least


@pytest.mark.parametrize("times", [30, 100, 300])
def test_iq4_xs_finds_the_best_multiple_for_the_groups_beside_an_outlier(times):
    x = np.random.default_rng(0).standard_normal((64, 8, 32), np.float32)
    x[:, 0, 5] = times
    data = packed(x.reshape(64, 256), DType.IQ4_XS)
    d = np.frombuffer(data, np.float16).reshape(64, -1)[:, 0].astype(np.float32)
    levels = np.outer(np.arange(-32, 32), gguf.quants.IQ4_NL.kvalues).astype(np.float32)
    misses = x[:, 1:, :, None, None] - d.reshape(-1, 1, 1, 1, 1) * levels  # block, group, value, multiple, level
    least = np.square(misses).min(axis=4).sum(axis=2).min(axis=2).sum()
    assert np.square(decoded(data, DType.IQ4_XS).reshape(x.shape) - x)[:, 1:].sum() <= 1.1 * least


@pytest.mark.parametrize("dtype", SEARCHED)
@pytest.mark.parametrize("spread", [0.3, 2.0])
def test_weighted_error_is_no_higher_than_ggmls(dtype, spread):
    x, columns = heavy_tailed(), np.random.default_rng(1).lognormal(0, spread, 512).astype(np.float32)

    def error(data):
        return (np.square(decoded(data, dtype).reshape(x.shape) - x) * columns).sum(dtype="f8")

    assert error(packed(x, dtype, importance=lambda: columns[None])) <= error(ggml_peer.quantize(x, dtype, columns))


@pytest.mark.parametrize("compiled", [False, True])
def test_q8_0_has_the_bytes_of_ggml_and_gguf(compiled):
    x = heavy_tailed(9)
    x[0, :32] = [127, 0.5, -0.5, 1.5, 2.5, 0.49999997, *[0] * 26]
    found = packed(x, DType.Q8_0, compiled)
    assert found == ggml_peer.quantize(x, DType.Q8_0).tobytes()
    assert found[34:] == gguf.quantize(x, gguf.GGMLQuantizationType.Q8_0).tobytes()[34:]


@each_type
def test_bytes_do_not_depend_on_the_chunks(dtype):
    tensor = encoded(storage(heavy_tailed(5)), dtype)
    assert b"".join(tensor.read(at, dtype.block) for at in range(0, tensor.count, dtype.block)) == tensor.read()


@each_type
@pytest.mark.parametrize("source", [torch.bfloat16, torch.float16])
def test_sixteen_bit_floats_give_the_bytes_of_their_values(dtype, source):
    x = torch.from_numpy(heavy_tailed(5)).to(source)[:, :256].contiguous()  # the last tile is half full
    x[1] *= 1e-5  # below float16's normal numbers
    with convert.open(saved({"x": x})) as checkpoint:
        assert encoded(checkpoint.tensors[0], dtype).read() == packed(x.float().numpy(), dtype)
    x[4, 7] = torch.inf
    with convert.open(saved({"x": x})) as checkpoint, pytest.raises(TensorError, match="holds infinity"):
        encoded(checkpoint.tensors[0], dtype).read()


def test_bytes_do_not_depend_on_threads_or_cpu():
    # One type for each kernel file, and enough values for threads and for the cast kernels.
    names = ["q4_0", "q5_1", "q4_k", "iq4_xs", "q8_0", "f16"]
    tensors = {name: seeded(2048, 1024, seed=len(name)).bfloat16() for name in names}
    for tensor in tensors.values():  # and the second search, for weights on a grid
        tensor[:64], tensor[64:128] = tensor[:64].round(), tensor[64:128].round() + 9
    source, digests = saved(tensors), set()
    rules = ",".join(f"{name}={name}" for name in names)
    for threads, env in ((1, {}), (3, {}), (2, {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""})):
        _, err = finished(source, "out.gguf", "--tensor-type-rules", rules, "--threads", threads, "--force", env=env)
        with open("out.gguf", "rb") as file:
            digests.add(hashlib.file_digest(file, "sha256").digest())
    assert "compiling" in err and len(digests) == 1


def test_a_deflated_transposed_bf16_view_becomes_q8_0(cli):
    x = seeded(1536, 3072).bfloat16().T
    cli(rezipped(saved({"w": x}), compression=zipfile.ZIP_DEFLATED), "out.gguf", "--type", "q8_0", "--verify")
    expected = ggml_peer.quantize(x.float().contiguous().numpy(), DType.Q8_0)
    assert Gguf("out.gguf").tensors["w"].data.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("asked", "narrow"),
    [("q2_k", "Q4_0"), ("q3_k", "Q4_0"), ("q4_k", "Q5_0"), ("q5_k", "Q5_1"), ("q6_k", "Q8_0"), ("iq4_xs", "IQ4_NL")],
)
def test_rows_that_do_not_fit_fall_back(cli, asked, narrow):
    source = saved({"fits": seeded(8, 256), "narrow": seeded(8, 96), "odd": seeded(8, 33), "bias": seeded(256).half()})
    assert "rows of 96 do not fit" in cli(source, "out.gguf", "--type", asked, "--dry-run").out
    cli(source, "out.gguf", "--type", asked, "--verify")
    assert Gguf("out.gguf").types == {"fits": asked.upper(), "narrow": narrow, "odd": "F16", "bias": "F32"}


def decodable_types():
    return sorted(gguf.quants._type_traits.keys() - {gguf.GGMLQuantizationType.BF16})


@pytest.mark.parametrize("kind", decodable_types(), ids=lambda kind: kind.name)
def test_whatever_gguf_decodes_can_be_dequantized_or_copied(cli, kind):
    # Bytes below 0x3c give small, finite scales wherever a format keeps them.
    data = np.random.default_rng(0).integers(0, 0x3C, gguf.quant_shape_to_byte_shape((2, 256), kind), np.uint8)
    source = write_gguf("in.gguf", {"w": (data, kind)})
    assert "precision stays lost" in cli(source, "out.safetensors", "--type", "f32").err
    np.testing.assert_array_equal(tensors_in("out.safetensors")["w"], gguf.dequantize(data, kind))
    cli(source, "copy.gguf")
    assert Gguf("copy.gguf").tensors["w"].data.tobytes() == data.tobytes()


def test_requantizing(cli):
    x = heavy_tailed(4)
    data = ggml_peer.quantize(x, DType.Q6_K).reshape(4, -1)
    source = write_gguf("in.gguf", {"w": (data, gguf.GGMLQuantizationType.Q6_K)})
    assert "precision" not in cli(source, "same.gguf", "--type", "q6_k").err
    assert Gguf("same.gguf").tensors["w"].data.tobytes() == data.tobytes()
    assert "precision stays lost" in cli(source, "less.gguf", "--type", "q4_k").err
    assert 0.05 < relative_rmse(Gguf("less.gguf").values("w"), x) < 0.09
    cli(source, "out.safetensors")
    assert tensors_in("out.safetensors")["w"].dtype == torch.float16
