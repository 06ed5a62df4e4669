import json
import os
from pathlib import Path

import pytest

from tests.convert.folders.samples import model_folder, snapshot
from tests.support import flip, raw, saved, seeded


def statuses(cli, *more, source="hub", status=0):
    result = cli("batch", source, "--out-dir", "out", "--to", "folder", "--json", *more, status=status)
    return {outcome["source"]: outcome["status"] for outcome in json.loads(result.out)["results"]}


def test_each_folder_is_converted_once_and_verified(cli):
    model_folder("hub/org/a")
    model_folder("hub/b", seed=2)
    saved(seeded(2), "hub/loose.pth")
    assert statuses(cli, "--dry-run")["hub/b"] == "planned" and not os.path.exists("out")
    assert statuses(cli) == {"hub/org/a": "converted", "hub/b": "converted", "hub/loose.pth": "skipped"}
    assert set(statuses(cli).values()) == {"skipped"}
    cli("verify", "hub", "out")
    flip("out/b/model.safetensors", raw(seeded(8, 32, seed=2)))
    cli("verify", "hub", "out", status=1)
    assert statuses(cli, "--verify") == {"hub/org/a": "skipped", "hub/b": "converted", "hub/loose.pth": "skipped"}


def test_its_own_files_are_replaced_and_an_edited_one_is_not(cli):
    model_folder("hub/a")
    statuses(cli)
    Path("hub/a/vocab.txt").write_text("new")
    assert statuses(cli, "--type", "f16") == {"hub/a": "converted"}
    assert Path("out/a/vocab.txt").read_text() == "new"
    Path("out/a/vocab.txt").write_text("edited")
    before = snapshot()
    assert statuses(cli, status=1) == {"hub/a": "failed"}
    assert snapshot() == before


def test_the_output_of_another_source_is_kept(cli):
    statuses(cli, source=model_folder("one/a"))
    before = snapshot("out")
    assert statuses(cli, source=model_folder("two/a", seed=4), status=1) == {"two/a": "failed"}
    assert snapshot("out") == before


def test_the_older_form_points_to_it(cli):
    model_folder("hub/a")
    assert "--to folder" in cli("batch", "hub", "--out-dir", "out", "--to", "safetensors").err
    assert os.listdir("out/a") == ["pytorch_model.safetensors"]
    cli("verify", "hub", "out")
    assert "--to folder" not in cli("batch", saved(seeded(2)), "--out-dir", "out", "--to", "safetensors").err


@pytest.mark.parametrize("to", ["folder", "safetensors"])
@pytest.mark.parametrize("lost", ["*.index.json", "*-00001-of-*", "*-00002-of-*"])
def test_its_own_shards_are_made_whole_again(cli, to, lost):
    model_folder("hub/a")
    job = "batch", "hub", "--out-dir", "out", "--to", to, "--max-shard-size", "1kB"
    cli(*job)
    whole = snapshot("out")
    (victim,) = Path("out/a").glob(lost)
    victim.unlink()
    assert "1 converted" in cli(*job).err
    assert snapshot("out") == whole
