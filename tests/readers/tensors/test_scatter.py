import pytest
import torch

from readers.tensors import scatter
from tests.readers.traffic import shrink, traffic
from tests.support import assert_same, converted, saved, seeded

pytestmark = pytest.mark.filterwarnings("ignore")


def shuffled(rows, entries, columns=256):
    generator = torch.Generator().manual_seed(rows)
    indices = torch.stack([torch.randint(size, (entries,), generator=generator) for size in (rows, columns)])
    return torch.sparse_coo_tensor(indices, seeded(entries), (rows, columns))


def half_full(rows):
    return seeded(rows, 256).relu()


LAYOUTS = {
    "uncoalesced": lambda rows: shuffled(rows, 128 * rows),
    "coalesced": lambda rows: half_full(rows).to_sparse(),
    "csr": lambda rows: half_full(rows).to_sparse_csr(),
    "csr of short rows": lambda rows: half_full(rows).view(-1, 2).to_sparse_csr(),
    "csc": lambda rows: half_full(rows).to_sparse_csc(),
    "bsr": lambda rows: half_full(rows).to_sparse_bsr((4, 2)),
    "bsc": lambda rows: half_full(rows).to_sparse_bsc((2, 4)),
}


@pytest.fixture(autouse=True)
def in_miniature(monkeypatch):
    shrink(monkeypatch, PAGE_VALUES=4096, REGION_BYTES=1 << 15, CHUNK_VALUES=4096, GAP_BYTES=256)
    monkeypatch.setattr("readers.tensors.tensor.chunks.__defaults__", (4096,))


def work_for(sparse):
    with traffic() as seen:
        assert_same(converted(saved({"a.w": sparse}), threads=1), {"a.w": sparse.to_dense()})
    return seen


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cost_is_in_proportion_to_size(layout):
    small, large = (work_for(LAYOUTS[layout](rows)) for rows in (400, 1600))
    assert large.work < 5 * small.work


@pytest.mark.parametrize("layout", ["coalesced", "csr", "bsr"])
def test_entries_in_order_take_no_room_beside_the_dense_tensor(layout):
    assert work_for(LAYOUTS[layout](400)).reserved == 4 * 400 * 256


@pytest.mark.parametrize("piles", [2, 3, 64])
def test_repeats_add_up_in_their_saved_order_however_often_they_are_dealt(piles, monkeypatch):
    shrink(monkeypatch, PILES=piles)
    count, entries = 257 * 256, 200_000
    sorting = work_for(shuffled(257, entries)).reserved - 4 * count
    assert 0.7 < sorting / scatter.sorting_bytes(entries, count, 4) <= 1


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.bfloat16, torch.float64, torch.complex64])
def test_other_types_are_dealt_too(dtype):
    assert work_for((half_full(400) * 9).to(dtype).to_sparse_csc()).reserved > dtype.itemsize * 400 * 256
