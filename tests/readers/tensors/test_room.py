import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch

import convert
from readers.blobs.spill import Room
from tests.readers.traffic import shrink, traffic
from tests.support import rezipped, saved, seeded
from writers import disk

pytestmark = pytest.mark.filterwarnings("ignore")
MB = 10**6


def deflated(weights):
    return rezipped(saved(weights), compression=zipfile.ZIP_DEFLATED)


def column_views():
    return {f"l.{index}.w": column for index, column in enumerate(seeded(5000, 100).unbind(1))}


# Each makes 2 MB of output, and the number is the megabytes that it spills.
INPUTS = {
    "deflated": (lambda: deflated({"a.w": torch.ones(500, 1000)}), 2),
    "deflated, with its sign as a flag": (lambda: deflated({"a.w": torch.ones(500, 1000)._neg_view()}), 2),
    "transposed": (lambda: saved({"a.w": seeded(500, 1000).T}), 2),
    "both": (lambda: deflated({"a.w": torch.ones(500, 1000).T}), 4),
    "columns": (lambda: saved(column_views()), 2),
    "quantized": (lambda: deflated({"a.w": torch.quantize_per_tensor(torch.ones(500, 1000), 1, 0, torch.qint32)}), 2),
    "sparse": (lambda: saved({"a.w": torch.eye(500, 1000).to_sparse()}), 2),
}


@pytest.fixture
def leave_free(monkeypatch):
    shrink(monkeypatch, SLOT_BYTES=1 << 17, CHUNK_VALUES=1 << 12)
    usage = shutil.disk_usage(".")
    return lambda nbytes: monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=int(nbytes)))


@pytest.mark.parametrize("kind", INPUTS)
def test_a_job_says_beforehand_that_it_cannot_fit(kind, leave_free, cli, refused):
    make, spilled = INPUTS[kind]
    source = make()
    leave_free((1.9 + spilled) * MB)
    with traffic() as seen:
        message = refused(source)
    assert f"({spilled}.0 MB of that for a temporary copy" in message and seen.spill_bytes_written < MB / 10
    assert "a real run would stop: " in cli(source, "out.safetensors", "--dry-run").err
    leave_free((2.1 + spilled) * MB)
    with traffic() as seen:
        cli(source, "out.safetensors", "--threads", 1)
    assert seen.spill_bytes_written == pytest.approx(spilled * MB, rel=0.05)


def test_only_what_is_taken_counts_and_a_shared_storage_counts_once(leave_free, cli):
    tied = torch.ones(250, 1000)
    source = deflated({"a.w": tied, "a.tied": tied[1:], "b.w": torch.ones(5000, 1000)})
    leave_free(3.1 * MB)
    cli(source, "out.safetensors", "--include", "a.*")


def test_one_column_needs_no_room_for_its_matrix(leave_free, cli):
    leave_free(MB / 10)
    cli(saved(column_views()), "out.safetensors", "--include", "l.17.w")


def test_a_model_folder_counts_it_too(leave_free, cli):
    weights = {"a.weight": torch.ones(500, 1000)}
    rezipped(saved(weights, "model/pytorch_model.bin"), compression=zipfile.ZIP_DEFLATED)
    Path("model/config.json").write_text("{}")
    leave_free(3 * MB)
    assert "2.0 MB of that for a temporary copy" in cli("model", "new/", status=1).err


def test_a_temporary_folder_on_another_disk_has_its_own_room(monkeypatch):
    elsewhere, usage = Path("elsewhere"), shutil.disk_usage(".")
    elsewhere.mkdir()
    moved = os.stat_result((0, 0, os.stat(".").st_dev + 1, *[0] * 7))
    monkeypatch.setattr(os, "stat", lambda path, real=os.stat, **k: moved if path == elsewhere else real(path, **k))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=500 if path == elsewhere else 1000))
    disk.require_space(Path(), 1000, Room(elsewhere, 500))
    with pytest.raises(convert.OutputError, match=r"^elsewhere: .*temporary copy .* needs 501 B, and 500 B is free"):
        disk.require_space(Path(), 1, Room(elsewhere, 501))
