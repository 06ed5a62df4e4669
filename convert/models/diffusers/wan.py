"""Wan 2.1 and 2.2: from text, from images, VACE and Animate."""

from collections.abc import Iterator

from convert.models.diffusers.common import Shapes, embedder, feed_forward
from convert.models.name_table import Fuse, NameTable, Rename, Reshape, Row, kept, within

_ATTENTION = (
    Rename("to_q", "q"),
    Rename("to_k", "k"),
    Rename("to_v", "v"),
    Rename("to_out.0", "o"),
    *kept("norm_q", "norm_k"),
)
_FROM_THE_IMAGE = Rename("add_k_proj", "k_img"), Rename("add_v_proj", "v_img"), Rename("norm_added_k", "norm_k_img")
_BLOCK = (
    Rename("scale_shift_table", "modulation"),
    *within("attn1", "self_attn", *_ATTENTION),
    *within("attn2", "cross_attn", *_ATTENTION, *_FROM_THE_IMAGE),
    Rename("norm2", "norm3"),  # the one norm that has weights
    *feed_forward("ffn", "ffn"),
)
_IMAGE_EMBEDDER = (
    Rename("norm1", "proj.0"),
    *feed_forward("ff", "proj", "1", "3"),
    Rename("norm2", "proj.4"),
    Rename("pos_embed", "emb_pos"),
)
_MOTION_BLOCKS = 7


def _activated(old: str, new: str, convolution: int) -> tuple[Row, Row]:
    """A convolution and its activation, whose bias the original holds ready to add to an image."""
    bias = Reshape(f"{old}.act_fn.bias", f"{new}.{convolution + 1}.bias", (-1,), (1, -1, 1, 1))
    return Rename(f"{old}.weight", f"{new}.{convolution}.weight"), bias


def _motion_encoder() -> Iterator[Row]:
    yield from _activated("conv_in", "enc.net_app.convs.0", 0)
    for block in range(_MOTION_BLOCKS):
        layers = *_activated("conv1", "conv1", 0), *_activated("conv2", "conv2", 1), Rename("conv_skip", "skip.1")
        yield from within(f"res_blocks.{block}", f"enc.net_app.convs.{block + 1}", *layers)
    yield Rename("conv_out", f"enc.net_app.convs.{_MOTION_BLOCKS + 1}")
    yield Rename("motion_network", "enc.fc")
    yield Rename("motion_synthesis_weight", "dec.direction.weight")


_ANIMATE = (
    *kept("pose_patch_embedding", "face_encoder.padding_tokens", "face_encoder.out_proj"),
    *(Rename(f"face_encoder.{name}", f"face_encoder.{name}.conv") for name in ("conv1_local", "conv2", "conv3")),
    *within("motion_encoder", "motion_encoder", *_motion_encoder()),
    *within(
        "face_adapter.{}",
        "face_adapter.fuser_blocks.{}",
        Rename("to_q", "linear1_q"),
        Fuse(("to_k", "to_v"), "linear1_kv"),
        Rename("to_out", "linear2"),
        Rename("norm_q", "q_norm"),
        Rename("norm_k", "k_norm"),
    ),
)


def wan(shapes: Shapes) -> NameTable:
    vace_ends = Rename("proj_in", "before_proj"), Rename("proj_out", "after_proj")
    return NameTable(
        *kept("patch_embedding", "vace_patch_embedding"),
        *embedder("condition_embedder.time_embedder", "time_embedding"),
        *embedder("condition_embedder.text_embedder", "text_embedding"),
        Rename("condition_embedder.time_proj", "time_projection.1"),
        *within("condition_embedder.image_embedder", "img_emb", *_IMAGE_EMBEDDER),
        *within("blocks.{}", "blocks.{}", *_BLOCK),
        *within("vace_blocks.{}", "vace_blocks.{}", *_BLOCK, *vace_ends),
        *_ANIMATE,
        Rename("scale_shift_table", "head.modulation"),
        Rename("proj_out", "head.head"),
    )
