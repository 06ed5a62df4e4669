import math
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import convert
from tests.readers.traffic import shrink, traffic
from tests.support import assert_same, converted, flip, raw, rezipped, saved, seeded


def columns(matrix, width=1):
    return [matrix[:, at] if width == 1 else matrix[:, at : at + width] for at in range(0, matrix.shape[1], width)]


def named(tensors):
    return {f"l.{index}.w": tensor for index, tensor in enumerate(tensors)}


def random_view(whole, chance):
    cuts = []
    for size in whole.shape:
        start = chance.randrange(size)
        some = slice(start, chance.randint(start + 1, size), chance.choice([1, 1, 2, 7]))
        cuts.append(chance.choice([slice(None), slice(None), some, start]))
    view = whole[tuple(cuts)]
    if view.ndim > 1 and chance.random() < 0.1:
        view = view.diagonal()
    if chance.random() < 0.1:
        view = view.expand(3, *view.shape)
    if view.ndim and view.shape[-1] > 4 and chance.random() < 0.1:
        view = view.unfold(-1, 3, 2)
    return view.permute(chance.sample(range(view.ndim), view.ndim))


@pytest.fixture
def in_miniature(monkeypatch):
    """Kilobytes go through bands, slabs and tiles as gigabytes do."""
    shrink(monkeypatch, SLOT_BYTES=4096, WINDOW_BYTES=256, GAP_BYTES=32, RECTANGLE_BYTES=1024, PIECE_BYTES=128)
    shrink(monkeypatch, CHUNK_VALUES=32, GLANCE_VALUES=16, FEWEST_SLAB_ROWS=2, MOST_SLAB_ROWS=39, TURNING_COST=1)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.complex128])
def test_any_ranges_of_random_views_give_torchs_values(dtype, in_miniature):
    turned = 0
    for seed in range(40):
        chance = random.Random(seed)
        rank = chance.randint(2, 4)
        shape = [chance.randint(2, {2: 150, 3: 28, 4: 12}[rank]) for _ in range(rank)]
        before = chance.choice([0, chance.randrange(200)])
        flat = (seeded(before + math.prod(shape), seed=seed).abs() * 60).to(dtype)
        views = named(random_view(flat[before:].view(shape), chance) for _ in range(8))
        with traffic() as seen, convert.open(saved(views)) as checkpoint:
            for tensor in checkpoint.tensors:
                expected = raw(views[tensor.name])
                start = chance.randrange(tensor.count)
                count = chance.randint(0, tensor.count - start)
                assert tensor.read(start, count) == expected[start * dtype.itemsize :][: count * dtype.itemsize], seed
                assert tensor.read() == expected, seed
        turned += bool(seen.reserved)
    assert turned >= 5


def test_threads_share_the_turning_and_the_bands(in_miniature):
    views = named([seeded(150, 211).T, seeded(90, 300, seed=1).T, seeded(31, 23, 40).permute(2, 1, 0)])
    with traffic() as seen, convert.open(saved(views)) as checkpoint, ThreadPoolExecutor(8) as pool:
        starts = range(0, 27_000, 100)
        found = {(t.name, at): pool.submit(t.read, at, 100) for at in starts for t in checkpoint.tensors}
        expected = {name: raw(view) for name, view in views.items()}
        assert all(data.result() == expected[name][4 * at :][:400] for (name, at), data in found.items())
    assert seen.reserved


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32])
def test_rows_that_clash_in_the_cache(dtype):
    whole = (seeded(1024, 512) * 30).to(dtype)
    views = named([whole.T, whole.view(4, 256, 2, 256).permute(2, 3, 0, 1), whole.view(64, 32, 256).transpose(1, 2)])
    assert_same(converted(saved(views)), views)


def test_pairs_of_four_bit_values_are_turned_whole(in_miniature):
    pairs = (seeded(200, 300) * 50).to(torch.int8).view(torch.uint8)
    with convert.open(saved(pairs.view(torch.float4_e2m1fn_x2).T)) as checkpoint:
        assert checkpoint.tensors[0].read(1000, 100_000) == raw(pairs.T)[500:50_500]


