"""Stable Diffusion 3 and 3.5."""

from convert.models.diffusers.common import ADDED_QKV, FINAL_LAYER, Shapes, embedder, feed_forward, numbers
from convert.models.name_table import Fuse, NameTable, Rename, Row, Swap, kept, within

_ATTENTION = (
    Fuse(("to_q", "to_k", "to_v"), "qkv"),
    Rename("to_out.0", "proj"),
    Rename("norm_q", "ln_q"),
    Rename("norm_k", "ln_k"),
)


def _last_block(shapes: Shapes) -> list[Row]:
    """The last block gives no output for the text, and stores the text's modulation as the final layer does.

    A file may end before the model does, as a shard can, so its highest block is first looked at.
    """
    number = max(numbers(r"(?:transformer|joint)_blocks\.(\d+)\.", shapes), default=0)
    old, new = f"transformer_blocks.{number}", f"joint_blocks.{number}.context_block"
    swap = Swap(f"{old}.norm1_context.linear", f"{new}.adaLN_modulation.1")
    text_outputs = f"{old}.attn.to_add_out.", f"{old}.ff_context.", f"{new}.attn.proj.", f"{new}.mlp."
    patches = "pos_embed.proj.", "x_embedder.proj."
    six_modulations = {6 * shape[0] for name, shape in shapes.items() if shape and name.startswith(patches)}
    for name, shape in shapes.items():
        is_modulation = name.startswith(swap.old + swap.new)
        if name.startswith(text_outputs) or (is_modulation and shape and shape[0] in six_modulations):
            return []
    return [swap]


def sd3(shapes: Shapes) -> NameTable:
    return NameTable(
        Rename("pos_embed.pos_embed", "pos_embed"),
        Rename("pos_embed.proj", "x_embedder.proj"),
        *kept("context_embedder"),
        *embedder("time_text_embed.timestep_embedder", "t_embedder.mlp"),
        *embedder("time_text_embed.text_embedder", "y_embedder.mlp"),
        *within(
            "transformer_blocks.{}",
            "joint_blocks.{}.x_block",
            *within("attn", "attn", *_ATTENTION),
            *within("attn2", "attn2", *_ATTENTION),
            Rename("norm1.linear", "adaLN_modulation.1"),
            *feed_forward("ff", "mlp", "fc1", "fc2"),
        ),
        *within(
            "transformer_blocks.{}",
            "joint_blocks.{}.context_block",
            Fuse(ADDED_QKV, "attn.qkv"),
            Rename("norm1_context.linear", "adaLN_modulation.1"),
            Rename("attn.to_add_out", "attn.proj"),
            Rename("attn.norm_added_q", "attn.ln_q"),
            Rename("attn.norm_added_k", "attn.ln_k"),
            *feed_forward("ff_context", "mlp", "fc1", "fc2"),
        ),
        *_last_block(shapes),
        *FINAL_LAYER,
    )
