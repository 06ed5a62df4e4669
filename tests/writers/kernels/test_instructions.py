"""What differs between CPUs, against exact arithmetic and numpy."""

import sys
import types
from fractions import Fraction

import numpy as np
import pytest

from writers.kernels import cache
from writers.kernels.arguments import Rows
from writers.kernels.compiler import instructions
from writers.kernels.iq4 import levels
from writers.kernels.lanes import WIDTH, as_singles, fma, inline, load, store


@pytest.fixture
def lanewise(monkeypatch, request, tmp_path):
    """Runs a function of two arrays as a kernel."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    def run(function, x, y):
        def kernel(rows: Rows) -> bool:
            source, side, out = as_singles(rows.values), rows.importances, rows.row_scales
            for at in range(0, rows.total, WIDTH):
                store(out, at, function(load(source, at), load(side, at), load(out, at)))
            return True

        maker = "".join(filter(str.isalnum, request.node.name))
        monkeypatch.setitem(sys.modules, f"writers.kernels.{maker}", types.SimpleNamespace(make=lambda *_: kernel))
        x, (side, out) = x.copy(), (each.copy() for each in y)
        assert cache.run(cache.Recipe(f"{maker}.make", maker), Rows(x, 0, len(x), 1, None, side, row_scales=out))
        return out

    return run


def rounded_once(x, y, z):
    exact = Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))
    near = np.float32(float(exact))
    around = (np.nextafter(near, np.float32(-np.inf)), near, np.nextafter(near, np.float32(np.inf)))
    return min(around, key=lambda each: (abs(Fraction(float(each)) - exact), each.view(np.uint32) & 1))


def test_without_fma_a_product_and_sum_is_still_rounded_once(lanewise, monkeypatch):
    monkeypatch.setattr(instructions, "has_fma", lambda: False)
    random, count = np.random.default_rng(0), 1024
    # A product of two odd 13-bit numbers often lies midway between two floats, and a tiny addend decides it.
    ties = (random.integers(2048, 2896, (2, count)) * 2 + 1) * random.choice([-1, 1], (2, count))
    tiny = random.choice([-1, 0, 1], count) * 2.0 ** random.integers(-100, -35, count)
    wide = random.standard_normal((3, count)) * 2.0 ** random.integers(-75, 40, (3, count))
    x, y, z = np.hstack([np.vstack([ties, tiny]), wide]).astype(np.float32)
    expected = np.array(list(map(rounded_once, x, y, z)))
    assert (expected != (x.astype(np.float64) * y + z).astype(np.float32)).sum() > 100
    np.testing.assert_array_equal(lanewise(fma, x, (y, z)), expected)


@pytest.mark.parametrize("way", ["stairs", 8, 16])
def test_iq4s_nearest_level_on_each_side_of_every_edge(lanewise, monkeypatch, way):
    monkeypatch.setattr(instructions, "permute_width", lambda: way)
    nearest, code_of = levels._from_staircases() if way == "stairs" else levels._from_tables()
    steps = np.arange(-160, 160, 0.5, dtype=np.float32)
    far = np.tile(np.float32([-np.inf, -3e38, 3e38, np.inf]), 4)
    t = np.concatenate([steps, np.nextafter(steps, 200), np.nextafter(steps, -200), far])
    found = lanewise(inline(lambda x, y, z: code_of(x) * 1000.0 + nearest(x)), t, (t, t))
    codes = np.searchsorted(levels.EDGES, t)
    np.testing.assert_array_equal(found, codes * 1000 + np.take(levels.LEVELS, codes))
