"""Replacing an output, with a failure or a kill at each step."""

import contextlib
import errno
import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch

import convert
from tests.support import finished, saved, tensors_in
from writers import output, stream

OUT, INDEX = Path("out/model.safetensors"), Path("out/model.safetensors.index.json")
WHOLE, TWO, FOUR, ABSENT = None, 800, 400, "absent"  # shard sizes
CHANGES = [(TWO, TWO), (FOUR, TWO), (TWO, WHOLE), (WHOLE, TWO), (WHOLE, WHOLE), (ABSENT, TWO)]
OLD, NEW = 1, 2
each_change = pytest.mark.parametrize(("before", "after"), CHANGES)


@pytest.fixture(autouse=True)
def sources(in_own_folder, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for version in (OLD, NEW):
        saved({name: torch.full((100,), float(version)) for name in "abcd"}, f"{version}.pth")


def write(version, size, force=True):
    return convert.convert(f"{version}.pth", OUT, max_shard_size=size, force=force)


recover = output.Destination(OUT).recover


def start_from(size):
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    if size != ABSENT:
        write(OLD, size)


def contents():
    return {str(path): path.is_dir() or path.read_bytes() for path in Path("out").rglob("*")}


def version_in_sight():
    """What we and transformers read, which is one whole model or nothing."""
    visible = {path.name: tensors_in(path) for path in Path("out").glob("model*.safetensors")}
    versions = {tensor[0].item() for tensors in visible.values() for tensor in tensors.values()}
    assert len(versions) <= 1
    if INDEX.exists():
        assert set(json.loads(INDEX.read_text())["weight_map"].values()) == set(visible)
    try:
        assert sorted(convert.load("out")) == list("abcd")
    except convert.InputError:
        assert not INDEX.exists() and not OUT.exists()
        return None
    return versions.pop()


@contextlib.contextmanager
def at_each_step(act):
    """Calls `act` with its number before every change to a folder."""
    steps = itertools.count()

    def watched(real):
        def call(*arguments, **options):
            act(next(steps))
            return real(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink", "mkdir", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield


def states_during(job):
    """Makes `out` in turn what a kill at each step of the job would leave."""
    states = []
    with at_each_step(
        lambda _: states.append({p: p.is_dir() or (p.read_bytes(), p.stat().st_mtime) for p in Path("out").rglob("*")})
    ):
        job()
    for state, _ in itertools.groupby(states):
        start_from(ABSENT)
        for path, held in sorted(state.items()):
            if held is True:
                path.mkdir()
            else:
                path.write_bytes(held[0])
                os.utime(path, (held[1], held[1]))
        yield


def visible_contents():
    return {name: data for name, data in contents().items() if ".partial" not in name and ".lock" not in name}


def both_outputs(before, after):
    start_from(ABSENT)
    write(NEW, after)
    new = contents()
    start_from(before)
    return contents(), new


@each_change
@pytest.mark.parametrize("lasts", [False, True], ids=["once", "from then on"])
def test_a_failure_at_any_step_loses_nothing(before, after, lasts):
    old, new = both_outputs(before, after)
    for failing in itertools.count():
        start_from(before)
        failures = []

        def fail(step, failing=failing, failures=failures):
            if step == failing or (lasts and step > failing):
                failures.append(step)
                raise OSError(errno.EIO, os.strerror(errno.EIO))

        try:
            with at_each_step(fail):
                write(NEW, after)
            assert version_in_sight() == NEW
            expected = new
        except convert.OutputError:
            version_in_sight()
            assert lasts or contents() == old
            expected = old
        recover()
        assert visible_contents() == expected
        if not failures:
            assert failing > 2 and contents() == new
            return


@each_change
def test_a_kill_at_any_step_is_recovered(before, after):
    old, new = both_outputs(before, after)
    outcomes = set()
    for _ in states_during(lambda: write(NEW, after)):
        version_in_sight()
        recover()
        assert contents() in (old, new)
        outcomes.add(version_in_sight())
    assert outcomes == {None if before == ABSENT else OLD, NEW}


@each_change
def test_the_run_after_a_kill_leaves_only_its_own_files(before, after):
    start_from(before)
    for _ in states_during(lambda: write(NEW, after)):
        assert sorted(write(NEW, TWO).files) == sorted(contents())
        assert version_in_sight() == NEW


def kill_between_old_and_new():
    start_from(FOUR)
    for _ in states_during(lambda: write(NEW, FOUR)):
        if [len(list(Path("out").glob(shards))) for shards in (".*.partial/old/model-*", "model-*")] == [4, 2]:
            return
    raise AssertionError("no such state")


def test_a_kill_during_the_recovery_is_recovered():
    kill_between_old_and_new()
    for _ in states_during(lambda: recover()):
        version_in_sight()
        recover()
        assert version_in_sight() == OLD


def test_after_a_real_kill_the_folder_is_refused_and_the_next_run_puts_it_back(cli):
    killed = """
import os
def replace(source, target, real=os.replace):
    if str(source).endswith("new/model-00003-of-00004.safetensors"):
        os.kill(os.getpid(), 9)
    real(source, target)
os.replace = replace
from convert.cli.main import main
main()
"""
    start_from(FOUR)
    old, job = contents(), (f"{NEW}.pth", OUT, "--max-shard-size", FOUR)
    finished("-c", killed, *job, "--force", command=[sys.executable], status=-signal.SIGKILL)
    assert "missing shard" in cli("out", "merged.safetensors", status=1).err
    assert "pass --force" in cli(*job, status=1).err
    assert contents() == old


def test_files_that_came_after_a_kill_are_not_touched():
    kill_between_old_and_new()
    Path("out/model-00001-of-00004.safetensors").write_bytes(b"somebody's download")
    left = visible_contents()
    with pytest.raises(convert.OutputError, match=r"changed since.*\.model\.safetensors\.partial/old"):
        write(NEW, FOUR)
    assert visible_contents() == left


@each_change
def test_data_is_flushed_before_it_replaces_anything_and_only_then(monkeypatch, before, after):
    start_from(before)
    events = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda a, b, real=os.replace: events.append(Path(b)) or real(a, b))
    files = list(map(Path, write(NEW, after).files))
    renames = [at for at, event in enumerate(events) if isinstance(event, Path)]
    if before == ABSENT:
        assert len(renames) == len(events)
    else:
        assert {file.stat().st_ino for file in files} <= set(events[: renames[0]])
        assert os.stat("out").st_ino in events[max(map(events.index, files)) :]


@each_change
def test_a_private_output_stays_private_throughout(monkeypatch, before, after):
    def modes():
        return {path.stat().st_mode & 0o777 for path in Path("out").glob("*") if path.suffix != ".lock"}

    start_from(before)
    for path in Path("out").iterdir():
        path.chmod(0o640)
    during = set()
    monkeypatch.setattr(stream, "fill", lambda *given, real=stream.fill: during.update(modes()) or real(*given))
    write(NEW, after)
    if before == ABSENT:
        assert modes() == {os.stat("1.pth").st_mode & 0o777}
    else:
        assert (during, modes()) == ({0o700, 0o640}, {0o640})


def test_a_group_that_cannot_be_kept_gains_nothing(monkeypatch):
    others = [1234] if os.getuid() == 0 else list(set(os.getgroups()) - {os.getgid()})
    if not others:
        pytest.skip("needs a second group")
    start_from(WHOLE)
    os.chown(OUT, -1, others[0])
    OUT.chmod(0o640)
    write(NEW, WHOLE)
    assert (OUT.stat().st_gid, OUT.stat().st_mode & 0o777) == (others[0], 0o640)
    monkeypatch.setattr(os, "chown", lambda *_: None)
    write(NEW, WHOLE)
    assert OUT.stat().st_mode & 0o777 == 0o600


@each_change
def test_a_run_that_is_refused_still_clears_up_after_a_kill(before, after):
    start_from(before)
    for _ in states_during(lambda: write(NEW, after)):
        with contextlib.suppress(convert.OutputError):
            write(NEW, after, force=False)
        assert version_in_sight() and not list(Path("out").glob(".*"))
