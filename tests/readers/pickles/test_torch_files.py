import collections
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import convert
from tests import old_torch as old
from tests.support import Reduced, assert_same, converted, elsewhere, raw, rezipped, saved, seeded

DTYPES = [
    getattr(torch, name)
    for name in (
        *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "complex64"),
        *("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
        *("float8_e4m3fnuz", "float8_e5m2fnuz"),
    )
]
both_containers = pytest.mark.parametrize("legacy", [False, True], ids=["zip", "legacy"])
pytestmark = pytest.mark.filterwarnings("ignore")


@st.composite
def views(draw):
    dtype = draw(st.sampled_from(DTYPES))
    shape = draw(st.lists(st.integers(0, 5), max_size=4))
    strides, offset = [draw(st.integers(0, 30)) for _ in shape], draw(st.integers(0, 9))
    count = offset + 1 + sum(size * stride for size, stride in zip(shape, strides, strict=True))
    data = np.random.default_rng(count).integers(0, 2 if dtype is torch.bool else 256, count * dtype.itemsize)
    return torch.from_numpy(data.astype(np.uint8)).view(dtype).as_strided(shape, strides, offset)


plain_values = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=5)
nestings = st.recursive(
    views() | plain_values,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.text("abé", min_size=1, max_size=3) | st.integers(0, 9), inner, max_size=3)
    ),
    max_leaves=8,
)


def named(node, path=()):
    if isinstance(node, torch.Tensor):
        return {".".join(map(str, path)): node}
    pairs = node.items() if isinstance(node, dict) else enumerate(node) if type(node) in (list, tuple) else ()
    return {name: tensor for key, child in pairs for name, tensor in named(child, (*path, key)).items()}


@given(nestings, views(), st.booleans(), st.integers(1, 5))
def test_random_nestings_give_torchs_values(nested, view, legacy, protocol):
    root = {"nested": nested, "view": view}
    assert_same(converted(saved(root, legacy=legacy, pickle_protocol=protocol)), named(root))


@given(views(), st.data())
def test_any_range_of_a_view_can_be_read(view, data):
    start = data.draw(st.integers(0, view.numel()))
    count = data.draw(st.integers(0, view.numel() - start))
    with convert.open(saved(view)) as checkpoint:
        assert checkpoint.tensors[0].read(start, count) == raw(view)[start * view.itemsize :][: count * view.itemsize]


@both_containers
def test_shared_storages_scalars_and_empty_tensors(legacy):
    base = seeded(6, 8)
    weights = {"a.w": base, "a.tied": base, "b.part": base[2:, ::3], "c.scalar": base[1, 1], "d.none": base[:0]}
    weights["e.expanded"] = base[:1].expand(5, 8)
    assert_same(converted(saved(weights, legacy=legacy)), weights)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_compressed_members(method):
    weights = {"a.w": seeded(700, 500).bfloat16().T, "b.w": torch.zeros(600_000)}
    assert_same(converted(rezipped(saved(weights), compression=method)), weights)


def test_zip64(monkeypatch):
    weights = {"a.w": seeded(40, 40), "b.w": seeded(3)}
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    rezipped(saved(weights))
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", (1 << 31) - 1)
    assert b"PK\x06\x06" in Path("in.pth").read_bytes()
    assert_same(converted("in.pth"), weights)


def test_big_endian_archive():
    weights = {"a.w": seeded(3, 4).T, "b.w": seeded(5, seed=1)}

    def swap(name, data):
        if "/data/" in name:
            return np.frombuffer(data, "<f4").astype(">f4").tobytes()
        return b"big" if name.endswith("byteorder") else data

    rezipped(saved(weights), swap)
    assert_same(torch.load("in.pth"), weights)
    assert_same(converted("in.pth"), weights)


@both_containers
def test_parameters_subclasses_attributes_and_sign_bits(legacy):
    with elsewhere() as move:
        fancy = seeded(3).as_subclass(move(type("Fancy", (torch.Tensor,), {})))
        noted, parameter = seeded(2), torch.nn.Parameter(seeded(4))
        noted.note = parameter.note = "kept beside the tensor"
        z = torch.complex(seeded(3), seeded(3, seed=1))
        weights = {"a.fancy": fancy, "a.noted": noted, "a.parameter": parameter, "a.conj": z.conj()}
        weights["a.neg"] = seeded(3)._neg_view()
        saved(weights, legacy=legacy)
    assert_same(converted("in.pth"), weights)


def test_device_tensors_stored_as_numpy():
    rebuild = torch._utils._rebuild_device_tensor_from_numpy
    x = seeded(2, 3).bfloat16()
    root = {"a.w": Reduced(rebuild, (x.float().numpy(), torch.bfloat16, "xla:0", False))}
    assert_same(converted(saved(root)), {"a.w": x})


@both_containers
def test_quantized_tensors_become_f32(legacy, cli):
    x = seeded(4, 6)
    weights = {
        "a.tensor": torch.quantize_per_tensor(x, 0.03, 5, torch.qint8),
        "a.unsigned": torch.quantize_per_tensor(x, 0.02, 128, torch.quint8).t(),
        "a.rows": torch.quantize_per_channel(x, x.abs().amax(1).double() / 99, torch.arange(4), 0, torch.qint8),
        "a.columns": torch.quantize_per_channel(x, torch.full((6,), 0.1), torch.arange(6), 1, torch.quint8),
    }
    assert "decoded to F32" in cli(saved(weights, legacy=legacy), "o.safetensors").err
    assert_same(converted("in.pth"), {name: tensor.dequantize() for name, tensor in weights.items()})