FAMILIES = {
    "columns": lambda n: columns(seeded(2048, n)),
    "slices": lambda n: columns(seeded(2048, n), 3),
    "transposed slices": lambda n: [part.T for part in columns(seeded(2048, n), 4)],
    "every other row": lambda n: columns(seeded(4096, n)[::2]),
    "ragged columns": lambda n: [column[at:] for at, column in enumerate(columns(seeded(2048, n)))],
    "steps": lambda n: [flat[at::n] for flat in [seeded(2048 * n)] for at in range(n)],
    "last axis": lambda n: seeded(32, 64, n).unbind(2),
    "middle axis": lambda n: seeded(1024, n, 2).unbind(1),
    "in a flat buffer": lambda n: columns(seeded(2048 * n + 77)[77:].view(2048, n), 2),
}


def work_for(views, method=None, **options):
    source = saved(views, **options)
    if method:
        rezipped(source, compression=method)
    with traffic() as seen:
        assert_same(converted(source, threads=1), views)
    return seen


@pytest.mark.parametrize("family", FAMILIES)
def test_views_of_one_storage_cost_in_proportion_to_it(family):
    small, large = (work_for(named(FAMILIES[family](n))) for n in (100, 400))
    assert large.work < 5 * small.work


@pytest.mark.parametrize("options", [{"legacy": True}, {"method": zipfile.ZIP_DEFLATED}], ids=["legacy", "deflated"])
def test_so_do_columns_in_other_containers(options):
    small, large = (work_for(named(columns(seeded(2048, n))), **options) for n in (100, 400))
    assert large.work < 5 * small.work


def test_a_job_reads_the_matrix_of_its_views_once():
    matrix = seeded(2048, 200)
    assert work_for(named(columns(matrix))).input_bytes < 1.2 * matrix.nbytes


def test_so_it_does_for_one_column_under_many_names():
    matrix = seeded(2048, 200)
    assert work_for(named([matrix[:, 7]] * 100)).input_bytes < 2.2 * matrix.nbytes  # once more for the checksum


def test_views_that_a_program_reads_one_by_one_cost_in_proportion_too():
    def work(width):
        views = named(columns(seeded(2048, width)))
        with traffic() as seen, convert.open(saved(views)) as checkpoint:
            assert all(checkpoint[name].read() == raw(view) for name, view in views.items())
        return seen.work

    assert work(400) < 5 * work(100)


def test_verifying_reads_the_matrix_once(cli):
    matrix = seeded(2048, 200)
    cli(saved(named(columns(matrix))), "out.safetensors")
    with traffic() as seen:
        cli("verify", "in.pth", "out.safetensors", "--threads", 1)
    assert seen.input_bytes < 2.4 * matrix.nbytes  # and the output


def test_a_large_transposed_matrix_is_read_once(monkeypatch):
    shrink(monkeypatch, SLOT_BYTES=1 << 19, CHUNK_VALUES=1 << 14, PIECE_BYTES=1 << 13)
    matrix = seeded(1500, 1400)
    seen = work_for({"a.w": matrix.T})
    assert matrix.nbytes <= seen.input_bytes < 1.1 * matrix.nbytes
    assert matrix.nbytes <= seen.spill_bytes_written < 1.1 * matrix.nbytes
    assert seen.spill_bytes_read < 1.5 * matrix.nbytes  # two parts of a band both read the slab between them


def test_a_transposed_matrix_of_a_few_bands_is_not_spilled():
    matrix = seeded(1500, 1400)
    seen = work_for({"a.w": matrix.T})
    assert not seen.reserved and seen.input_bytes < 1.2 * matrix.nbytes


def test_one_column_or_a_glance_turns_nothing(in_miniature):
    matrix = seeded(300, 200)
    with traffic() as seen, convert.open(saved(named([matrix.T, *columns(matrix)]))) as checkpoint:
        whole, column, *_ = checkpoint.tensors
        assert (whole.read(0, 5), column.read()) == (raw(matrix[:5, 0]), raw(matrix[:, 0]))
    assert not seen.reserved


def test_damage_found_while_turning_stops_every_thread(refused, monkeypatch):
    shrink(monkeypatch, SLOT_BYTES=1 << 18, CHUNK_VALUES=1 << 14)
    matrix = seeded(1200, 1000)
    flip(saved({"a.w": matrix.T}), raw(matrix[700, :4]))
    assert "checksum mismatch" in refused("in.pth", "--threads", 4)
