from pathlib import Path

import numpy as np
import pytest
import torch

from convert import DType
from readers.metadata import Metadata
from tests.support import QUANTIZED, encoded, saved, storage
from writers import output
from writers.encodings.meter import about_zeros, metered
from writers.encodings.vanishing import Tally
from writers.formats.safetensors_file import SAFETENSORS


def normal(scale, shape=(256, 512), dtype=np.float32):
    return (np.random.default_rng(0).normal(size=shape) * scale).astype(dtype)


def warns(x, dtype, compiled=True):
    tensor = encoded(storage(x), dtype, compiled)
    with metered([tensor]) as meters:
        tensor.read()
    return any(about_zeros(meters))


@pytest.mark.parametrize("shape", [(1,), (3, 5), (600, 1024)])
@pytest.mark.parametrize(
    ("dtype", "scale", "held_as"),
    [
        (DType.F8_E4M3, 1e-4, "f4"),
        (DType.F8_E4M3, 1e-4, "f2"),
        (DType.F8_E5M2, 1e-6, "f4"),
        (DType.F16, 1e-9, "f4"),
        (DType.BF16, 1e-60, "f8"),
        (DType.F32, 1e-60, "f8"),
    ],
)
def test_a_cast_that_underflows(shape, dtype, scale, held_as):
    assert warns(normal(scale, shape, held_as), dtype, compiled=False)
    assert not warns(normal(0.02, shape, held_as), dtype, compiled=False)


@pytest.mark.parametrize(("columns", "expected"), [(192, False), (320, True)])
@pytest.mark.parametrize("dtype", [DType.F8_E4M3, DType.Q8_0])
def test_most_means_over_half_of_what_was_not_zero(dtype, columns, expected):
    x = normal(1, (2048, 512))
    x[:, :columns] *= 1e-9
    x[::2] = -0.0
    assert warns(x, dtype, compiled=False) == expected


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_a_quantizer_warns_of_underflow_and_not_of_its_design(dtype):
    random = np.random.default_rng(0)
    assert warns(normal(1e-10), dtype)
    for freedom in (100, 3, 2, 1):
        assert not warns((random.standard_t(freedom, (256, 512)) / 50).astype(np.float32), dtype)
    assert not warns(normal(0.02) * (random.random((256, 512)) < 0.05), dtype)
    assert not warns(normal(0), dtype)


@pytest.mark.parametrize("dtype", [DType.Q4_0, DType.Q8_0, DType.Q6_K])
def test_outliers_that_wipe_their_blocks(dtype):
    x = normal(1e-4)
    x[:, ::16] = 10
    assert warns(x, dtype)


@pytest.mark.parametrize("dtype", [DType.F8_E4M3, DType.Q8_0])
def test_the_share_does_not_depend_on_the_chunks(dtype):
    x = (normal(1) * np.random.default_rng(1).choice([1, 1e-9], (256, 1))).astype(np.float32).reshape(-1)
    data, shares = memoryview(encoded(storage(x), dtype, compiled=False).read()), set()
    for size in (96, 4096, x.size):
        tally = Tally(DType.F32, dtype, x.shape)
        for at in reversed(range(0, x.size, size)):
            tally.add(at, x[at : at + size].view("u1").data, data[dtype.nbytes(at) : dtype.nbytes(at + size)])
        shares.add(tally.lost_share())
    assert len(shares) == 1 and 0.3 < shares.pop() < 0.7


@pytest.mark.parametrize("name", ["fp8", "mxfp8", "nvfp4", "int8"])
def test_comfyuis_layer_types_warn_too(cli, name):
    wiped = normal(1e-7)
    wiped[:, ::16] = 100
    source = saved({"wiped.0.weight": torch.from_numpy(wiped), "sound.0.weight": torch.from_numpy(normal(0.02))})
    assert "into zeros in wiped.0.weight;" in cli(source, "out.safetensors", "--type", name).err


def test_a_write_names_the_tensor_once_though_it_is_read_again():
    tensor, path = encoded(storage(normal(1e-4)), DType.F8_E4M3, compiled=False), Path("out.safetensors")
    files = SAFETENSORS.files(path, [[tensor]], Metadata())
    with metered([tensor]) as meters:
        output.write(output.Output(output.Destination(path), files, approve=lambda _: tensor.read()), 2)
    (warning,) = about_zeros(meters)
    assert "F8_E4M3 turned most non-zero values into zeros in t;" in warning
