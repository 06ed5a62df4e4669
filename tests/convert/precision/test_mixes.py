import random

import pytest
from safetensors.torch import save_file

import convert
from tests.support import saved, seeded


@pytest.mark.parametrize(("mix", "first"), [("q4_k_s", 4), ("q3_k_m", 2)])
def test_the_first_attention_values_are_those_of_the_first_blocks(mix, first):
    names = [f"blocks.{number}.attn.to_v.weight" for number in range(12)]
    weights = {name: seeded(2, 256) for name in names}
    save_file(weights, "in.safetensors")  # which sorts 10 before 2
    shuffled = {name: weights[name] for name in random.Random(0).sample(names, len(names))}
    for source in (saved(weights), "in.safetensors", saved(shuffled, "shuffled.pth")):
        for options in ({"type": mix}, {"tensor_type_rules": f"to_v={mix}"}):
            report = convert.convert(source, "out.gguf", dry_run=True, **options)
            assert {tensor.name for tensor in report.tensors if tensor.type == "Q5_K"} == set(names[:first])
