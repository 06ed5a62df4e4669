import ast
import importlib
import inspect
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from tests import old_torch as old
from tests.support import Reduced, elsewhere, saved, seeded

MODULE = '''
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(2, 2)

    @staticmethod
    def odd(x,
  y):
# at the margin
        return """
def fake():
        kept as it is""", x

    def forward(self, x):
        """Twice."""
        return self.fc(x) * 2
'''


@pytest.fixture
def net(monkeypatch, tmp_path):
    Path("their_net.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("their_net").Net
    del sys.modules["their_net"]


def body(result):
    return result.out.partition("\n")[2]


def test_a_legacy_module(cli, net):
    source = saved(net(), legacy=True)
    whole = cli("source", source).out
    for cls in (net, torch.nn.Linear):
        assert inspect.getsource(cls) in whole and inspect.getsourcefile(cls) in whole
        assert body(cli("source", source, cls.__name__)) == inspect.getsource(cls)
        assert body(cli("source", source, f"{cls.__name__}.forward")) == textwrap.dedent(inspect.getsource(cls.forward))
    (odd,) = ast.parse(body(cli("source", source, "Net.odd"))).body
    assert ast.dump(odd) == ast.dump(ast.parse(MODULE).body[1].body[1])
    assert "Net.forward" in cli("source", source, "Net.forwrad", status=1).err


def test_torchscript(cli):
    scripted = torch.jit.script(torch.nn.Linear(2, 2))
    scripted.save("script.pt")
    shown = body(cli("source", "script.pt", "Linear.forward"))
    assert shown.startswith("def forward(self") and shown.split("\n")[-2] == scripted.code.split("\n")[-2]


def test_stylegan(cli):
    with elsewhere("torch_utils"), elsewhere("torch_utils.persistence") as move:

        @move
        def _reconstruct_persistent_obj(meta): ...

        meta = {"class_name": "Net", "module_src": MODULE, "state": {"w": seeded(1)}}
        source = saved([Reduced(_reconstruct_persistent_obj, (dict(meta),)) for _ in range(2)])
    assert cli("source", source).out.count(MODULE) == 1


def test_python_2(cli):
    text = "class Old(Module):\n\tdef forward(self):\n\t\tprint 'x', `1`\n"
    source = old.write_tar("old.tar", old.module(old.reference((old.name("m.Old"), "m.py", text))))
    assert body(cli("source", source)) == text
    assert body(cli("source", source, "Old.forward")) == "def forward(self):\n\tprint 'x', `1`\n"


def test_a_file_with_none_says_so(cli):
    assert "carries no source" in cli("source", saved(seeded(1))).err
