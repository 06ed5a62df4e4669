"""T5, UMT5 and Pile-T5. Their original names are taken to be transformers'."""

from convert.models.anatomy import Anatomy, Census, Expected, Shapes, plain, under
from convert.models.family import Family, InputSize, Sign, Support
from convert.models.name_table import NameTable, Rename, kept, within
from convert.models.parts import SENTENCEPIECE, TOKENIZERS
from convert.models.workflow import Encoder


def _t5(found: Census) -> Expected:
    yield from plain("shared", "encoder.final_layer_norm")
    blocks = found.blocks("encoder.block")
    inputs = ("wi",) if found.has("encoder.block.0.layer.1.DenseReluDense.wi.") else ("wi_0", "wi_1")
    layers = under("layer.0.SelfAttention", *"qkvo") + under("layer.1.DenseReluDense", *inputs, "wo")
    yield from under(blocks, *plain(*layers, "layer.0.layer_norm", "layer.1.layer_norm"))
    # T5's blocks share the first one's table; UMT5's each have one.
    first, *others = under(blocks, *plain("layer.0.SelfAttention.relative_attention_bias"))
    yield from (first, *found.all_or_none(*others))


def _wan_table(shapes: Shapes) -> NameTable:
    return NameTable(
        Rename("token_embedding", "shared"),
        Rename("norm", "encoder.final_layer_norm"),
        *within(
            "blocks.{}",
            "encoder.block.{}.layer",
            Rename("norm1", "0.layer_norm"),
            Rename("attn", "0.SelfAttention"),
            Rename("pos_embedding.embedding", "0.SelfAttention.relative_attention_bias"),
            Rename("norm2", "1.layer_norm"),
            Rename("ffn.gate.0", "1.DenseReluDense.wi_0"),
            Rename("ffn.fc1", "1.DenseReluDense.wi_1"),
            Rename("ffn.fc2", "1.DenseReluDense.wo"),
        ),
        *kept(*TOKENIZERS),
    )


# From llama.cpp's names.
LLAMA_CPP_T5 = NameTable(
    Rename("token_embd", "shared"),
    Rename("enc.output_norm", "encoder.final_layer_norm"),
    *within(
        "enc.blk.{}",
        "encoder.block.{}.layer",
        Rename("attn_q", "0.SelfAttention.q"),
        Rename("attn_k", "0.SelfAttention.k"),
        Rename("attn_v", "0.SelfAttention.v"),
        Rename("attn_norm", "0.layer_norm"),
        Rename("attn_rel_b", "0.SelfAttention.relative_attention_bias"),
        Rename("ffn_norm", "1.layer_norm"),
        Rename("attn_o", "0.SelfAttention.o"),
        Rename("ffn_gate", "1.DenseReluDense.wi_0"),
        Rename("ffn_up", "1.DenseReluDense.wi_1"),
        Rename("ffn_down", "1.DenseReluDense.wo"),
    ),
)
_ATTENTION = "encoder.block.0.layer.0.SelfAttention."
_OWN_POSITIONS = "encoder.block.1.layer.0.SelfAttention.relative_attention_bias."
_UNGATED = "encoder.block.0.layer.1.DenseReluDense.wi."

T5_ENCODER = Family(
    "T5 encoder",
    (Sign(_ATTENTION),),
    Anatomy(_t5, "encoder.final_layer_norm.weight", r"encoder\.block\.\d+", ("decoder", "lm_head", *TOKENIZERS)),
    kind="t5xxl",
    label="t5encoder",
    sdcpp=Support(widths={4096, 1472, 1024}, may_build_others=True),  # it builds any, but no family takes them
    comfyui=Support(sizes={(4096, 24), (1472, 12)}),
)
UNGATED_ENCODER = T5_ENCODER.variant(
    "T5 encoder",
    (Sign(_ATTENTION, _UNGATED),),
    sdcpp=Support(refusal="it builds only T5 v1.1, whose feed-forward layers have a gate"),
    comfyui=Support(sizes={(768, 12)}, may_build_others=True),
)
UMT5 = T5_ENCODER.variant(
    "UMT5 encoder",
    (
        Sign(_ATTENTION, _OWN_POSITIONS),
        Sign(_ATTENTION, SENTENCEPIECE),
        Sign("token_embedding.weight", "blocks.0.pos_embedding.embedding.", translation=_wan_table),
    ),
    instead_of=(UNGATED_ENCODER,),
    comfyui=Support(sizes={(4096, 24), (768, 12)}),
    tokenizer=SENTENCEPIECE,
    is_video=True,  # Wan's
)
PILE_T5 = T5_ENCODER.variant(
    "Pile-T5 encoder",
    (Sign(_ATTENTION, _OWN_POSITIONS, input_size=InputSize("shared.weight", 2048)),),
    instead_of=(UMT5,),
    sdcpp=Support(refusal="it has no family that uses this encoder"),
    comfyui=Support(sizes={(2048, 24)}),
)
T5 = T5_ENCODER.variant(
    "T5", (Sign(_ATTENTION, "decoder.block."),), instead_of=(PILE_T5,), label="t5", has_decoder=True
)
UNGATED_T5 = T5.variant(
    "T5",
    (Sign(_ATTENTION, _UNGATED, "decoder.block."),),
    sdcpp=UNGATED_ENCODER.sdcpp,
    comfyui=UNGATED_ENCODER.comfyui,
)
ANY_T5 = (UNGATED_T5, T5, UNGATED_ENCODER, T5_ENCODER)

T5_XXL = Encoder("T5-XXL", "t5xxl", "t5xxl", 4096, (T5_ENCODER, T5))
OLD_T5_XXL = Encoder("the old T5-XXL", "t5xxl", "t5xxl", 1024, (UNGATED_ENCODER, UNGATED_T5))
UMT5_XXL = Encoder("UMT5-XXL", "t5xxl", "umt5xxl", 4096, (UMT5,))
PILE_T5_XL = Encoder("Pile-T5-XL", "t5xxl", "pile_t5xl", 2048, (PILE_T5,))
BYT5 = Encoder("Glyph-ByT5", "t5xxl", "byt5_small", 1472, (T5_ENCODER, T5))
