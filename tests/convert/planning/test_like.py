from pathlib import Path

import gguf
import numpy as np
import pytest

import convert
from tests import diffusers_models
from tests.support import Gguf, saved, seeded, tensors_in, write_gguf


def layers(*names, seed=0):
    return {name: seeded(32, 256, seed=seed) for name in names}


def test_a_fine_tune_gets_the_published_types_through_a_translation(cli):
    base = diffusers_models.flux(1, width=256)
    convert.convert(saved(base), "published.gguf", type="q4_k_m", tensor_type_rules="txt_mlp.0=q8_0,time_in.in=f32")
    tuned = saved({f"transformer.{name}": weight * 1.01 for name, weight in base.items()}, "tuned.pth")
    assert "warning" not in cli(tuned, "out.gguf", "--like", "published.gguf").err
    assert Gguf("out.gguf").types == Gguf("published.gguf").types
    cli("verify", tuned, "out.gguf", "--like", "published.gguf")
    cli(tuned, "unfused.gguf", "--like", "published.gguf", "--target", "none")
    types = Gguf("unfused.gguf").types
    assert {types[f"transformer.transformer_blocks.0.attn.to_{letter}.weight"] for letter in "qkv"} == {"Q5_K"}
    assert types["transformer.transformer_blocks.0.ff_context.net.0.proj.weight"] == "Q8_0"


def test_what_has_no_counterpart_is_reported(cli):
    convert.convert(saved(layers("a", "b", "theirs")), "published.gguf", type="q4_0")
    source = saved(layers("a", "b", "ours", seed=1))
    report = convert.convert(source, "out.gguf", like="published.gguf", tensor_type_rules="^b=f16")
    assert Gguf("out.gguf").types == {"a": "Q4_0", "b": "F16", "ours": "F32"}
    assert report.source_bytes == Path(source).stat().st_size
    assert "ours" in report.warnings[0] and "theirs" in report.notes[0]
    cli("verify", source, "out.gguf", "--like", "published.gguf", status=1)
    cli(source, "rest.gguf", "--like", "published.gguf", "--type", "q8_0")
    assert Gguf("rest.gguf").types == {"a": "Q4_0", "b": "Q4_0", "ours": "Q8_0"}


def test_a_type_that_we_cannot_write_or_that_does_not_fit():
    kinds = gguf.GGMLQuantizationType
    blocks = {"a": (np.zeros((32, 98), np.uint8), kinds.IQ3_XXS), "b": (np.zeros((32, 144), np.uint8), kinds.Q4_K)}
    report = convert.convert(saved(layers("a") | {"b": seeded(4, 96)}), "out.gguf", like=write_gguf("x.gguf", blocks))
    assert Gguf("out.gguf").types == {"a": "Q3_K", "b": "Q5_0"}
    assert "IQ3_XXS" in report.warnings[0]


def test_quantized_layers_are_taken_too():
    names = ("a.weight", "b.weight", "c.weight")
    convert.convert(saved(layers(*names)), "published.safetensors", tensor_type_rules="a\\.=w4a8,b\\.=fp8,c\\.=bf16")
    convert.convert(saved(layers(*names, seed=1)), "out.safetensors", like="published.safetensors")
    found, expected = (
        {name: (x.dtype, x.shape) for name, x in tensors_in(path).items()}
        for path in ("out.safetensors", "published.safetensors")
    )
    assert found == expected and "a.weight_s_rel" in found


@pytest.mark.parametrize(
    ("name", "out", "words"), [("other", "out.gguf", "matches no tensor"), ("a", "out.safetensors", "write a .gguf")]
)
def test_refusals(refused, name, out, words):
    convert.convert(saved(layers("a")), "published.gguf", type="q4_0")
    message = refused(saved(layers(name)), "--like", "published.gguf", out=out)
    assert "published.gguf" in message and words in message
