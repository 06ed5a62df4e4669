import argparse
import io
import pickle
import pprint
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import show_pickle

from tests import old_torch as old
from tests.support import Reduced, saved, seeded

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("abc'", max_size=12),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text("abc"), inner),
)


@pytest.fixture(autouse=True)
def as_its_command_does(monkeypatch):
    monkeypatch.setitem(
        pprint.PrettyPrinter._dispatch, show_pickle.FakeObject.__repr__, show_pickle.FakeObject.pp_format
    )


def theirs(argument):
    show_pickle.main(["show_pickle", argument], output_stream=(stream := io.StringIO()))
    return stream.getvalue()


def dumped(value, protocol=2):
    Path("in.pkl").write_bytes(pickle.dumps(value, protocol))
    return "in.pkl"


@given(VALUES, st.integers(2, 5))
def test_plain_values_and_objects(cli, value, protocol):
    source = dumped([value, argparse.Namespace(x=value), Reduced(argparse.Namespace, (value, 1))], protocol)
    assert cli("pickle", source).out == theirs(source)


def test_a_torch_file_by_member_glob_or_unaided(cli):
    source = saved({"w": seeded(2, 3), "p": torch.nn.Parameter(seeded(2)), "epoch": 1})
    expected = theirs(f"{source}@*/data.pkl")
    for argument in (source, f"{source}@in/data.pkl", f"{source}@*/data.pkl", f"{source}@*"):
        assert cli("pickle", argument).out == expected


def test_legacy_and_tar_files(cli):
    assert "'w': torch._utils._rebuild_tensor_v2(pers.obj(" in cli("pickle", saved({"w": seeded(2)}, legacy=True)).out
    assert cli("pickle", old.write_tar("old.tar", {"w": old.reference("1")})).out == "{'w': pers.obj('1',)}\n"


def test_what_torchs_printer_cannot_take(cli):
    cycle = [Reduced(argparse.Namespace, (1,), {"a": 2}), b"x" * 10**6, "MARK"]
    cycle.append(cycle)
    path = Path(dumped(cycle, 4))
    path.write_bytes(path.read_bytes().replace(b"MARK", b"\xff\xfeok"))
    shown = cli("pickle", path).out
    assert "argparse.Namespace(1,)(state={'a': 2})" in shown and "<1,000,000 bytes>" in shown
    assert "ok'" in shown and "<an enclosing object>" in shown and len(shown) < 400


@pytest.mark.parametrize("rest", [b"", b"\xff."])
def test_a_damaged_pickle_shows_what_was_read(cli, rest):
    Path("in.pkl").write_bytes(b"\x80\x02](K\x07K\x08" + rest)
    result = cli("pickle", "in.pkl", status=1)
    assert "7, 8" in result.out and "offset 8" in result.err
