import contextlib
import os
import pty
import termios

import pytest
from safetensors.torch import save_file

from tests.support import elsewhere, finished, python, saved, seeded, spawn

NASTY = "a\x1b]0;x\x07\r\x9b\u202eb"


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    process, shown = spawn(*arguments, stderr=theirs, env={"TQDM_MININTERVAL": "0"}), b""
    os.close(theirs)
    with contextlib.suppress(OSError):
        while data := os.read(ours, 4096):
            shown += data
    os.close(ours)
    assert not process.communicate()[0] and process.returncode == 0
    return shown.decode()


def test_the_bar_shows_only_on_a_terminal():
    job = saved({"fc.weight": seeded(512, 512)}), "out.safetensors", "--force"
    shown = on_a_terminal(*job)
    assert all(words in shown for words in ("%|", "1.05MB", "B/s", "left, fc.weight", "wrote out.safetensors"))
    assert "%|" not in finished(*job)[1]
    assert not on_a_terminal(*job, "--quiet")


@pytest.mark.parametrize(
    "command",
    [
        "IN out.gguf --dry-run",
        "IN out.sft --key x",
        "inspect IN",
        "inspect IN --tree --tensors",
        "show IN *",
        "show IN x",
        "pickle IN",
        "verify IN",
        "verify IN other.sft",
        "inspect other.sft",
        "batch IN --out-dir out --to gguf",
    ],
)
def test_control_characters_never_reach_the_terminal(cli, command):
    with elsewhere() as move:
        odd = move(type(NASTY, (), {}))()
        source = saved({NASTY: seeded(2) / 0, "text": NASTY, "odd": odd}, f"{NASTY}.pth", pickle_protocol=4)
    save_file({f"{NASTY}2": seeded(1)}, "other.sft", {NASTY: NASTY})
    result = cli(*(source if word == "IN" else word for word in command.split()), status=None)
    assert "\\x1b" in result.out + result.err
    assert (result.out + result.err).replace("\n", "").isprintable()


@pytest.mark.parametrize("command", ["inspect in.pth --tensors", "pickle in.pth", "show in.pth *"])
def test_a_closed_pipe_is_no_error(command):
    saved({f"layer{i}": seeded(2) for i in range(4000)})
    process = spawn(*command.split())
    assert process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_help_has_examples(cli):
    for command in ("", "inspect", "show", "pickle", "source", "verify", "batch"):
        assert "Example" in cli(*command.split(), "--help").out


def test_a_misspelt_command(cli):
    assert "did you mean `convert inspect`" in cli("inspct", "in.pth", status=2).err


def test_a_small_job_loads_nothing_heavy():
    code = """
import sys
from convert.cli.main import run
assert run(["in.pth", "a.safetensors", "--type", "bf16"]) == run(["in.pth", "a.gguf", "--type", "q8_0"]) == 0
print({"torch", "numba", "llvmlite", "gguf", "ml_dtypes", "tqdm", "pydantic"} & set(sys.modules))
"""
    saved({"w": seeded(64, 64).bfloat16(), "x": seeded(64, 64)})
    assert python(code)[0] == "set()\n"
