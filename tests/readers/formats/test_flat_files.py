import json
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors
import torch
from safetensors.torch import save_file

import convert
from readers.tensors.decode import UNDECODABLE
from readers.tensors.dtypes import IN_SAFETENSORS, DType
from tests.support import Gguf, converted, metadata_in, saved, seeded, write_gguf, write_safetensors

DECODABLE = [dtype for dtype in DType if dtype.is_quantized and dtype not in UNDECODABLE]


def test_every_safetensors_dtype_is_copied():
    header, end = {}, 0
    for dtype in sorted(IN_SAFETENSORS, key=str):
        offsets = [end, end := end + dtype.nbytes(16)]
        header[dtype.name] = {"dtype": dtype.name, "shape": [2, 8], "data_offsets": offsets}
    write_safetensors("in.safetensors", header, np.random.default_rng(0).bytes(end))
    convert.convert("in.safetensors", "out.safetensors")
    before, after = (dict(safetensors.deserialize(Path(f"{n}.safetensors").read_bytes())) for n in ("in", "out"))
    assert after == before


def test_block_sizes_are_the_gguf_packages():
    for kind, sizes in gguf.GGML_QUANT_SIZES.items():
        if kind.name != "Q8_1":  # the package has its old size
            dtype = DType[kind.name]
            assert (dtype.gguf_id, dtype.block, dtype.block_nbytes) == (kind.value, *sizes)


@pytest.mark.parametrize("dtype", DECODABLE, ids=str)
def test_gguf_blocks_are_copied_or_decoded(dtype, cli):
    kind = gguf.GGMLQuantizationType[dtype.name]
    data = np.random.default_rng(0).integers(0, 0x3C, (3, dtype.nbytes(512)), np.uint8)
    write_gguf("in.gguf", {"w": (data, kind)})
    cli("in.gguf", "same.gguf")
    assert Gguf("same.gguf").tensors["w"].data.tobytes() == data.tobytes()
    assert np.array_equal(converted("in.gguf", type="f32")["w"].numpy(), gguf.dequantize(data, kind))


def test_a_type_that_an_old_gguf_package_lacks(refused, monkeypatch):
    write_gguf("in.gguf", {"w": (np.zeros((1, 17), np.uint8), gguf.GGMLQuantizationType.MXFP4)})
    monkeypatch.delattr(gguf.quants, "MXFP4")
    assert "too old to decode MXFP4" in refused("in.gguf")


def test_requantizing_says_that_precision_stays_lost(cli):
    kind = gguf.GGMLQuantizationType.Q5_1
    data = gguf.quantize(seeded(4, 256).numpy(), kind)
    write_gguf("in.gguf", {"w": (data, kind)})
    assert "stays lost" in cli("in.gguf", "q.gguf", "--type", "q8_0").err
    assert "stays lost" not in cli("in.gguf", "same.gguf", "--type", "q5_1").err
    assert Gguf("same.gguf").tensors["w"].data.tobytes() == data.tobytes()
    assert converted("in.gguf")["w"].dtype is torch.float16


def test_gguf_metadata_keeps_its_types():
    def fill(writer):
        writer.add_uint16("small", 7)
        writer.add_float32("rate", 0.5)
        writer.add_bool("flag", True)
        writer.add_array("tokens", ["a", "é"])
        writer.add_custom_alignment(64)
        writer.add_file_type(0)

    write_gguf("in.gguf", {"w": np.ones((2, 3), np.float32)}, fill=fill)
    convert.convert("in.gguf", "out.gguf", type="f16", metadata={"by": "me"})
    before, after = Gguf("in.gguf"), Gguf("out.gguf")
    carried = {"general.architecture": "test", "small": 7, "rate": 0.5, "flag": True, "tokens": ["a", "é"]}
    assert after.fields == carried | {"general.file_type": 1, "by": "me"}
    assert all(after.reader.fields[key].types == before.reader.fields[key].types for key in carried)
    converted("in.gguf")
    assert json.loads(metadata_in("out.safetensors")["tokens"]) == ["a", "é"]


def test_safetensors_metadata_is_carried_but_never_stale():
    save_file({"w": seeded(2)}, "in.safetensors", {"author": "é", "modelspec.hash_sha256": "0", "format": "np"})
    converted("in.safetensors")
    assert metadata_in("out.safetensors") == {"author": "é", "format": "pt"}


def test_types_that_gguf_lacks_are_widened(cli, refused):
    weights = {"a.mask": torch.tensor([True, False]), "a.bytes": torch.tensor([255], dtype=torch.uint8)}
    assert "widened" in cli(saved(weights | {"a.scalar": torch.tensor(2.0)}), "out.gguf").err
    out = Gguf("out.gguf")
    assert {name: out.values(name).tolist() for name in out.types} == {
        "a.mask": [1, 0],
        "a.bytes": [255],
        "a.scalar": [2.0],
    }
    assert "--exclude" in refused(saved({"a.z": torch.ones(2, dtype=torch.complex64)}), out="z.gguf")


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ({"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}, "is not the 8 bytes"),
        ({"dtype": "F32", "shape": [1], "data_offsets": [4, 8]}, "starts at 4"),
        ({"dtype": "F32", "shape": [-2], "data_offsets": [0, 8]}, "other than a size"),
        ({"dtype": "F99", "shape": [2], "data_offsets": [0, 8]}, "unknown dtype"),
        ({"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}, "truncated"),
    ],
)
def test_wrong_safetensors_entries(entry, says, refused):
    assert says in refused(write_safetensors("in.safetensors", {"w": entry}, bytes(8)))


@pytest.mark.parametrize(("version", "says"), [(1, "version 1"), (3 << 24, "big-endian")])
def test_gguf_versions_that_are_not_read(version, says, refused):
    Path("in.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", version, 0, 0))
    assert says in refused("in.gguf")
