"""Moving files into a folder that exists, with a failure or a kill at each step."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

from readers.errors import OutputError
from tests.convert.folders.samples import snapshot
from writers import exchange, output
from writers.formats.layout import holding

OLD = {"config": b"old", "stale": b"old shard", "mine": b"the user's"}
NEW = {"config": b"new!", "sub": False, "sub/weights": b"new weights", "mine": b"the user's"}


def write():
    out = Path("out")
    small, weights = ({out / name: holding(NEW[name])} for name in ("config", "sub/weights"))
    planned = output.Output(output.Destination(out, True), weights, small, lambda: list(out.glob("stale")), bool)
    output.write(planned, 1)


def recover(folder):
    output.Destination(folder, True).recover()


def fill_with_old():
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    for name, data in OLD.items():
        Path("out", name).write_bytes(data)


def before_each_move(monkeypatch, action):
    move, count = exchange._move, itertools.count()
    monkeypatch.setattr(exchange, "_move", lambda *paths: (action(next(count)), move(*paths)))


@pytest.mark.parametrize("step", range(4))
def test_a_failed_move_brings_the_old_files_back(monkeypatch, step):
    def fail(number):
        if number == step:
            raise OSError(5, "I/O error")

    fill_with_old()
    before_each_move(monkeypatch, fail)
    with pytest.raises(OutputError, match="I/O error"):
        write()
    assert snapshot("out") == OLD


def killed_states(monkeypatch):
    """Copies of the folder as a kill before each move would leave it."""
    fill_with_old()
    with monkeypatch.context() as patch:
        before_each_move(patch, lambda number: shutil.copytree("out", f"killed{number}"))
        write()
    assert snapshot("out") == NEW
    return sorted(Path().glob("killed*"))


def test_the_next_run_undoes_a_kill(monkeypatch):
    states = killed_states(monkeypatch)
    assert len(states) == 4
    for state in states:
        recover(state)
        assert snapshot(state) == OLD


def test_what_was_edited_after_a_kill_is_not_undone(monkeypatch):
    state = killed_states(monkeypatch)[-1]
    (state / "config").write_text("edited since")
    with pytest.raises(OutputError, match="config has been changed since"):
        recover(state)
    assert {b"edited since", *OLD.values()} <= set(snapshot(state).values())


def test_what_a_kill_left_of_a_new_folder_is_cleared():
    os.makedirs(".out.partial/new/out")
    Path(".out.partial/new/out/half").touch()
    write()
    assert os.listdir() == ["out"] and sorted(snapshot("out")) == ["config", "sub", "sub/weights"]


def test_what_a_kill_left_beside_a_new_folder_after_its_commit_is_cleared():
    write()
    os.makedirs(".out.partial/new")
    Path(".out.lock").touch()
    write()
    assert os.listdir() == ["out"]
