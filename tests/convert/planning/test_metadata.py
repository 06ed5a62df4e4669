import json

import gguf
import numpy as np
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
