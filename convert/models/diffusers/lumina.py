"""Lumina 2, and Z-Image, which has its blocks."""

import math

from convert.models.diffusers.common import Shapes, embedder
from convert.models.name_table import Fuse, NameTable, Rename, Row, kept, within

_STACKS = ("noise_refiner.{}", "context_refiner.{}", "layers.{}")


def _shares(shapes: Shapes) -> tuple[int, ...] | None:
    """Keys and values may have fewer heads than queries, whose rows are as many as the columns."""
    for name, shape in shapes.items():
        if len(shape) == 2 and name.endswith((".to_k.weight", ".qkv.weight")):
            rows, queries = shape
            keys = rows if name.endswith(".to_k.weight") else (rows - queries) // 2
            unit = math.gcd(queries, keys)
            return (queries // unit, keys // unit, keys // unit) if min(queries, keys) > 0 else None
    return None


def _attention(old: str, shapes: Shapes) -> list[Row]:
    return within(
        old,
        "attention",
        Fuse(("to_q", "to_k", "to_v"), "qkv", _shares(shapes)),
        Rename("to_out.0", "out"),
        Rename("norm_q", "q_norm"),
        Rename("norm_k", "k_norm"),
    )


def lumina2(shapes: Shapes) -> NameTable:
    block = (
        *_attention("attn", shapes),
        *(Rename(f"feed_forward.linear_{number}", f"feed_forward.w{number}") for number in (1, 2, 3)),
        Rename("norm2", "attention_norm2"),
        *kept("ffn_norm1", "ffn_norm2"),
    )
    modulated = *block, Rename("norm1.norm", "attention_norm1"), Rename("norm1.linear", "adaLN_modulation.1")
    noise, context, main = _STACKS
    return NameTable(
        *kept("x_embedder"),
        *embedder("time_caption_embed.timestep_embedder", "t_embedder.mlp"),
        Rename("time_caption_embed.caption_embedder", "cap_embedder"),
        *within(noise, noise, *modulated),
        *within(context, context, *block, Rename("norm1", "attention_norm1")),
        *within(main, main, *modulated),
        Rename("norm_out.linear_1", "final_layer.adaLN_modulation.1"),
        Rename("norm_out.linear_2", "final_layer.linear"),
    )


def z_image(shapes: Shapes) -> NameTable:
    norms = "attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2"
    block = *_attention("attention", shapes), *kept("feed_forward", "adaLN_modulation", *norms)
    return NameTable(
        # diffusers has room for several patch sizes. The released models have 2 by 2 pixels of 1 frame.
        Rename("all_x_embedder.2-1", "x_embedder"),
        Rename("all_final_layer.2-1", "final_layer"),
        *kept("x_pad_token", "cap_pad_token", "t_embedder", "cap_embedder"),
        *(row for stack in _STACKS for row in within(stack, stack, *block)),
    )
