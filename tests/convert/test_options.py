import inspect
import json
from pathlib import Path

import pytest

import convert
from convert import UsageError
from convert.options import OPTIONS, TARGET_NAMES, Options
from convert.targets.known import TARGETS
from tests.project import keywords
from tests.support import saved, seeded

# A value for each option that takes one. Most change nothing here, so only the stamp can tell them.
SAMPLES = {
    "dialect": "gptq",
    "key": "model",
    "include": "*",
    "exclude": "nothing",
    "strip_prefix": "nothing",
    "rename": "nothing=x",
    "add_prefix": "x.",
    "type": "f32",
    "other_type": "f16",
    "fit": "1MB",
    "tensor_type_rules": "nothing=f16",
    "target": "none",
    "only": "vae",
    "metadata": "a=b",
    "max_shard_size": "1GB",
    "threads": "1",
    "to": "safetensors",
    "remove_metadata": "nothing",
    "tied": "once",
    "rounding": "nearest",
}
LEAVE_THE_OUTPUT_ALONE = {"dry_run", "verify", "force", "threads", "to"}
FOR_A_CARD = {"vram", "compute_capability", "comfyui"}  # which need a recognised model, and are tried on one in cards/
NEED_AN_INPUT_FILE = {"imatrix_prefix", *(name for name, option in OPTIONS.items() if option.is_input)}


def test_each_option_is_a_keyword_and_a_flag(cli):
    shown = cli("--help").out
    assert keywords.PATH.read_text() == keywords.text(), "run `python -m tests.project.keywords`"
    assert set(OPTIONS) < set(inspect.signature(convert.convert).parameters)
    assert all(alias in shown for option in OPTIONS.values() for alias in option.aliases)
    assert set(TARGET_NAMES) == {"auto", *TARGETS}
    for name in OPTIONS:
        assert f"--{name}" in shown or f"--{name.replace('_', '-')}" in shown
    with pytest.raises(TypeError, match="'tpye'"):
        convert.convert("in.pth", "out.gguf", tpye="f16")


@pytest.mark.parametrize("name", [name for name in OPTIONS if name not in NEED_AN_INPUT_FILE | FOR_A_CARD])
def test_a_batch_notices_every_option_that_can_change_the_output(cli, name):
    def status(*arguments):
        result = cli("batch", "in.pth", "--out-dir", "out", "--to", "safetensors", "--json", *arguments)
        return json.loads(result.out)["results"][0]["status"]

    weights = {f"vae.{half}.conv_in.weight": seeded(2) for half in ("encoder", "decoder")}
    saved({"model": weights, "ema": weights})
    assert status() == "converted" and Path("out/in.safetensors").exists()
    value = [SAMPLES[name]] if OPTIONS[name].value else []
    assert status(f"--{name.replace('_', '-')}", *value) == (
        "skipped" if name in LEAVE_THE_OUTPUT_ALONE else "converted"
    )


@pytest.mark.parametrize("name", ["fit", "max_shard_size"])
@pytest.mark.parametrize("typed", ["9" * 400, "0.1", "1e3", "5 GBs", ""])
def test_a_size_that_is_none(name, typed):
    with pytest.raises(UsageError, match="takes a size"):
        Options.parse({name: typed})
