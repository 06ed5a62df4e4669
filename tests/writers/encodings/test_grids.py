import numpy as np
import pytest

from convert import DType
from tests.support import SEARCHED, encoded, storage
from tests.writers.grids import GRIDS, errors, is_match, on_grid

SCALES = (0.02, 1.0, 0.003, 37.0)


@pytest.mark.parametrize("dtype", SEARCHED)
@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
def test_weights_on_a_grid_come_out_as_well_as_in_ggml(dtype, weighted):
    found = {
        kind: errors(on_grid(kind, scale=SCALES[(seed + weighted) % len(SCALES)], seed=seed), dtype, weighted)
        for seed, kind in enumerate(GRIDS)
    }
    assert not {kind: pair for kind, pair in found.items() if not is_match(*pair)}


@pytest.mark.parametrize("dtype", [DType.Q2_K, DType.Q3_K, DType.Q4_K, DType.Q5_K, DType.Q6_K])
def test_ternary_weights_are_kept_almost_exactly(dtype):
    assert errors(on_grid("ternary by row"), dtype, weighted=False)[0] < 0.001


@pytest.mark.parametrize("dtype", SEARCHED)
def test_a_blocks_bytes_do_not_depend_on_its_neighbours(dtype):
    kinds = [on_grid(kind, rows=4) for kind in ("ternary", "int4, off zero", "from Q6_K", "int8 by row")]
    blocks = np.concatenate(kinds).reshape(-1, dtype.block)
    tensor = encoded(storage(np.random.default_rng(0).permutation(blocks)), dtype)
    assert b"".join(tensor.read(at, dtype.block) for at in range(0, tensor.count, dtype.block)) == tensor.read()
