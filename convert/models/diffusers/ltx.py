"""LTX-Video, before LTX-2."""

from convert.models.diffusers.common import Shapes
from convert.models.name_table import NameTable, Rename, kept, within

_ATTENTION = *kept("to_q", "to_k", "to_v", "to_out"), Rename("norm_q", "q_norm"), Rename("norm_k", "k_norm")


def ltx(shapes: Shapes) -> NameTable:
    return NameTable(
        Rename("proj_in", "patchify_proj"),
        Rename("time_embed", "adaln_single"),
        *within(
            "transformer_blocks.{}",
            "transformer_blocks.{}",
            *within("attn1", "attn1", *_ATTENTION),
            *within("attn2", "attn2", *_ATTENTION),
            *kept("scale_shift_table", "ff"),
        ),
        *kept("caption_projection", "scale_shift_table", "proj_out"),
    )
