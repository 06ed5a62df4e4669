import pytest

import convert
from convert.options import Options
from convert.planning.inputs import open_input
from convert.precision.fit.sensitivity import sensitivities
from readers.blobs.session import Session
from tests import diffusers_models
from tests.support import saved, seeded


def of_file(path):
    with Session() as session:
        draft = open_input(path, Options(), session).draft
    matrices = [weight for weight in draft.weights if len(weight.shape) == 2]
    return {w.name.removesuffix(".weight"): figure for w, figure in sensitivities(matrices, draft.model).items()}


def of_layers(*names):
    return of_file(saved({f"{name}.weight": seeded(2, 2) for name in names}))


def test_a_block_counts_the_same_under_either_names():
    source = saved(diffusers_models.flux())
    convert.convert(source, "original.safetensors", only="diffusion-model")
    theirs, ours = of_file(source), of_file("original.safetensors")
    for a, b in (("transformer_blocks.0.", "double_blocks.0."), ("single_transformer_blocks.0.", "single_blocks.0.")):
        sums = [
            sum(f for name, f in each.items() if name.startswith(start)) for each, start in ((theirs, a), (ours, b))
        ]
        assert sums[0] == pytest.approx(sums[1], rel=0.1)


def test_gates_and_experts_share_their_role():
    experts = [f"h.0.moe.experts.{number}.{layer}_proj" for number in range(4) for layer in ("up", "gate")]
    found = of_layers("h.1.mlp.up_proj", "h.2.mlp.up_proj", "h.2.mlp.gate_proj", "h.10.mlp.up_proj", *experts)
    assert found["h.1.mlp.up_proj"] == 2 * found["h.2.mlp.up_proj"] == 8 * found[experts[0]]
    assert found["h.10.mlp.up_proj"] > 2 * found["h.1.mlp.up_proj"]


def test_a_table_counts_more_where_it_is_the_head():
    block = "layers.0.mlp.up_proj"
    tied = of_layers("embed_tokens", block)["embed_tokens"]
    untied = of_layers("embed_tokens", block, "lm_head")
    assert untied["lm_head"] == tied > 5 * untied["embed_tokens"]
    assert of_layers("embed_tokens", f"encoder.{block}")["embed_tokens"] == untied["embed_tokens"]
