import json
import os
import re
import shlex
from pathlib import Path

import pytest
import torch

from tests.support import Gguf, python, saved, seeded, tensors_in


@pytest.fixture(autouse=True)
def source(in_own_folder):
    saved({"output.weight": seeded(2, 32), "w": seeded(2, 32, seed=1)})


@pytest.mark.parametrize(
    "line",
    [
        "in.pth -o in-Q8_0.gguf -t q8_0 -f",
        "-qf --output=in-Q8_0.gguf -tq8_0 in.pth",
        "in.pth in-Q8_0.gguf Q8_0 --overwrite",
        "--allow-requantize in.pth in-Q8_0.gguf 7 4",
        "in.pth Q8_0",
        "in.pth q8_0 2",
        "-M convert -m in.pth -o in-Q8_0.gguf -v --type q8_0 -t 2",
        "--mode convert --diffusion-model in.pth -o in-Q8_0.gguf --type q8_0 -t -1",
        "--type q8_0 -- in.pth in-Q8_0.gguf",
    ],
)
def test_other_command_lines_write_the_same_file(cli, line):
    cli("in.pth", "ours.gguf", "--type", "q8_0")
    cli(*line.split())
    assert Path("in-Q8_0.gguf").read_bytes() == Path("ours.gguf").read_bytes()


def test_llama_quantize_s_option_for_one_tensor(cli):
    cli("--output-tensor-type", "f16", "in.pth", "out.gguf", "Q8_0")
    assert Gguf("out.gguf").types == {"output.weight": "F16", "w": "Q8_0"}


def test_values_and_files_are_never_taken_for_options_or_commands(cli):
    os.rename("in.pth", "help")
    cli("help", "out.safetensors", "--add-prefix", "-f")
    assert "-fw" in tensors_in("out.safetensors")
    os.mkdir("f16")
    cli("help", "f16")
    assert tensors_in("f16/help.safetensors")["w"].dtype == torch.float32


def test_the_short_spellings_in_batch(cli):
    cli("batch", "in.pth", "-o", "out", "--to", "gguf", "-t", "f16", "-f", "-j2")
    assert Gguf("out/in.gguf").types["w"] == "F16"


def test_only_takes_unet(cli):
    os.mkdir("pipe")
    Path("pipe/model_index.json").write_text("{}")
    saved({"w": seeded(2)}, "pipe/unet/diffusion_pytorch_model.bin")
    lines = [cli("pipe", "a.gguf", "--only", part, "--dry-run", status=None) for part in ("unet", "diffusion-model")]
    assert lines[0] == lines[1] and lines[0].status != 2


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("in.pth o.gguf --type q4km", "did you mean q4_k_m?"),
        ("in.pth o.gguf Q4KM", "did you mean q4_k_m?"),
        ("in.pth o.gguf IQ2_XXS", "choose one of"),
        ("in.pth o.gguf --fp16", "did you mean `--type f16`?"),
        ("in.pth o.gguf --half", "did you mean `--type f16`?"),
        ("in.pth o.gguf --quant", "did you mean `--type`?"),
        ("in.pth o.gguf --quant Q4_K_M", "did you mean `--type q4_k_m`?"),
        ("in.pth o.gguf --dryrun", "did you mean `--dry-run`?"),
        ("in.pth --gguf", "did you mean `--to gguf`?"),
        ("inspect in.pth --fp16", "--help lists"),
        ("info in.pth --tree", "did you mean `convert inspect in.pth --tree`?"),
        ("quantize in.pth o.gguf", "did you mean `convert in.pth o.gguf`?"),
        ("in.pth b.pth c.pth", "convert batch"),
        ("in.pth o.gguf f16 --type f32", "given twice"),
        ("-M img_gen -m in.pth", "only -M convert"),
        ("-o o.gguf", "IN is missing"),
    ],
)
def test_one_suggestion(cli, line, meant):
    (message,) = cli(*line.split(), status=2).err.splitlines()
    assert meant in message and os.listdir() == ["in.pth"]


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize(("value", "status"), [(1e30, 1), (1e-30, 0)])
def test_a_type_rule_in_a_hint_can_be_pasted(cli, value, status, count):
    odd = {f"it's {number},[a]=b.weight": torch.full((4,), value) for number in range(1 if status else count)}
    line = [saved(odd | {"other": seeded(4)}), "out.safetensors", "--type", "f16", "--force"]
    hint = re.search(r"--tensor-type-rules '.*'", cli(*line, status=status).err)[0]
    assert "warning" not in cli(*line, *shlex.split(hint)).err
    types = {name: tensor.dtype for name, tensor in tensors_in("out.safetensors").items()}
    assert types == dict.fromkeys(odd, torch.bfloat16) | {"other": torch.float16}


@pytest.mark.parametrize("command", [[], ["batch"], ["verify"], ["inspect"]])
def test_help_fits_80_columns(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli("help", *command).out
    assert text == cli(*command, "--help").out and max(map(len, text.splitlines())) <= 80
    assert ("Which type to choose" in text) == (command in ([], ["batch"]))


def test_neither_help_nor_a_conversion_loads_rich():
    code = "import sys; from convert.cli.main import run; assert run(['in.pth']) == run(['-h']) == 0; "
    python(code + "assert 'rich' not in sys.modules")


@pytest.mark.parametrize(
    ("line", "status", "kind", "path", "tensor"),
    [
        ("inspect absent.pth", 1, "input", "absent.pth", None),
        ("big.pth out.gguf --type f16", 1, "tensor", "big.pth", "w"),
        ("in.pth big.pth/", 1, "output", "big.pth", None),
        ("in.pth --fp16", 2, "usage", None, None),
        ("in.pth --threads many", 2, "usage", None, None),
    ],
)
def test_a_failure_is_json_when_asked(cli, line, status, kind, path, tensor):
    saved({"w": torch.full((2, 2), 1e30)}, "big.pth")
    result = cli(*line.split(), "--json", status=status)
    error = json.loads(result.out)["error"]
    assert error["message"] and error.pop("message") in result.err
    assert error == {"kind": kind, "path": path, "tensor": tensor}
    assert not cli(*line.split(), status=status).out


def test_a_key_in_a_hint_can_be_pasted(cli):
    source = saved({"model": {"state_dict": {"a.w": seeded(2)}, "the teacher": {"b.w": seeded(3)}}})
    hint = re.search(r"(--key .*) or --all", cli(source, "a.safetensors").err)[1]
    cli(source, "b.safetensors", *shlex.split(hint))
    assert list(tensors_in("b.safetensors")) == ["b.w"]
