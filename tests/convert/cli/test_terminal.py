import contextlib
import json
import os
import pty
import termios

import pytest
from safetensors.torch import save_file

from tests.support import COMMAND, assert_same, elsewhere, finished, python, saved, seeded, spawn, tensors_in

NASTY = "a\x1b]0;x\x07\r\x9b\u202eb"


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    process, shown = spawn(*arguments, stderr=theirs, env={"TQDM_MININTERVAL": "0"} | env), b""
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


@pytest.mark.slow
def test_compiling_is_told_in_the_bars_place(tmp_path):
    job = saved({"fc.weight": seeded(8, 32)}), "out.gguf", "--type", "q4_0"
    first, *_ = on_a_terminal(*job, NUMBA_CACHE_DIR=str(tmp_path)).split("\n")
    assert "compiling the Q4_0 kernel" in first and "wrote out.gguf" in first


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
    assert "did you mean `convert inspect in.pth`" in cli("inspct", "in.pth", status=2).err


def test_a_small_job_loads_nothing_heavy():
    code = """
import sys
from convert.cli.main import run
assert run(["in.pth", "a.safetensors", "--type", "bf16"]) == run(["in.pth", "a.gguf", "--type", "q8_0"]) == 0
print({"torch", "numba", "llvmlite", "gguf", "ml_dtypes", "tqdm", "pydantic"} & set(sys.modules))
"""
    saved({"w": seeded(64, 64).bfloat16(), "x": seeded(64, 64)})
    assert python(code)[0] == "set()\n"


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-", "2</dev/null"])
def test_closed_streams_change_neither_the_output_nor_the_status(redirection):
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND]
    finished(saved({"w": seeded(2)}), "out.sft", "--json", command=shell)
    assert_same(tensors_in("out.sft"), {"w": seeded(2)})
    assert "error" not in finished("in.pth", "out.sft", command=shell, status=1)[0]


def test_a_result_that_cannot_be_written_is_an_error():
    with open(os.devnull) as read_only:
        _, err = finished("inspect", saved({"w": seeded(2)}), stdout=read_only, status=1)
    assert err.startswith("error: standard output cannot be written") and err.count("\n") == 1


@pytest.mark.parametrize("command", ["a b NASTY", "a b --NASTY", "a b --threads NASTY", "verify a b NASTY"])
def test_usage_errors_escape_what_was_typed(cli, command):
    err = cli(*command.replace("NASTY", "x\u202ey").split(), status=2).err
    assert "x\\u202ey" in err and "\u202e" not in err


def test_json_of_many_tensors_is_whole(cli):
    save_file({f"w{number:04}": seeded(1) for number in range(2001)}, "in.sft")
    report = json.loads(cli("in.sft", "out.sft", "--json", "--dry-run").out)
    assert [tensor["name"] for tensor in report["tensors"]] == [f"w{number:04}" for number in range(2001)]
