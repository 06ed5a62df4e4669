import re
from collections import Counter

import pytest

from convert.models.family import Role
from convert.models.roles import role_of
from tests.convert.targets import hollow as models

Q, K, V, FUSED, OUT = Role.QUERIES, Role.KEYS, Role.VALUES, Role.FUSED_QKV, Role.ATTENTION_OUT
UP, DOWN = Role.FEED_FORWARD_IN, Role.FEED_FORWARD_OUT


@pytest.mark.parametrize(
    ("layer", "role"),
    [
        ("model.layers.3.mlp.down_proj", DOWN),
        ("encoder.layer.0.attention.self.value", V),
        ("encoder.layer.0.attention.output.dense", OUT),
        ("encoder.layer.0.output.dense", DOWN),
        ("encoder.block.0.layer.1.DenseReluDense.wo", DOWN),
        ("encoder.block.0.layer.0.SelfAttention.o", OUT),
        ("h.0.attn.c_attn", FUSED),
        ("h.0.attn.c_proj", OUT),
        ("h.0.mlp.c_proj", DOWN),
        ("blk.0.ffn_down_exps", DOWN),
        ("blocks.0.attn.wo", OUT),
        ("blocks.0.cross_attn.k_img", K),
        ("double_blocks.0.img_attn_qkv", FUSED),
        ("double_blocks.0.img_attn_proj", OUT),
        ("double_blocks.0.txt_mlp.0", UP),
        ("double_blocks.0.txt_mlp.2", DOWN),
        ("double_blocks.0.img_mod.lin", Role.MODULATION),
        ("joint_blocks.0.x_block.adaLN_modulation.1", Role.MODULATION),
        ("double_layers.0.attn.w2q", Q),
        ("double_layers.0.mlpX.c_proj", DOWN),
        ("double_stream_blocks.0.block.ff_i.experts.2.w2", DOWN),
        ("embeddings.word_embeddings", Role.TABLE),
        ("lm_head", Role.HEAD),
        ("t_embedder.mlp.2", None),
        ("layer1.0.conv1", None),
    ],
)
def test_examples(layer, role):
    assert role_of(f"{layer}.weight") is role and role_of(f"{layer}.bias") is None


def roles_in_blocks(shapes):
    in_a_block = re.compile(r"(blocks?|layers?|refiner|h)\.\d+\.")
    matrices = [name for name, shape in shapes.items() if len(shape) == 2 and name.endswith(".weight")]
    return {name: role_of(name) for name in matrices if in_a_block.search(name) and "attention_bias" not in name}


@pytest.mark.parametrize(
    "name", ["sd3", "flux", "flux2", "wan_i2v", "z_image", "qwen_image", "ltx", "lumina", "aura_flow"]
)
def test_every_matrix_in_a_familys_blocks_has_a_role_under_both_its_names(name):
    shapes = getattr(models, name)()
    for names in (shapes, models.names_and_shapes(models.planned(shapes))):
        assert [name for name, role in roles_in_blocks(names).items() if role is None] == []


@pytest.mark.parametrize(
    "name",
    ["BertModel", "DistilBertModel", "CLIPTextModel", "T5EncoderModel", "LlamaModel", "GPTNeoXModel", "GPT2Model"],
)
def test_each_layer_of_an_encoder_has_one_of_each_role(name):
    shapes = models.shapes_of("transformers", name, num_hidden_layers=1)
    found = Counter(roles_in_blocks(shapes).values())
    assert found.pop(UP) in (1, 2)
    assert found in ({Q: 1, K: 1, V: 1, OUT: 1, DOWN: 1}, {FUSED: 1, OUT: 1, DOWN: 1})
    assert Role.TABLE in map(role_of, shapes)
