"""The sums of the kernel, held to float64 sums of what the gguf package and torch decode."""

import gguf
import numpy as np
import pytest
import torch

from readers.schemes.arrays.grids import scaled
from readers.schemes.arrays.lazy import constant
from readers.tensors.dtypes import DType
from writers.encodings import distance as module
from writers.encodings.decoding import held
from writers.encodings.distance import distance
from writers.encodings.known import encoding_of
from writers.kernels.layouts import BLOCKS

COUNT = 4096
TYPES = {
    torch.float32: DType.F32,
    torch.bfloat16: DType.BF16,
    torch.float16: DType.F16,
    torch.float8_e4m3fn: DType.F8_E4M3,
    torch.float8_e5m2: DType.F8_E5M2,
}


def stored(x):
    return held(x.view(torch.uint8).numpy().data, TYPES[x.dtype], (1, COUNT))


def noise(dtype=torch.float32):
    return torch.randn(COUNT, generator=torch.Generator().manual_seed(0)).to(dtype)


def assert_measured(true, found, found_values, start=0):
    values = true.double().numpy()[start:]
    miss = np.asarray(found_values, np.float64)[start:] - values
    expected = (miss @ miss, values @ values, np.count_nonzero(miss), np.abs(miss).max(), 0)
    assert distance(stored(true), found, start, COUNT - start, True) == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.fixture
def only_kernels(monkeypatch):
    monkeypatch.delattr(module, "_by_numpy")


@pytest.mark.parametrize("dtype", BLOCKS)
def test_blocks(dtype, only_kernels):
    for true in map(noise, (torch.float32, torch.bfloat16, torch.float16)):
        codes = np.frombuffer(bytearray(encoding_of(dtype).encode(stored(true))[0].read()), np.uint8)
        values = gguf.dequantize(codes, gguf.GGMLQuantizationType[dtype.name])
        assert_measured(true, held(codes.data, dtype, (1, COUNT)), values, start=1024)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_fp8_with_and_without_a_scale(dtype, only_kernels):
    true, scale = noise(torch.bfloat16), np.array(0.3, np.float32)
    codes = (true / 0.3).to(dtype)
    assert_measured(true, stored(codes), codes.float())
    assert_measured(true, scaled(stored(codes), constant(scale)), codes.float().numpy() * scale)


def test_zeros_need_no_numpy(only_kernels):
    zeros = torch.zeros(COUNT)
    assert_measured(zeros, stored(zeros), zeros)
    assert_measured(zeros, stored(noise()), noise())


@pytest.mark.parametrize("size", [1e-36, 1e-22, 1e-14, 1e-9, 1e13, 1e19, 1e37])
@pytest.mark.parametrize("change", [1, 1.001, 0])
def test_squares_that_float32_cannot_hold(size, change):
    true = noise() * size
    assert_measured(true, stored(true * change), true * change)


def test_a_code_that_is_no_number():
    codes = noise(torch.float8_e4m3fn)
    codes.view(torch.uint8)[700] = 0x7F
    assert distance(stored(noise()), stored(codes), 0, COUNT, True).not_finite == 1
