"""Files as torch wrote them in 2016 and 2017, under Python 2, assembled from opcodes."""

import io
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np


class Op(bytes):
    """Opcodes that push one value."""


def name(dotted):
    return Op(b"c%b\n%b\n" % tuple(part.encode() for part in dotted.rsplit(".", 1)))


def call(dotted, *args, state=None):
    return Op(name(dotted) + value(args) + b"R" + (b"" if state is None else value(state) + b"b"))


def reference(key):
    return Op(value(key) + b"Q")


def value(item):
    match item:
        case Op():
            return item
        case str():
            return b"T" + struct.pack("<i", len(item.encode())) + item.encode()
        case tuple():
            return b"(" + b"".join(map(value, item)) + b"t"
        case list():
            return b"](" + b"".join(map(value, item)) + b"e"
        case dict():
            return b"}(" + b"".join(value(k) + value(v) for k, v in item.items()) + b"u"
    return pickle.dumps(item, 2)[2:-1]


def dumps(item):
    return b"\x80\x02" + value(item) + b"."


def ordered(mapping):
    return call("collections.OrderedDict", [list(pair) for pair in mapping.items()])


def module(cls, parameters=None, modules=None):
    parts = {"_parameters": parameters, "_buffers": None, "_modules": modules}
    return Op(cls + b")\x81" + value({k: ordered(v or {}) for k, v in parts.items()} | {"training": True}) + b"b")


FLOATS = np.arange(24, dtype="<f4")


def storage(view=None):
    return reference(("storage", name("torch.FloatStorage"), "7", "cuda:0", 24, view))


def write_legacy(path, root):
    """With one storage, which holds FLOATS."""
    facts = {"protocol_version": 1001, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
    pickles = b"".join(map(dumps, (0x1950A86A20F9469CFC6C, 1001, facts, root, ["7"])))
    Path(path).write_bytes(pickles + struct.pack("<q", 24) + FLOATS.tobytes())
    return path


def write_tar(path, root):
    """Tensor 1 is FLOATS as [4, 6]; tensor 2 is a transposed [3, 2] in a view of them from 10 on."""
    storages = dumps(1) + dumps((7, "cpu", name("torch.FloatStorage"))) + struct.pack("<q", 24)
    storages += FLOATS.tobytes() + dumps([(8, 7, 10, 12)])
    tensors = dumps(2)
    for key, base, numbers in ((1, 7, (4, 6, 6, 1, 0)), (2, 8, (3, 2, 1, 3, 1))):
        tensors += dumps((key, base, name("torch.FloatTensor"))) + struct.pack("<i4x5q", 2, *numbers)
    members = {"sys_info": dumps({"protocol_version": 1000}), "pickle": dumps(root)}
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for member, data in (members | {"tensors": tensors, "storages": storages}).items():
            info = tarfile.TarInfo(member)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path
