"""AuraFlow, and Pony 7."""

from convert.models.diffusers.common import Shapes, embedder
from convert.models.name_table import NameTable, Rename, Row, Swap, kept, within

_FEED_FORWARD = Rename("linear_1", "c_fc1"), Rename("linear_2", "c_fc2"), Rename("out_projection", "c_proj")
_OWN = "to_q", "to_k", "to_v", "to_out.0"
_ADDED = "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out"


def _attention(projections: tuple[str, ...], stream: str) -> list[Row]:
    return [Rename(f"attn.{old}", f"attn.{stream}{new}") for old, new in zip(projections, "qkvo", strict=True)]


def aura_flow(shapes: Shapes) -> NameTable:
    return NameTable(
        *kept("register_tokens"),
        Rename("pos_embed.pos_embed", "positional_encoding"),
        Rename("pos_embed.proj", "init_x_linear"),
        Rename("context_embedder", "cond_seq_linear"),
        *embedder("time_step_proj", "t_embedder.mlp"),
        *within(
            "joint_transformer_blocks.{}",
            "double_layers.{}",
            Rename("norm1.linear", "modX.1"),
            Rename("norm1_context.linear", "modC.1"),
            *_attention(_OWN, "w2"),
            *_attention(_ADDED, "w1"),
            *within("ff", "mlpX", *_FEED_FORWARD),
            *within("ff_context", "mlpC", *_FEED_FORWARD),
        ),
        *within(
            "single_transformer_blocks.{}",
            "single_layers.{}",
            Rename("norm1.linear", "modCX.1"),
            *_attention(_OWN, "w1"),
            *within("ff", "mlp", *_FEED_FORWARD),
        ),
        Swap("norm_out.linear", "modF.1"),
        Rename("proj_out", "final_linear"),
    )
