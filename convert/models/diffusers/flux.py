"""Flux 1 and 2, and the models built of their blocks: LongCat and Chroma."""

from convert.models.diffusers.common import ADDED_QKV, FINAL_LAYER, QKV, Shapes, embedder, feed_forward
from convert.models.name_table import Fuse, NameTable, Rename, Row, kept, within

_DOUBLE = "transformer_blocks.{}", "double_blocks.{}"
_SINGLE = "single_transformer_blocks.{}", "single_blocks.{}"

_INPUTS = Rename("context_embedder", "txt_in"), Rename("x_embedder", "img_in")
_JOINT_ATTENTION = within(
    *_DOUBLE,
    Fuse(QKV, "img_attn.qkv"),
    Fuse(ADDED_QKV, "txt_attn.qkv"),
    Rename("attn.norm_q.weight", "img_attn.norm.query_norm.scale"),
    Rename("attn.norm_k.weight", "img_attn.norm.key_norm.scale"),
    Rename("attn.norm_added_q.weight", "txt_attn.norm.query_norm.scale"),
    Rename("attn.norm_added_k.weight", "txt_attn.norm.key_norm.scale"),
    Rename("attn.to_out.0", "img_attn.proj"),
    Rename("attn.to_add_out", "txt_attn.proj"),
)
_SINGLE_NORMS = within(
    *_SINGLE,
    Rename("attn.norm_q.weight", "norm.query_norm.scale"),
    Rename("attn.norm_k.weight", "norm.key_norm.scale"),
)
_FLUX1_BLOCKS = (
    *_JOINT_ATTENTION,
    *within(*_DOUBLE, *feed_forward("ff", "img_mlp"), *feed_forward("ff_context", "txt_mlp")),
    *within(*_SINGLE, Fuse((*QKV, "proj_mlp"), "linear1", shares=(1, 1, 1, 4)), Rename("proj_out", "linear2")),
    *_SINGLE_NORMS,
)
_FLUX1_MODULATIONS = (
    *within(*_DOUBLE, Rename("norm1.linear", "img_mod.lin"), Rename("norm1_context.linear", "txt_mod.lin")),
    *within(*_SINGLE, Rename("norm.linear", "modulation.lin")),
)


def _embedder(old: str, new: str) -> list[Row]:
    return embedder(old, new, "in_layer", "out_layer")


def flux1(shapes: Shapes) -> NameTable:
    return NameTable(
        *_embedder("time_text_embed.timestep_embedder", "time_in"),
        *_embedder("time_text_embed.text_embedder", "vector_in"),
        *_embedder("time_text_embed.guidance_embedder", "guidance_in"),
        *_INPUTS,
        *_FLUX1_BLOCKS,
        *_FLUX1_MODULATIONS,
        *FINAL_LAYER,
    )


def longcat(shapes: Shapes) -> NameTable:
    time = _embedder("time_embed.timestep_embedder", "time_in")
    return NameTable(*time, *_INPUTS, *_FLUX1_BLOCKS, *_FLUX1_MODULATIONS, *FINAL_LAYER)


def chroma(shapes: Shapes) -> NameTable:
    """One small network gives every block's modulation."""
    guidance = (
        *kept("in_proj", "out_proj"),
        *_embedder("layers.{}", "layers.{}"),
        Rename("norms.{}.weight", "norms.{}.scale"),
    )
    return NameTable(
        *within("distilled_guidance_layer", "distilled_guidance_layer", *guidance),
        *_INPUTS,
        *_FLUX1_BLOCKS,
        Rename("proj_out", "final_layer.linear"),
    )


def flux2(shapes: Shapes) -> NameTable:
    modulations = "double_stream_modulation_img", "double_stream_modulation_txt", "single_stream_modulation"
    return NameTable(
        *_embedder("time_guidance_embed.timestep_embedder", "time_in"),
        *_embedder("time_guidance_embed.guidance_embedder", "guidance_in"),
        *(Rename(f"{name}.linear", f"{name}.lin") for name in modulations),
        *_INPUTS,
        *_JOINT_ATTENTION,
        *within(
            *_DOUBLE,
            Rename("ff.linear_in", "img_mlp.0"),
            Rename("ff.linear_out", "img_mlp.2"),
            Rename("ff_context.linear_in", "txt_mlp.0"),
            Rename("ff_context.linear_out", "txt_mlp.2"),
        ),
        *within(*_SINGLE, Rename("attn.to_qkv_mlp_proj", "linear1"), Rename("attn.to_out", "linear2")),
        *_SINGLE_NORMS,
        *FINAL_LAYER,
    )
