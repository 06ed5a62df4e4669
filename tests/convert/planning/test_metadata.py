import json

import gguf
import numpy as np
import pytest
from safetensors.torch import save_file

from tests.support import Gguf, metadata_in, seeded, write_gguf


def test_keys_carry_over_unless_they_describe_the_bytes(cli):
    save_file({"w": seeded(2, 32)}, "in.safetensors", {"title": "猫", "author": "a", "modelspec.hash_sha256": "0x1"})
    cli("in.safetensors", "out.safetensors", "--metadata", "author=b=c")
    assert metadata_in("out.safetensors") == {"title": "猫", "author": "b=c", "format": "pt"}
    cli("in.safetensors", "out.gguf", "--type", "q8_0")
    expected = {"title": "猫", "author": "a", "general.file_type": 7, "general.quantization_version": 2}
    assert Gguf("out.gguf").fields == expected


def test_gguf_values_keep_their_types(cli):
    def fill(writer):
        writer.add_uint8("small", 3)
        writer.add_float32("ratio", 0.5)
        writer.add_bool("flag", True)
        writer.add_array("tokens", ["a", "b"])
        writer.add_file_type(0)
        writer.add_custom_alignment(64)

    cli(write_gguf("in.gguf", {"w": np.ones((2, 32), np.float32)}, fill=fill), "out.gguf", "--type", "f16")
    before, after = Gguf("in.gguf"), Gguf("out.gguf")
    kept = ["general.architecture", "small", "ratio", "flag", "tokens"]
    assert after.fields == {key: before.fields[key] for key in kept} | {
        "general.file_type": gguf.LlamaFileType.MOSTLY_F16
    }
    assert all(after.reader.fields[key].types == before.reader.fields[key].types for key in kept)
    cli("in.gguf", "out.safetensors")
    texts = metadata_in("out.safetensors")
    assert [json.loads(texts[key]) for key in kept[1:]] == [3, 0.5, True, ["a", "b"]]


def with_typed_keys():
    def fill(writer):
        for kind in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"):
            getattr(writer, f"add_{kind}")(kind, 1)
        writer.add_bool("bool", True)
        writer.add_string("string", "a")
        writer.add_array("strings", ["a"])
        writer.add_array("floats", [0.5])
        writer.add_array("nested", [[1], [2]])
        writer.add_key_value("bytes", [1], gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT8)

    return write_gguf("in.gguf", {"w": np.ones((2, 32), np.float32)}, fill=fill)


def test_a_key_that_is_set_keeps_its_gguf_type(cli):
    given = {f"uint{bits}": (1 << bits) - 1 for bits in (8, 16, 32, 64)}
    given |= {f"int{bits}": -(1 << (bits - 1)) for bits in (8, 16, 32, 64)}
    given |= {"float32": 500000, "float64": 1e-300, "bool": False, "strings": ["猫", ""], "floats": [1, 2.5]}
    given |= {"bytes": [0, 255]}
    texts = {key: json.dumps(value) for key, value in given.items()} | {"string": "12", "new": "3", "nested": "[[7,8]]"}
    flags = [word for key, text in texts.items() for word in ("--metadata", f"{key}={text}")]
    cli(with_typed_keys(), "out.gguf", *flags, "--verify")
    before, after = Gguf("in.gguf"), Gguf("out.gguf")
    assert after.fields.items() >= (given | {"string": "12", "new": "3"}).items()
    assert all(after.reader.fields[key].types == before.reader.fields[key].types for key in before.fields)
    assert [int(part[0]) for part in after.reader.fields["nested"].parts[-4:]] == [gguf.GGUFValueType.INT32, 2, 7, 8]
    cli("in.gguf", "out.safetensors", "--metadata", "uint8=any text")
    assert metadata_in("out.safetensors")["uint8"] == "any text"


@pytest.mark.parametrize(
    ("key", "texts", "words"),
    [
        ("uint32", ["4k", "", "-1", "4294967296", "4096.5", "true", "4,096", "1_0"], "0 to 4294967295 (u32)"),
        ("int8", ["128", "-129"], "-128 to 127 (i8)"),
        ("float32", ["1e39", "1e-50", "1e999", "nan", "0,5"], "fits f32"),
        ("bool", ["2", "maybe"], "true or false"),
        ("strings", ["a,b", '"a"', "[1]", "[" * 5000], "a JSON array, each item a string"),
        ("bytes", ["[256]", "[true]", "[1.5]", "1", "[[1]]"], "(u8)"),
        ("floats", ["[NaN]", '["1"]', "[null]"], "fits f32"),
    ],
)
def test_a_value_that_its_keys_type_cannot_hold_is_refused(refused, key, texts, words):
    source = with_typed_keys()
    for text in texts:
        assert words in refused(source, "--metadata", f"{key}={text}", out="out.gguf", status=2)
