import contextlib
import json
import os
import pty
import re
import termios
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convert.cli.wrapping import fitted
from convert.views.listing import table
from tests import diffusers_models
from tests.support import saved, seeded, spawn

WORDS = st.text("abc", min_size=1, max_size=12)
NAMES = st.lists(WORDS, min_size=1, max_size=12).map(".".join)
PROSE = st.lists(WORDS, min_size=1, max_size=30).map(" ".join)


def at_80_columns(*arguments, status=0):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    process, shown = spawn(*arguments, stdout=theirs, stderr=theirs), b""
    os.close(theirs)
    with contextlib.suppress(OSError):
        while data := os.read(ours, 4096):
            shown += data
    os.close(ours)
    assert process.wait() == status
    return [line.rpartition("\r")[2] for line in shown.decode().split("\r\n")]


@given(st.lists(st.tuples(NAMES, st.just("12 MB"), PROSE), min_size=1, max_size=5), PROSE)
def test_lines_fit_and_no_word_is_broken(rows, prose):
    lines = [prose, *table(rows, "<><")]
    found = list(fitted(lines, 80))
    assert max(map(len, found)) <= 80
    words = set(re.findall("[abc]+", " ".join(lines)))
    assert set(re.findall("[abc]+", " ".join(found))) == words


@pytest.mark.parametrize(
    "pasted",
    [
        "--key 'a b.c' --strip-prefix module. --ema",
        '--key "a b.c" --strip-prefix module. --ema',
        "sd-cli -m 'my model.gguf' --vae VAE -p 'a cat' " + "-x y " * 20 + "-z",
    ],
)
@pytest.mark.parametrize("before", range(40, 80, 7))
def test_what_is_to_be_pasted_stays_on_one_line(pasted, before):
    assert any(pasted in line for line in fitted([f"note: {'x ' * (before // 2)}use: {pasted}"], 80))


@pytest.mark.parametrize("command", ["inspect in.pth", "in.pth out.gguf --type q8_0 --dry-run"])
def test_a_terminal_gets_one_screen_and_a_pipe_gets_plain_lines(cli, command):
    weights = {f"model.diffusion_model.{name}": x for name, x in diffusers_models.flux(blocks=12).items()}
    saved(weights)
    lines = at_80_columns(*command.split())
    assert max(map(len, lines)) <= 80 and len(lines) < len(weights) / 4
    assert max(map(len, cli(*command.split()).out.splitlines())) > 80


def test_a_batch_takes_a_line_for_each_model_and_breaks_no_name():
    names = [f"realistic-vision-v{number}.1-inpainting-pruned.ckpt" for number in range(3)]
    for name in names:
        saved({"w": seeded(2)}, f"downloads/stable-diffusion/{name}")
    lines = at_80_columns("batch", "downloads", "-o", "tidy", "--to", "safetensors", "--dry-run")
    assert [line.split()[-1] for line in lines[1:4]] == names and max(map(len, lines)) <= 80


def test_with_no_arguments_the_examples_stay_on_the_screen():
    lines = at_80_columns(status=2)
    assert len(lines) <= 24 and "Examples:" in "".join(lines)


def test_several_models_get_a_line_each(cli):
    saved(diffusers_models.flux(), "models/flux.pth")
    saved(diffusers_models.unet(), "models/sd/unet.pth")
    Path("models/cut.pth").write_bytes(Path("models/flux.pth").read_bytes()[:999])
    shown = cli("inspect", "models", status=1).out
    assert re.search(r"models/flux.pth +Flux 1 diffusion model +F32 +[\d.]+ kB", shown)
    assert "models/cut.pth: the file is truncated" in shown and "3 models" in shown
    both = json.loads(cli("inspect", "models/flux.pth", "models/sd", "--json").out)
    assert [result["model"] for result in both["results"]] == ["Flux 1 diffusion model", "SD 1 diffusion model"]
    assert "tensors:" in cli("inspect", "models/sd").out
