"""The decoding kernels, against the gguf package."""

import gguf
import numpy as np
import pytest

from convert import DType
from tests.support import QUANTIZED, storage
from writers.encodings import decoding
from writers.kernels.arguments import DECODE, Blocks


def by_gguf(data, dtype):
    with np.errstate(all="ignore"):
        return gguf.dequantize(data, gguf.GGMLQuantizationType[dtype.name])


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_any_bytes_decode_to_the_bits_that_the_gguf_package_gives(dtype):
    blocks = np.random.default_rng(0).integers(0, 256, (4096, dtype.block_nbytes), np.uint8)
    blocks[::7] &= 0x80  # zeros of either sign
    is_finite = np.isfinite(by_gguf(blocks, dtype)).all(axis=1)
    finite, found = blocks[is_finite][:2048], np.empty(2048 * dtype.block, np.float32)
    assert decoding.run_on_blocks(dtype, Blocks(DECODE, finite, found.size, found))
    assert found.tobytes() == by_gguf(finite, dtype).tobytes()
    # Scales that are not finite are left to the package.
    assert not decoding.run_on_blocks(dtype, Blocks(DECODE, blocks, found.size, found))
    tensor = storage(blocks, dtype)
    tensor = type(tensor)("t", dtype, (4096 * dtype.block,), tensor.source)
    decoding.read_floats(tensor, 0, found.view(np.uint8).data, True, DType.F32)
    np.testing.assert_array_equal(found, by_gguf(blocks[:2048], dtype).reshape(-1))
