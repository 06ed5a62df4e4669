"""One small file for each parser, and a way to push bytes through all the code that reads them."""

import collections
import contextlib
import gzip
import io
import os
import pickle
import struct
import tarfile
import warnings
import zipfile
from pathlib import Path

import convert
from convert.options import Options
from convert.planning.inputs import open_contents
from convert.views import overview, pickle_text, source_text
from readers.blobs.session import Session
from readers.formats.imatrix import read_imatrix
from readers.opening.paths import pickle_at
from readers.pickles.opcodes import read_pickle


def without_checksums(data):
    """So that a changed byte reaches the pickle reader."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for info in archive.infolist():
            data = data.replace(struct.pack("<I", info.CRC), bytes(4)) if info.CRC else data
    return data


def make_samples():
    """Works in the current folder."""
    import numpy as np
    import torch

    from tests import old_torch as old
    from tests.support import rezipped, saved, seeded, write_gguf

    def data(path):
        return Path(path).read_bytes()

    x = seeded(2, 4)
    with warnings.catch_warnings(action="ignore"):
        weights = collections.OrderedDict({"a.w": x.T, "a.h": x.bfloat16(), "a.n": np.eye(2, order="F")})
        rich = {"a.q": torch.quantize_per_channel(x, torch.ones(2), torch.arange(2), 0, torch.qint8)}
        rich |= {"a.coo": x.to_sparse(), "a.csr": x.to_sparse_csr(), "a.f8": x.to(torch.float8_e5m2)}
        root = {"state_dict": weights, "epoch": 1, "odd": [{1}, (2.0, b"3"), None]}
        torch.jit.script(torch.nn.Linear(2, 2)).save("script")
        samples = {
            "zip": without_checksums(data(saved(root))),
            "rich": data(saved(rich, legacy=True)),
            "deflated": data(rezipped(saved(root), compression=zipfile.ZIP_DEFLATED)),
            "legacy": data(saved(root, legacy=True)),
            "module": data(saved(torch.nn.Linear(2, 2), legacy=True)),
            "torchscript": without_checksums(data(rezipped("script"))),
            "tar": data(old.write_tar("tar", {"a.w": old.reference("1"), "b.w": old.reference("2")}))[:4608],
            "pickle 0": pickle.dumps({"n": weights["a.n"], "odd": root["odd"]}, 0),
            "pickle 5": pickle.dumps(root, 5),
            "imatrix": struct.pack("<ii1sii2f", 1, 1, b"w", 1, 2, 1.0, 2.0),
        }
    convert.convert(saved(root), "all.safetensors", all=True)
    samples["safetensors"] = data("all.safetensors")
    tensors = {"w": np.ones((2, 32), np.float16), "b": np.ones(2, np.float32)}
    samples["gguf"] = data(write_gguf("gguf", tensors, fill=lambda writer: writer.add_array("k", ["a", "b"])))
    with tarfile.open("wrapper", "w") as archive:
        archive.add("all.safetensors")
    return samples | {"tar.gz": gzip.compress(data("wrapper"), mtime=0)}


def _pickle_text(path, session):
    blob, offset = pickle_at(path, session)
    list(pickle_text.lines(read_pickle(blob, offset).value, blob))


def exercise(data, path="sample"):
    """Raises anything but a `ConvertError`. Gives whether the bytes converted."""
    Path(path).write_bytes(data)
    with contextlib.suppress(FileNotFoundError):
        os.remove("sample.safetensors")
    with warnings.catch_warnings(action="ignore"), Session(ignore_checksums=True) as session:
        for step in (
            lambda: list(overview.lines(overview.overview(path, Options(), with_tree=True), True)),
            lambda: _pickle_text(path, session),
            lambda: list(source_text.lines(open_contents(path, session), "Linear.forward")),
            lambda: read_imatrix(Path(path), session),
            # A view can stand for gigabytes, which is sound but slow.
            lambda: _small(path) and convert.convert(path, "sample.safetensors", all=True),
            lambda: _small(path) and convert.load(path),
            lambda: convert.convert(path, "sample.gguf", dry_run=True),
        ):
            with contextlib.suppress(convert.ConvertError):
                step()
    return os.path.exists("sample.safetensors")


def _small(path):
    with convert.open(path, all=True) as checkpoint:
        return sum(tensor.nbytes for tensor in checkpoint.tensors) < 1 << 22
