import os
from pathlib import Path

from safetensors.torch import save_file

import convert
from tests.support import seeded

WEIGHTS = {"a.weight": seeded(32, 64)}


def test_a_size_is_in_the_default_name_and_a_clash_is_noticed_before_measuring(cli):
    save_file(WEIGHTS, "a.safetensors")
    Path("a-1MB.safetensors").touch()
    said = cli("a.safetensors", "--fit", "1MB", "--progress", "json", status=1).err
    assert "a-1MB.safetensors: it exists" in said and "measure" not in said


def test_a_model_folder_gives_a_file_for_a_type_that_no_folder_holds(cli):
    os.mkdir("model")
    save_file(WEIGHTS, "model/model.safetensors")
    Path("model/config.json").write_text("{}")
    report = convert.convert("model", "out/", type="fp8")
    assert os.listdir("out") == ["model-FP8.safetensors"]
    assert (report.source_tensors, len(report.tensors)) == (1, 3)


def test_the_last_of_several_types_counts(cli):
    save_file(WEIGHTS, "a.safetensors")
    assert "--types f16,bf16" in cli("a.safetensors", "-t", "f16", "-t", "bf16").err
    assert sorted(os.listdir()) == ["a-BF16.safetensors", "a.safetensors"]
