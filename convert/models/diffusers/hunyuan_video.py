"""HunyuanVideo, in its first version."""

from convert.models.diffusers.common import ADDED_QKV, FINAL_LAYER, QKV, Shapes, embedder, feed_forward
from convert.models.name_table import Fuse, NameTable, Rename, kept, within

_TEXT_REFINER = (
    Rename("proj_in", "input_embedder"),
    *embedder("time_text_embed.timestep_embedder", "t_embedder.mlp"),
    Rename("time_text_embed.text_embedder", "c_embedder"),
    *within(
        "token_refiner.refiner_blocks.{}",
        "individual_token_refiner.blocks.{}",
        *kept("norm1", "norm2"),
        Fuse(QKV, "self_attn_qkv"),
        Rename("attn.to_out.0", "self_attn_proj"),
        *feed_forward("ff", "mlp", "fc1", "fc2"),
        Rename("norm_out.linear", "adaLN_modulation.1"),
    ),
)

# The loaders rename these as they build the model, and ComfyUI finds a LoRA's layers only under the new names.
ONCE_LOADED = NameTable(
    *(
        Rename(f"{module}.mlp.{number}", f"{module}.{layer}")
        for module in ("time_in", "time_r_in", "guidance_in", "txt_in.t_embedder")
        for number, layer in ((0, "in_layer"), (2, "out_layer"))
    ),
    *embedder("txt_in.c_embedder", "txt_in.c_embedder", "in_layer", "out_layer"),
)


def hunyuan_video(shapes: Shapes) -> NameTable:
    return NameTable(
        Rename("x_embedder.proj", "img_in.proj"),
        *within("context_embedder", "txt_in", *_TEXT_REFINER),
        *embedder("time_text_embed.timestep_embedder", "time_in.mlp"),
        *embedder("time_text_embed.guidance_embedder", "guidance_in.mlp"),
        *embedder("time_text_embed.text_embedder", "vector_in", "in_layer", "out_layer"),
        *within(
            "transformer_blocks.{}",
            "double_blocks.{}",
            Rename("norm1.linear", "img_mod.linear"),
            Rename("norm1_context.linear", "txt_mod.linear"),
            Fuse(QKV, "img_attn_qkv"),
            Fuse(ADDED_QKV, "txt_attn_qkv"),
            Rename("attn.norm_q", "img_attn_q_norm"),
            Rename("attn.norm_k", "img_attn_k_norm"),
            Rename("attn.norm_added_q", "txt_attn_q_norm"),
            Rename("attn.norm_added_k", "txt_attn_k_norm"),
            Rename("attn.to_out.0", "img_attn_proj"),
            Rename("attn.to_add_out", "txt_attn_proj"),
            *feed_forward("ff", "img_mlp", "fc1", "fc2"),
            *feed_forward("ff_context", "txt_mlp", "fc1", "fc2"),
        ),
        *within(
            "single_transformer_blocks.{}",
            "single_blocks.{}",
            Rename("norm.linear", "modulation.linear"),
            Fuse((*QKV, "proj_mlp"), "linear1", shares=(1, 1, 1, 4)),
            Rename("attn.norm_q", "q_norm"),
            Rename("attn.norm_k", "k_norm"),
            Rename("proj_out", "linear2"),
        ),
        *FINAL_LAYER,
    )
