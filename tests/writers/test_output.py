import errno
import fcntl
import io
import os
import resource
import shutil
import signal
import sys
import types
from pathlib import Path

import pytest
import torch

import convert
from tests.support import assert_same, finished, saved, seeded, spawn, tensors_in
from writers import output, staging, stream
from writers.formats.layout import Layout

OLD = b"the old output"
# The real command, held in the middle of its writing.
STALLED = """
import time, writers.stream
def stall(*_):
    print(flush=True)
    time.sleep(600)
writers.stream.for_each_chunk = stall
from convert.cli.main import main
main()
"""


@pytest.fixture
def job():
    Path("out.safetensors").write_bytes(OLD)
    return saved({"a": seeded(1200, 1024), "b": seeded(8)}), "out.safetensors", "--force"


def assert_untouched():
    assert sorted(os.listdir()) == ["in.pth", "out.safetensors"]
    assert Path("out.safetensors").read_bytes() == OLD


def stalled(job):
    process = spawn("-c", STALLED, *job, command=[sys.executable], preexec_fn=lambda: signal.signal(2, signal.SIG_DFL))
    assert process.stdout.readline() == "\n"
    return process


def test_an_existing_output_needs_force(cli, job):
    assert "--force" in cli(*job[:2], status=1).err
    assert_untouched()
    os.chmod(job[1], 0o600)
    cli(*job)
    assert_same(tensors_in(job[1]), torch.load(job[0]))
    assert os.stat(job[1]).st_mode & 0o777 == 0o600


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing(job, number):
    process = stalled(job)
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert_untouched()


def test_a_second_writer_is_refused_and_a_killed_one_is_cleared_up(cli, job):
    process = stalled(job)
    assert "another process" in cli(*job, status=1).err
    process.kill()
    process.communicate()
    assert Path(job[1]).read_bytes() == OLD
    cli(*job)
    assert sorted(os.listdir()) == ["in.pth", "out.safetensors"]


def test_without_locks_and_without_renaming_an_open_file(cli, job, monkeypatch):
    def replace(path, target, real=Path.replace):
        assert path.absolute() not in [link.resolve() for link in Path("/proc/self/fd").glob("*")]
        return real(path, target)

    monkeypatch.setattr(staging, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.delattr(staging, "fcntl")
    monkeypatch.setattr(Path, "replace", replace)
    Path(".out.safetensors.partial").touch()
    Path(".out.safetensors.lock").touch()
    cli(*job, "--verify")
    assert sorted(os.listdir()) == ["in.pth", "out.safetensors"]
    assert_same(tensors_in(job[1]), torch.load(job[0]))


def test_free_space_is_checked_first(cli, job, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _, real=shutil.disk_usage: real(".")._replace(free=1000))
    assert "it needs 4.9 MB, and 1.0 kB is free" in cli(*job, status=1).err
    assert_untouched()


def test_a_limit_on_the_size_of_files(job):
    _, err = finished(*job, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)))
    assert "a file of 4.9 MB is too large" in err and "FAT32" not in err
    assert_untouched()


@pytest.mark.parametrize(
    ("code", "nbytes", "free", "words"),
    [
        (errno.EFBIG, 1 << 32, 1 << 40, "FAT32"),
        (errno.ENOSPC, 1 << 32, 1 << 40, "FAT32"),
        (errno.ENOSPC, 1 << 32, 0, "free some disk space"),
        (errno.ENOSPC, (1 << 32) - 1, 1 << 40, "free some disk space"),
        (errno.EDQUOT, 1 << 32, 1 << 40, "free some disk space"),
    ],
)
def test_fat32s_limit_is_told_from_a_full_disk(monkeypatch, code, nbytes, free, words):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    rooms, path = iter([1 << 40, free]), Path("out.gguf")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(total=1 << 40, free=next(rooms)))
    monkeypatch.setattr(stream, "_allocate", fail)
    with pytest.raises(convert.OutputError, match=words):
        output.write(output.Output(output.Destination(path), {path: Layout(b"", [], nbytes)}), 1)
    assert not os.listdir()


def test_no_file_that_is_written_to_is_locked(cli, job, monkeypatch):
    """On SMB a lock bars every other descriptor."""

    def write(file, offset, data, real=stream._write_at):
        with open(file.name, "rb") as other:
            fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)
        real(file, offset, data)

    monkeypatch.setattr(stream, "_write_at", write)
    cli(*job)
    assert_same(tensors_in(job[1]), torch.load(job[0]))


def test_on_windows_the_length_comes_from_writing(cli, monkeypatch):
    class Untruncated(io.FileIO):
        truncate = None

    cli(saved({"a": seeded(1200, 1024), "padded": seeded(3)}), "expected.gguf")
    monkeypatch.setattr(stream, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setattr(stream, "io", types.SimpleNamespace(FileIO=Untruncated))
    cli("in.pth", "out.gguf")
    assert Path("out.gguf").read_bytes() == Path("expected.gguf").read_bytes()


@pytest.mark.parametrize(
    ("fault", "words"), [("error", "Input/output"), ("header", "read back"), ("data", "verification failed")]
)
def test_a_bad_write(cli, job, monkeypatch, fault, words):
    def write(file, offset, data, real=stream._write_at):
        if fault == "error" and offset > 2e6:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        if (offset > 2e6) if fault == "data" else (fault == "header" and not offset):
            data = data[:-20]
        real(file, offset, data)

    monkeypatch.setattr(stream, "_write_at", write)
    assert words in cli(*job, "--verify", status=1).err
    assert_untouched()


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_the_output(cli, link):
    source = saved({"w": seeded(2)}, "in.safetensors")
    before = Path(source).read_bytes()
    if link:
        link(source, "link.safetensors")
    assert "also an input" in cli(source, "link.safetensors" if link else source, "--force", status=1).err
    assert Path(source).read_bytes() == before


def test_a_missing_folder_and_an_unknown_suffix(refused):
    assert "it is no folder" in refused(saved(seeded(2)), out="in.pth/out.gguf")
    assert ".safetensors or .gguf" in refused("in.pth", out="out.onnx", status=2)


def test_transformers_loads_shards(cli):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=100)).eval()
    model.config.save_pretrained("model")
    cli(saved(model.state_dict()), "model/model.safetensors", "--max-shard-size", "50KB", "--verify")
    assert len(list(Path("model").glob("model-*-of-*.safetensors"))) > 2
    text = torch.arange(9)[None]
    assert torch.equal(GPT2LMHeadModel.from_pretrained("model")(text).logits, model(text).logits)
    cli("verify", "in.pth", "model/model.safetensors")
    assert "also an input" in cli("model", "model/model.safetensors", "--force", status=1).err
