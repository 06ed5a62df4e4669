import pytest

import convert
from tests.support import saved, seeded


@pytest.mark.parametrize(
    ("name", "kind", "said"),
    [
        ("tiny-Q4_K_M.gguf", None, "says Q4_K_M, but it holds F32; add --type q4_k_m"),
        ("tiny.fp16.safetensors", None, "add --type f16"),
        ("tiny_q8_0.gguf", "f16", "or pass --type q8_0"),
        ("tiny-Q8_0.safetensors", None, "safetensors has no such type"),
        ("tiny-Q4_K_M.gguf", "q4_k_s", "or pass --type q4_k_m"),
        ("tiny-Q4_K.gguf", "q4_k_s", None),
        ("tiny-Q8_0.gguf", "q8_0", None),
        ("tiny-f32.gguf", None, None),
        ("kl-f16.safetensors", None, None),
        ("vae-fp16-fix.safetensors", None, None),
        ("0af16c.safetensors", None, None),
    ],
)
def test_a_name_that_promises_another_type(name, kind, said):
    warnings = convert.convert(saved({"w": seeded(2, 256)}), name, type=kind, dry_run=True).warnings
    assert [said in warning for warning in warnings] == ([True] if said else [])


def test_a_batch_warns_of_a_name_that_it_keeps(cli):
    cli(saved({"w": seeded(2, 256)}), "in/", "--type", "q8_0")
    assert "says Q8_0" not in cli("batch", "in", "--out-dir", "same", "--to", "gguf").err
    assert "says Q8_0" in cli("batch", "in", "--out-dir", "out", "--to", "gguf", "--type", "f16").err
