import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from convert import DType, TensorError
from tests.support import Gguf, assert_same, converted, encoded, raw, saved, seeded, storage

TARGETS = [DType.F32, DType.F16, DType.BF16, DType.F8_E4M3, DType.F8_E5M2]
SMALL = [*TARGETS[1:], DType.F8_E4M3FNUZ, DType.F8_E5M2FNUZ, DType.F8_E8M0]
both_ways = pytest.mark.parametrize("compiled", [False, True], ids=["numpy", "kernel"])
# From here on a value rounds past the type's largest.
OVERFLOW = {DType.F16: 65520.0, DType.BF16: 2.0**128 - 2.0**119, DType.F8_E5M2: 61440.0, DType.F8_E4M3: 464.00003}


def torch_type(dtype):
    return getattr(torch, dtype.torch_name)


def cast(x, source, target, compiled):
    codes = np.frombuffer(raw(x), f"u{source.block_nbytes}")
    return torch.frombuffer(encoded(storage(codes, source), target, compiled).read(), dtype=torch_type(target))


def check(x, source, target, compiled):
    """Every value that has a place in the target comes out as torch's does."""
    wide = x.double()
    unfit = wide.isfinite() & (wide.float().abs().double() >= OVERFLOW.get(target, np.inf))
    unfit |= wide.isinf() & (target is DType.F8_E4M3)
    # Without NaN or infinity a chunk stays in the kernel.
    for part in (x[~unfit], x[~unfit & wide.isfinite()]):
        if len(part):
            found, expected = cast(part, source, target, compiled), part.to(torch_type(target))
            nan = expected.float().isnan()
            assert torch.equal(found.float().isnan(), nan)
            assert raw(found[~nan]) == raw(expected[~nan])
    for index in unfit.nonzero()[:: max(1, int(unfit.sum()) // 20)]:
        with pytest.raises(TensorError):
            cast(x[index], source, target, compiled)


@both_ways
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SMALL)
def test_every_small_input(source, target, compiled):
    codes = np.arange(1 << 8 * source.block_nbytes).astype(f"u{source.block_nbytes}")
    x = torch.frombuffer(bytearray(codes), dtype=torch_type(source))
    if source is target:
        assert raw(cast(x, source, target, compiled)) == raw(x)
    else:
        check(x, source, target, compiled)


@both_ways
@pytest.mark.parametrize("target", TARGETS[1:])
def test_float32_around_every_tie(target, compiled):
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    check(torch.from_numpy(np.concatenate([ties - 1, ties, ties + 1]).view("f4")), DType.F32, target, compiled)


@both_ways
@pytest.mark.parametrize("source", [DType.F32, DType.F64])
@given(data=st.data(), target=st.sampled_from(TARGETS[1:]))
def test_any_wide_float(source, compiled, data, target):
    anything = st.floats(width=8 * source.block_nbytes) | st.floats(-512, 512, width=8 * source.block_nbytes)
    values = data.draw(st.lists(anything, min_size=1, max_size=40))
    check(torch.tensor(values, dtype=torch_type(source)), source, target, compiled)


def test_float64_goes_through_float32():
    x = torch.tensor([1 + 2**-11 + 2**-40], dtype=torch.float64)
    assert converted(saved({"w": x}), type="f16")["w"].item() == 1.0


@pytest.mark.parametrize(
    ("value", "name", "words"),
    [
        (7e4, "f16", "70000 is too large for F16"),
        (500.0, "f8_e4m3", "too large"),
        (np.inf, "f8_e4m3", "infinity"),
        (1e300, "f32", "=f64"),
    ],
)
def test_overflow_names_the_tensor_and_a_way_out(refused, value, name, words):
    message = refused(saved({"a.w": torch.tensor([1.0, value], dtype=torch.float64)}), "--type", name)
    assert "in.pth: tensor 'a.w'" in message and words in message and "--tensor-type-rules" in message


@pytest.mark.parametrize("spelling", ["f16", "FP16", "float16", "half", "torch.float16"])
def test_only_floats_change(spelling):
    tensors = {"w": seeded(3), "n": torch.arange(3), "b": torch.tensor(True), "c": seeded(2).to(torch.complex64)}
    assert_same(converted(saved(tensors), type=spelling), tensors | {"w": tensors["w"].half()})


def test_gguf_widens_what_it_lacks(cli, refused):
    tensors = {"b": torch.tensor([True, False]), "u": torch.tensor([255], dtype=torch.uint8)}
    tensors |= {"e": seeded(4).to(torch.float8_e4m3fn), "s": torch.tensor(2.5)}
    assert "widened without loss" in cli(saved(tensors), "out.gguf").err
    out = Gguf("out.gguf")
    assert out.types == {"b": "I8", "u": "I16", "e": "F16", "s": "F32"}
    assert all(out.values(name).tolist() == x.float().reshape(-1).tolist() for name, x in tensors.items())
    assert "--exclude" in refused(saved({"c": seeded(2).to(torch.complex64)}), out="c.gguf")
