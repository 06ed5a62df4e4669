import json

import pytest
from safetensors.torch import save_file

import convert
from tests.support import flip, metadata_in, python, raw, saved, seeded


def test_inspect_and_verify_give_what_json_gives(cli):
    source = saved({"model": {"w": seeded(2, 32)}, "loss": float("nan")})
    assert convert.inspect(source, all=True) == json.loads(cli("inspect", source, "--all", "--json").out)
    convert.convert(source, "out.safetensors", add_prefix="x.")
    printed = json.loads(cli("verify", source, "out.safetensors", "--add-prefix", "x.", "--json").out)
    assert convert.verify(source, "out.safetensors", add_prefix="x.") == printed and printed["ok"]
    flip("out.safetensors", raw(seeded(2, 32)))
    assert not convert.verify(source, "out.safetensors", add_prefix="x.")["ok"]
    assert convert.verify(source)["checked"] == 1
    with pytest.raises(TypeError, match="force"):
        convert.verify(source, force=True)


def test_inspect_is_ours_even_when_it_is_the_first_name_used():
    python("import convert; assert convert.inspect.__module__ == 'convert.api'")


def test_every_function_takes_the_options_of_reading():
    source, reading = saved({"w": seeded(2)}), {"dialect": "gptq", "ignore_checksums": True}
    assert convert.inspect(source, **reading)["format"] == "torch zip"
    assert convert.diff(source, source, **reading)["identical"] and convert.verify(source, **reading)["ok"]
    with convert.open(source, **reading) as checkpoint:
        assert list(checkpoint) == ["w"]
    with pytest.raises(TypeError, match="'type'"):
        convert.open(source, type="f16")


def test_a_tensor_by_name():
    with convert.open(saved({"a": seeded(3), "b": seeded(2)})) as checkpoint:
        assert checkpoint["b"].numpy().tolist() == seeded(2).tolist()
        assert list(checkpoint) == ["a", "b"] and "c" not in checkpoint
        with pytest.raises(KeyError):
            checkpoint["c"]


def test_removing_metadata(cli):
    save_file({"w": seeded(2)}, "in.safetensors", {"ss_dirs": "/home/me", "ss_tags": "x", "title": "t"})
    removal = ["--remove-metadata", "ss_*", "--remove-metadata", "absent"]
    assert "absent matches no key" in cli("in.safetensors", "out.safetensors", *removal, "--metadata", "ss_tags=y").err
    assert metadata_in("out.safetensors") == {"format": "pt", "title": "t", "ss_tags": "y"}
    cli("verify", "in.safetensors", "out.safetensors", *removal)