@both_containers
def test_sparse_tensors_become_dense(legacy):
    x = seeded(4, 6).relu()
    weights = {
        "a.coo": x.to_sparse(),
        "a.hybrid": x.to_sparse(1),
        "a.repeats": torch.sparse_coo_tensor([[0, 2, 0]], [1.0, 2.0, 3.0], (4,)),
        "a.csr": x.to_sparse_csr(),
        "a.csc": x.to_sparse_csc(),
        "a.bsr": x.to_sparse_bsr((2, 3)),
        "a.bsc": x.to_sparse_bsc((2, 2)),
        "a.batched": torch.stack([x, 2 * x]).to_sparse_csr(),
        "a.empty": torch.zeros(2, 2).to_sparse(),
    }
    assert_same(converted(saved(weights, legacy=legacy)), {n: t.to_dense() for n, t in weights.items()})


def test_nested_tensors_become_their_parts():
    parts = [seeded(2, 3), seeded(4, 3, seed=1)]
    root = {"s": torch.nested.nested_tensor(parts), "j": torch.nested.nested_tensor(parts, layout=torch.jagged)}
    assert_same(converted(saved(root)), named({"s": parts, "j": parts}))


@pytest.mark.parametrize("protocol", range(6))
def test_plain_pickles_of_arrays_and_tensors(protocol):
    x = seeded(300, 200).numpy()
    arrays = {"c": x, "fortran": np.asfortranarray(x), "big": x.astype(">f8"), "ints": np.arange(5, dtype=">i2")}
    root = arrays | {"torch": seeded(3, 2).T, "scalar": np.float32(2), "words": np.array(["a", "b"])}
    Path("in.pkl").write_bytes(pickle.dumps(root, protocol))
    native = {name: torch.tensor(a.astype(a.dtype.newbyteorder("="))) for name, a in arrays.items()}
    assert_same(converted("in.pkl"), native | {"torch": root["torch"]})


@both_containers
def test_odd_training_checkpoint(legacy, cli):
    with elsewhere() as move:
        callback, table = move(type("Callback", (), {})), move(type("Table", (collections.OrderedDict,), {}))
        weights = {"fc.weight": seeded(2, 2)}
        root = {"state_dict": table(weights), "callbacks": {callback: {"best": 1.5}}, "hook": callback()}
        root |= {"odd": [{1, 2}, 1j, b"\xff", 1 << 300, range(3), Path("x"), collections.Counter("ab")]}
        root["hook"].owner = root
        saved(root, legacy=legacy)
    assert "their_package.Callback" in cli("in.pth", "o.safetensors").err
    assert_same(converted("in.pth"), weights)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1), torch.nn.BatchNorm2d(2))
        self.head = torch.nn.Linear(2, 2, bias=False)
        self.again = self.head
        self.plain = seeded(2)
        self.register_buffer("kept", seeded(2, seed=1))

    def forward(self, x):
        return self.again(self.head(self.layers(x))) + self.kept + self.plain


@both_containers
def test_whole_modules(legacy):
    with elsewhere() as move:
        net = move(type("Model", (Net,), {}))()
        net.register_buffer("transient", seeded(2), persistent=False)
        model = torch.nn.DataParallel(net)
        saved({"epoch": -1, "model": model, "ema": None}, legacy=legacy)
    assert_same(converted("in.pth"), model.state_dict())


@pytest.mark.parametrize("how", ["script", "trace"])
def test_torchscript_gives_exactly_the_state_dict(how):
    net = Net().eval()
    (torch.jit.script(net) if how == "script" else torch.jit.trace(net, seeded(1, 1, 2, 2))).save("in.pt")
    assert_same(converted("in.pt"), torch.jit.load("in.pt").state_dict())


def test_stylegan_pickle(cli):
    net = torch.nn.Linear(2, 3)
    with elsewhere("torch_utils"), elsewhere("torch_utils.persistence") as move:

        @move
        def _reconstruct_persistent_obj(meta): ...

        meta = {"type": "class", "module_src": "class Generator:\n    pass\n", "class_name": "Generator"}
        root = {"G_ema": Reduced(_reconstruct_persistent_obj, (meta | {"state": vars(net)},))}
        Path("in.pkl").write_bytes(pickle.dumps(root))
    assert_same(converted("in.pkl", ema=True), net.state_dict())
    assert "class Generator:" in cli("source", "in.pkl").out


def test_python_2_module_with_old_tensor_classes():
    weight = old.call("torch.FloatTensor", state=(old.storage(), 0, (4, 6), (6, 1)))
    bias = old.call("torch._utils._rebuild_tensor", old.storage(("9", 10, 12)), 1, (4,), (2,))
    parameters = {
        "weight": old.call("torch.nn.parameter.Parameter", state=(weight, None, None, True, False)),
        "bias": old.call("torch.autograd.variable.Variable", state=(bias, None, None, True, False)),
    }
    cls = old.reference(("module", old.name("__main__.Net"), "net.py", "class Net: pass"))
    root = old.module(cls, modules={"café": old.module(old.name("torch.nn.modules.linear.Linear"), parameters)})
    x = torch.arange(24.0)
    assert_same(converted(old.write_legacy("in.pth", root)), {"café.weight": x.view(4, 6), "café.bias": x[11:19:2]})


def test_tar_format():
    old.write_tar("in.pth", old.ordered({"a.w": old.reference("1"), "b.w": old.reference("2")}))
    x = torch.arange(24.0)
    assert_same(converted("in.pth"), {"a.w": x.view(4, 6), "b.w": x[11:17].view(2, 3).T})


@pytest.mark.parametrize("name", ["my model (1).PTH", "模型.gguf", "a@b.zip", "no-suffix", "[x]*.pt", "-dash"])
def test_any_file_name(name):
    weights = {"a.w": seeded(2)}
    Path(saved(weights)).rename(name)
    assert_same(converted(name), weights)
