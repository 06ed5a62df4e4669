import contextlib
import gzip
import os
import pickle
import random
import struct
import zipfile
from pathlib import Path

import pytest
import torch

from tests import old_torch as old
from tests.readers.samples import exercise, make_samples, without_checksums
from tests.support import Reduced, assert_same, converted, elsewhere, flip, raw, rezipped, saved, seeded

WHOLE = ["zip", "deflated", "legacy", "rich", "module", "torchscript", "pickle 0", "pickle 5", "safetensors"]
PARSERS = [*WHOLE, "tar", "gguf", "tar.gz", "imatrix"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("samples")):
        return make_samples()


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 5\n", "git lfs pull"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>Sign in</html>", "web page"),
        (b'{"error": "Invalid credentials"}', "Invalid credentials"),
        (b"", "empty"),
        (bytes(10_000), "zeros"),
        (b"\x89HDF\r\n\x1a\n" + bytes(99), "Keras"),
        (b"\x08\x07\x12\x07pytorch\x1a\x032.0", "ONNX"),
        (b"\xde\xad\xbe\xef" * 200, "de ad be ef"),
        (b"Entry not found", "tried safetensors, torch zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_checkpoint(content, says, refused):
    Path("model.pth").write_bytes(content)
    message = refused("model.pth")
    assert says in message
    assert "model.pth" in message


@pytest.mark.parametrize(
    ("members", "says"),
    [
        (["m/archive_format", "m/data/weights/w"], ".pt2"),
        (["m/.data/extern_modules", "m/.data/version"], "torch.package"),
        (["m/model.json", "m/version"], "2019"),
        (["config.json", "model.weights.h5"], "Keras"),
        (["notes.txt"], "it holds notes.txt"),
    ],
)
def test_archives_that_are_known_but_not_read(members, says, refused):
    with zipfile.ZipFile("model.pt", "w") as archive:
        for name in members:
            archive.writestr(name, "1")
    assert says in refused("model.pt")


def test_paths_that_hold_nothing(refused):
    os.mkdir("empty")
    os.symlink("gone", "link")
    assert "no such file" in refused("absent.pth")
    assert "holds no checkpoint" in refused("empty")
    assert "a link to a file that is missing" in refused("link")
    assert "no tensors" in refused(saved({"epoch": 1}))


def test_tensors_without_data(refused):
    assert "meta device" in refused(saved({"a.w": torch.empty(2, device="meta")}))
    assert "lazy" in refused(saved(torch.nn.LazyLinear(2)))
    with torch.serialization.skip_data():
        saved({"a.w": seeded(5)})
    assert "skip_data" in refused("in.pth")
    assert "data/0 is missing" in refused(
        rezipped(saved({"a.w": seeded(5)}), lambda n, d: None if n[-2:] == "/0" else d)
    )


def test_zero_3_placeholders(refused):
    root = {"module": {"a.weight": torch.empty(0), "a.buffer": seeded(2)}, "ds_version": "0.9"}
    assert "zero_to_fp32.py" in refused(saved(root))


def test_colliding_names(refused):
    assert "two paths" in refused(saved({"a": {"b": seeded(1)}, "a.b": seeded(2)}))


def test_an_undecodable_weight_is_never_omitted(refused):
    with elsewhere() as move:
        saved({"a.weight": move(type("Packed", (), {}))(), "a.bias": seeded(2)})
    message = refused("in.pth")
    assert "a.weight" in message
    assert "their_package.Packed" in message
    assert_same(converted("in.pth", exclude="a.weight"), {"a.bias": seeded(2)})


@pytest.mark.parametrize(
    "view",
    [(1, (4, 6), (6, 1)), (0, (4, 6), (7, 1)), (0, (25,), (1,)), (-1, (2,), (1,)), (5, (2,), (-1,)), (0, (2,), ())],
)
def test_views_are_checked_against_their_storage(view, refused):
    root = {"a.w": old.call("torch._utils._rebuild_tensor", old.storage(), *view)}
    assert "damaged" in refused(old.write_legacy("in.pth", root))


@pytest.mark.parametrize("turn", [lambda x: x, lambda x: x.T, lambda x: x[5:]], ids=["plain", "transposed", "part"])
def test_a_flipped_bit_fails_the_checksum(turn, cli, refused):
    x = seeded(1500, 1000)
    flip(saved({"a.w": turn(x)}), raw(x[1400, :8]))
    assert "checksum mismatch" in refused("in.pth")
    assert "checksum mismatch" in refused("in.pth", "--type", "f16")
    assert "warning: in.pth: checksum" in cli("in.pth", "out.safetensors", "--ignore-checksums", "--quiet").err


def test_a_flipped_bit_in_a_name_fails_the_checksum(refused):
    flip(saved({"layer.weight": seeded(2)}), b"layer")
    assert "checksum mismatch" in refused("in.pth")


def test_a_checksum_of_zero_means_none():
    Path("in.pth").write_bytes(without_checksums(Path(saved({"a.w": seeded(9)})).read_bytes()))
    assert_same(converted("in.pth"), {"a.w": seeded(9)})


@pytest.mark.parametrize("parser", [*WHOLE, "tar", "gguf", "tar.gz"])
def test_a_truncated_file_says_so(parser, samples, refused):
    Path("cut").write_bytes(samples[parser][: len(samples[parser]) * 3 // 4 - 1])
    assert "truncated" in refused("cut")


@pytest.mark.parametrize("parser", PARSERS)
def test_truncation_and_mutation_end_in_success_or_our_error(parser, samples):
    data, chance = samples[parser], random.Random(parser)
    assert exercise(data) == (parser != "imatrix")
    for end in chance.sample(range(len(data)), 20):
        assert not exercise(data[:end]) or parser not in WHOLE
    for _ in range(100):
        changed = bytearray(data)
        for at in chance.sample(range(len(data)), chance.randint(1, 3)):
            changed[at] = chance.choice([0, 0xFF, data[at] ^ 1 << chance.randrange(8), chance.randrange(256)])
        exercise(bytes(changed))


def test_no_command_runs_a_call_in_the_pickle(cli):
    root = {"state_dict": {"a.w": seeded(2)}, "marker": Reduced(os.mkdir, ("ran",))}
    Path("plain.pkl").write_bytes(pickle.dumps(root))
    for source in (saved(root, "zip.pth"), saved(root, "legacy.pth", legacy=True), "plain.pkl"):
        assert "mkdir" in cli(source, "out.safetensors", "--force", "--verify").err
        cli(source, "all.gguf", "--force", "--all")
        cli("batch", source, "--out-dir", "out", "--to", "gguf")
        for command in (["inspect", "--tree"], ["show", "a.w"], ["pickle"], ["source"], ["verify"]):
            cli(command[0], source, *command[1:])
        cli("verify", source, "out.safetensors")
    assert not os.path.exists("ran")
    torch.load("zip.pth", weights_only=False)
    assert os.path.exists("ran")


def test_control_characters_never_reach_the_terminal(cli):
    name = "a\x1b[2J\x07\x9b\u202e.w"
    with elsewhere("bad\x1b[2J") as move:
        saved({"model": {name: seeded(2)}, name: name, "x": move(type("Odd", (), {}))()}, pickle_protocol=4)
    said = ""
    for arguments in (
        ("in.pth", "out.safetensors", "--dry-run"),
        ("in.pth", "out.safetensors", "--key", "absent"),
        ("in.pth", "out.safetensors", "--metadata", f"{name}={name}"),
        ("inspect", "out.safetensors"),
        *(("inspect", "in.pth", flag) for flag in ("--tensors", "--tree", "--json")),
        ("show", "in.pth", "*"),
        ("show", "in.pth", "wrong"),
        ("pickle", "in.pth"),
        ("verify", "in.pth", "out.safetensors", "--add-prefix", "x"),
    ):
        result = cli(*arguments, status=None)
        said += result.out + result.err
    assert "\\x1b[2J" in said
    assert said.replace("\n", "").isprintable()


def test_declared_sizes_past_a_limit(refused):
    Path("header").write_bytes(struct.pack("<Q", 1 << 33) + b'{"a"')
    Path("count").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 1 << 40, 0))
    for source in ("header", "count", saved({"a.w": torch.zeros(1).expand(1 << 20, 1 << 20)})):
        assert "past the limit" in refused(source)


def test_counted_limits(refused):
    doubling = deep = [seeded(1)]
    for _ in range(40):
        doubling = [doubling, doubling]
    assert "past the limit" in refused(saved(doubling))
    array = pickle.dumps(deep[0].numpy(), 2)[2:-1]
    for name, body in {"lists": b"]" * 5000 + array + b"a" * 5000, "tuples": array + b"\x85" * 5000}.items():
        Path(name).write_bytes(b"\x80\x02" + body + b".")
        assert "past the limit" in refused(name)


def test_archives_inside_archives_have_a_limit(refused):
    path = Path(saved({"a.w": seeded(1)}))
    for _ in range(6):
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert "past the limit" in refused(path)
