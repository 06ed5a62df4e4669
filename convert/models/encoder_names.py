"""From other spellings of a text encoder's names to transformers'."""

from collections.abc import Mapping

from convert.models.name_table import Rename, Table, kept, within
from readers.tensors.tensor import Shape


def headless_clip(shapes: Mapping[str, Shape]) -> Table:
    """transformers 5 leaves out the level `text_model`."""
    modules = ("embeddings", "encoder", "final_layer_norm")
    return Table(*(Rename(name, f"text_model.{name}") for name in modules), *kept("text_projection", "logit_scale"))


def open_clip(shapes: Mapping[str, Shape]) -> Table:
    return Table(
        Rename("token_embedding", "text_model.embeddings.token_embedding"),
        Rename("positional_embedding", "text_model.embeddings.position_embedding.weight"),
        Rename("ln_final", "text_model.final_layer_norm"),
        Rename("text_projection", "text_model.text_projection"),
        *within(
            "transformer.resblocks.{}",
            "text_model.encoder.layers.{}",
            Rename("attn.in_proj_weight", "self_attn.in_proj.weight"),
            Rename("attn.in_proj_bias", "self_attn.in_proj.bias"),
            Rename("attn.out_proj", "self_attn.out_proj"),
            Rename("ln_1", "layer_norm1"),
            Rename("ln_2", "layer_norm2"),
            Rename("mlp.c_fc", "mlp.fc1"),
            Rename("mlp.c_proj", "mlp.fc2"),
        ),
        *kept("text_projection.weight", "text_projection.bias", "logit_scale", "logit_bias", "attn_mask"),
        # Beside the text encoder in a whole CLIP, and left behind by tools that merge checkpoints.
        *kept("visual", "input_resolution", "context_length", "vocab_size", "transformer.text_model"),
    )


# llama.cpp's names of the linear layers.
LLAMA_CPP_T5 = Table(
    *within(
        "enc.blk.{}",
        "encoder.block.{}.layer",
        Rename("attn_q", "0.SelfAttention.q"),
        Rename("attn_k", "0.SelfAttention.k"),
        Rename("attn_v", "0.SelfAttention.v"),
        Rename("attn_o", "0.SelfAttention.o"),
        Rename("ffn_gate", "1.DenseReluDense.wi_0"),
        Rename("ffn_up", "1.DenseReluDense.wi_1"),
        Rename("ffn_down", "1.DenseReluDense.wo"),
    )
)
LLAMA_CPP_LLM = Table(
    *within(
        "blk.{}",
        "model.layers.{}",
        Rename("attn_q", "self_attn.q_proj"),
        Rename("attn_k", "self_attn.k_proj"),
        Rename("attn_v", "self_attn.v_proj"),
        Rename("attn_output", "self_attn.o_proj"),
        Rename("ffn_gate", "mlp.gate_proj"),
        Rename("ffn_up", "mlp.up_proj"),
        Rename("ffn_down", "mlp.down_proj"),
    )
)
