"""Shared by the tests: outside readers, comparisons, and ways to pickle what cannot be imported."""

import contextlib
import io
import json
import os
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import gguf
import numpy as np
import safetensors
import torch
from safetensors.torch import load as load_safetensors

import convert
from readers.tensors.dtypes import BY_NUMPY_NAME
from readers.tensors.tensor import TensorStorage
from writers.encodings.guide import Guide
from writers.encodings.known import ENCODINGS, encoding_of

QUANTIZED = [encoding.dtype for encoding in ENCODINGS if encoding.dtype.is_quantized]
SEARCHED = [encoding.dtype for encoding in ENCODINGS if encoding.takes_importance and not encoding.scheme]
ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "convert"]
ENVIRONMENT = {"PYTHONPATH": str(ROOT)}


def spawn(*arguments, env=None, command=COMMAND, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([*command, *map(str, arguments)], env=os.environ | ENVIRONMENT | (env or {}), **options)


def finished(*arguments, status=0, **options):
    process = spawn(*arguments, **options)
    out, err = process.communicate(timeout=600)
    assert process.returncode == status, f"{out}\n{err}"
    assert "Traceback" not in (err or "")
    return out, err


def python(code, *arguments, **options):
    return finished("-c", code, *arguments, command=[sys.executable], **options)


def seeded(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def saved(value, name="in.pth", legacy=False, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    torch.save(value, name, _use_new_zipfile_serialization=not legacy, **options)
    return name


def tensors_in(path):
    return load_safetensors(Path(path).read_bytes())


def metadata_in(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata()


def converted(source, **options):
    convert.convert(source, "out.safetensors", force=True, **options)
    return tensors_in("out.safetensors")


def raw(tensor):
    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return dense.reshape(-1).view(torch.uint8).numpy().tobytes() if dense.numel() else b""


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        assert raw(found[name]) == raw(tensor), name


class Gguf:
    """A file as the gguf package reads it."""

    def __init__(self, path):
        self.reader = gguf.GGUFReader(path)
        self.tensors = {tensor.name: tensor for tensor in self.reader.tensors}
        self.types = {name: tensor.tensor_type.name for name, tensor in self.tensors.items()}
        self.shapes = {name: tuple(map(int, tensor.shape[::-1])) for name, tensor in self.tensors.items()}
        self.fields = {k: field.contents() for k, field in self.reader.fields.items() if k[:5] != "GGUF."}

    def values(self, name):
        tensor = self.tensors[name]
        data = tensor.data if tensor.data.dtype != np.uint8 else gguf.dequantize(tensor.data, tensor.tensor_type)
        return np.array(data).reshape(self.shapes[name])


def write_gguf(path, tensors, architecture="test", fill=None, **options):
    """A tensor is an array, or a pair of bytes and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    if fill:
        fill(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_safetensors(path, header, data=b""):
    """With whatever header is given, sound or not."""
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def rezipped(path, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    """Rewrites a zip in place. A member that `change` turns into None is left out."""
    with zipfile.ZipFile(io.BytesIO(Path(path).read_bytes())) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            if (data := change(name, old.read(name))) is not None:
                new.writestr(name, data)
    return path


def flip(path, needle, mask=1):
    """Changes one bit, at the start of these bytes."""
    data = bytearray(Path(path).read_bytes())
    data[data.index(needle)] ^= mask
    Path(path).write_bytes(data)


def relative_rmse(found, true):
    true = np.asarray(true, np.float64)
    return float(np.sqrt(np.square(np.reshape(found, true.shape) - true).sum() / np.square(true).sum()))


class _Bytes:
    def __init__(self, array):
        self.flat = np.ascontiguousarray(array).reshape(-1)

    def read_into(self, start, out):
        out[:] = self.flat[start:].view(np.uint8)[: len(out)].data


def storage(array, dtype=None):
    return TensorStorage("t", dtype or BY_NUMPY_NAME[array.dtype.name], array.shape, _Bytes(array))


def encoded(tensor, dtype, compiled=True, importance=None):
    (only,) = encoding_of(dtype).encode(tensor, compiled, importance and Guide(importance))
    return only


@contextlib.contextmanager
def elsewhere(name="their_package"):
    """Gives a decorator that moves classes and functions to a module that is gone afterwards."""
    module = sys.modules[name] = types.ModuleType(name)

    def move(thing):
        thing.__module__, thing.__qualname__ = name, thing.__name__
        setattr(module, thing.__name__, thing)
        return thing

    try:
        yield move
    finally:
        del sys.modules[name]


class Reduced:
    """Pickles as this call."""

    def __init__(self, *call):
        self.call = call

    def __reduce_ex__(self, protocol):
        return self.call
