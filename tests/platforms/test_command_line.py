"""What shells, streams and disks do differently from one system to the next."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import convert
from readers.text import quoted
from tests.platforms import inputs
from tests.platforms.running import COMMAND, run

pytestmark = pytest.mark.platforms
on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows does this")


@pytest.fixture(autouse=True)
def models(in_own_folder):
    os.mkdir("in")
    for name in ("a.pth", "b [v2].pth"):
        shutil.copyfile(inputs.DEMOS / "tiny.pth", Path("in", name))


def typed(line, status=0, **options):
    """Through the system's shell."""
    done = subprocess.run(f"{quoted(COMMAND)} {line}", shell=True, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_output_may_be_thrown_away():
    run("in/a.pth", "a.gguf", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    typed(f"inspect a.gguf >{os.devnull} 2>{os.devnull}")


def test_a_closed_pipe_is_no_error():
    unread, written = os.pipe()
    os.close(unread)
    run("inspect", "in/a.pth", stdout=written, stderr=None)
    os.close(written)


def test_wildcards_are_expanded_in_paths_and_not_in_patterns():
    Path("fc.decoy").touch()
    found = typed(f'batch in{os.sep}*.pth --out-dir out --to gguf --include "fc.*" --json --quiet')
    assert [each["status"] for each in json.loads(found)["results"]] == ["converted"] * 2
    assert sorted(convert.load("out/b [v2].gguf")) == ["fc.bias", "fc.weight"]
    assert "no such file" in typed("inspect *.ckpt", status=1)


@on_windows
def test_a_second_match_is_not_taken_for_the_output():
    assert "name one" in typed(r"in\*.pth", status=2)


def test_a_suggested_name_can_be_pasted():
    for folder, name in (("one", "it's (a) & b^; 猫, 50%.pth"), ("two", "$x `y` %OS%.pth")):
        os.mkdir(folder)
        shutil.copyfile("in/a.pth", Path(folder, name))
        Path(folder, "other.pth").touch()
        choices = run(folder, "a.gguf", status=1, env=os.environ | {"PYTHONUTF8": "1"}, encoding="utf-8")
        (choice,) = (line for line in choices.splitlines()[1:] if "other" not in line)
        typed(f"{choice} {folder}.gguf --quiet")
        assert os.path.exists(f"{folder}.gguf")


def test_hints_and_examples_have_the_name_that_was_typed():
    assert "`ckpt-convert inspect in/a.pth`" in run("info", "in/a.pth", status=2)
    assert "Example: ckpt-convert show" in run("show", "--help")


def test_the_home_folder(tmp_path):
    home = dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path / "in"))
    typed(f"~{os.sep}a.pth ~{os.sep}a.gguf", env=os.environ | home)
    assert os.listdir() == ["in"] and os.path.exists("in/a.gguf")


@on_windows
def test_a_backslash_before_the_closing_quote():
    assert "closing quote" in typed(r'batch "in\" --out-dir out --to gguf', status=2)
    typed(r'batch in --to gguf --out-dir "my models\"')
    assert os.path.exists("my models/a.gguf")


def test_backslashes_in_the_name_of_a_member(tmp_path):
    inputs.write_all(tmp_path)
    assert "fc.weight" in run("inspect", r"archive.zip@folder\tiny.pth")


@pytest.mark.parametrize(("before", "after"), [("m", "M"), ("caf\xe9", "cafe\u0301")])
def test_shards_go_with_the_name_that_the_disk_takes_for_theirs(before, after):
    shards = convert.convert("in/a.pth", f"out/{before}.safetensors", max_shard_size=4000).files
    is_one_name = os.path.exists(f"out/{after}.safetensors.index.json")
    convert.convert("in/a.pth", f"out/{after}.safetensors", force=True)
    assert len(shards) > 2 and len(os.listdir("out")) == (1 if is_one_name else len(shards) + 1)


@pytest.mark.skipif(sys.platform == "linux", reason="its disks tell the cases apart")
def test_a_batch_finds_names_that_differ_only_in_case():
    shutil.copyfile("in/a.pth", "A.pth")
    assert "share an output" in run("batch", "in", "A.pth", "--out-dir", "out", "--to", "gguf", status=1)


def test_a_name_that_fits_in_260_characters_only_once():
    out = Path("n" * (240 - len(os.getcwd())) + ".gguf")
    convert.convert("in/a.pth", out)
    assert sorted(os.listdir()) == ["in", out.name]


def test_a_path_over_260_characters_works_or_is_named_as_the_cause():
    out = Path(*["d" * 100] * 3, "a.gguf")
    try:
        convert.convert("in/a.pth", out)
    except convert.OutputError as error:
        assert "LongPathsEnabled" in str(error)
    else:
        assert convert.verify("in/a.pth", out)["ok"]


@on_windows
def test_ctrl_break_leaves_nothing():
    code = """
import signal, writers.stream
from convert.cli.main import main
writers.stream.fill = lambda *_: signal.raise_signal(signal.SIGBREAK)
main()
"""
    done = subprocess.run([sys.executable, "-c", code, "in/a.pth", "a.gguf"], capture_output=True)
    assert (done.returncode, os.listdir()) == (130, ["in"])


@on_windows
def test_an_open_output_is_refused_before_the_work():
    Path("a.gguf").write_bytes(b"old")
    with open("a.gguf"), pytest.raises(convert.OutputError, match="open in another program"):
        convert.convert("in/a.pth", "a.gguf", force=True, progress=lambda *_: pytest.fail("it began"))


def opening(path, held):
    """A `progress` that opens the old output once the work has begun."""
    return lambda *_: held or held.append(open(path, "rb"))


@on_windows
def test_a_scanner_is_waited_for(monkeypatch):
    Path("a.gguf").write_bytes(b"old")
    held = []
    monkeypatch.setattr("writers.in_use.time.sleep", lambda _: held[0].close())
    convert.convert("in/a.pth", "a.gguf", force=True, progress=opening("a.gguf", held))
    assert held[0].closed and convert.verify("in/a.pth", "a.gguf")["ok"]


@on_windows
@pytest.mark.parametrize("shard_size", [None, 4000])
def test_the_work_is_kept_if_the_output_is_opened_meanwhile(monkeypatch, shard_size):
    monkeypatch.setattr("writers.in_use.time.sleep", lambda _: None)
    files = convert.convert("in/a.pth", "out/a.sft", max_shard_size=shard_size).files
    old, held = {file: Path(file).read_bytes() for file in files}, []
    options = {"type": "f16", "max_shard_size": shard_size, "force": True}
    with pytest.raises(convert.OutputError, match="open in another program") as failure:
        convert.convert("in/a.pth", "out/a.sft", progress=opening(files[0], held), **options)
    held[0].close()
    assert {file: Path(file).read_bytes() for file in files} == old and len(os.listdir("out")) == len(files) + 1
    kept = re.search(r"finished output from (\S+)", str(failure.value))[1]
    assert convert.load(kept)["fc.weight"].dtype == "float16"
