"""From diffusers' names to those of each model's original release."""

import re
from collections.abc import Iterable, Mapping

from convert.models.name_table import Fuse, Rename, Row, Swap, Table, kept, within
from readers.tensors.tensor import Shape

_QKV = ("attn.to_q", "attn.to_k", "attn.to_v")
_ADDED_QKV = ("attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj")
# diffusers stores the last modulation as scale and shift, and the originals as shift and scale.
_FINAL_LAYER = (Rename("proj_out", "final_layer.linear"), Swap("norm_out.linear", "final_layer.adaLN_modulation.1"))


def _numbers(pattern: str, names: Iterable[str]) -> list[int]:
    return [int(found[1]) for name in names if (found := re.match(pattern, name))]


def flux(shapes: Mapping[str, Shape]) -> Table:
    # LongCat has no pooled text to embed, and names this module for the time alone.
    embedders = "time_embed" if any(name.startswith("time_embed.") for name in shapes) else "time_text_embed"
    two_layers = Rename("linear_1", "in_layer"), Rename("linear_2", "out_layer")
    return Table(
        *within(f"{embedders}.timestep_embedder", "time_in", *two_layers),
        *within(f"{embedders}.text_embedder", "vector_in", *two_layers),
        *within(f"{embedders}.guidance_embedder", "guidance_in", *two_layers),
        Rename("context_embedder", "txt_in"),
        Rename("x_embedder", "img_in"),
        *within(
            "transformer_blocks.{}",
            "double_blocks.{}",
            Fuse(_QKV, "img_attn.qkv"),
            Fuse(_ADDED_QKV, "txt_attn.qkv"),
            Rename("attn.norm_q.weight", "img_attn.norm.query_norm.scale"),
            Rename("attn.norm_k.weight", "img_attn.norm.key_norm.scale"),
            Rename("attn.norm_added_q.weight", "txt_attn.norm.query_norm.scale"),
            Rename("attn.norm_added_k.weight", "txt_attn.norm.key_norm.scale"),
            Rename("norm1.linear", "img_mod.lin"),
            Rename("norm1_context.linear", "txt_mod.lin"),
            Rename("attn.to_out.0", "img_attn.proj"),
            Rename("attn.to_add_out", "txt_attn.proj"),
            Rename("ff.net.0.proj", "img_mlp.0"),
            Rename("ff.net.2", "img_mlp.2"),
            Rename("ff_context.net.0.proj", "txt_mlp.0"),
            Rename("ff_context.net.2", "txt_mlp.2"),
        ),
        *within(
            "single_transformer_blocks.{}",
            "single_blocks.{}",
            Fuse((*_QKV, "proj_mlp"), "linear1", shares=(1, 1, 1, 4)),
            Rename("attn.norm_q.weight", "norm.query_norm.scale"),
            Rename("attn.norm_k.weight", "norm.key_norm.scale"),
            Rename("norm.linear", "modulation.lin"),
            Rename("proj_out", "linear2"),
        ),
        *_FINAL_LAYER,
    )


def _sd3_last_block(shapes: Mapping[str, Shape]) -> list[Row]:
    """The last block gives no output for the text, and stores the text's modulation as the final layer does.

    A file may end before the model does, as a shard can, so its highest block is first looked at.
    """
    number = max(_numbers(r"transformer_blocks\.(\d+)\.", shapes), default=0)
    block = f"transformer_blocks.{number}"
    modulation = f"{block}.norm1_context.linear"
    widths = {shape[:1] for name, shape in shapes.items() if name.startswith("pos_embed.proj.")}
    for name, shape in shapes.items():
        has_text_output = name.startswith((f"{block}.attn.to_add_out.", f"{block}.ff_context."))
        has_six_modulations = name.startswith(modulation) and tuple(rows / 6 for rows in shape[:1]) in widths
        if has_text_output or has_six_modulations:
            return []
    return [Swap(modulation, f"joint_blocks.{number}.context_block.adaLN_modulation.1")]


def sd3(shapes: Mapping[str, Shape]) -> Table:
    two_layers = Rename("linear_1", "0"), Rename("linear_2", "2")
    attention = (
        Fuse(("to_q", "to_k", "to_v"), "qkv"),
        Rename("to_out.0", "proj"),
        Rename("norm_q", "ln_q"),
        Rename("norm_k", "ln_k"),
    )
    return Table(
        Rename("pos_embed.pos_embed", "pos_embed"),
        Rename("pos_embed.proj", "x_embedder.proj"),
        *kept("context_embedder"),
        *within("time_text_embed.timestep_embedder", "t_embedder.mlp", *two_layers),
        *within("time_text_embed.text_embedder", "y_embedder.mlp", *two_layers),
        *within(
            "transformer_blocks.{}",
            "joint_blocks.{}.x_block",
            *within("attn", "attn", *attention),
            *within("attn2", "attn2", *attention),
            Rename("norm1.linear", "adaLN_modulation.1"),
            Rename("ff.net.0.proj", "mlp.fc1"),
            Rename("ff.net.2", "mlp.fc2"),
        ),
        *within(
            "transformer_blocks.{}",
            "joint_blocks.{}.context_block",
            Fuse(_ADDED_QKV, "attn.qkv"),
            Rename("norm1_context.linear", "adaLN_modulation.1"),
            Rename("attn.to_add_out", "attn.proj"),
            Rename("attn.norm_added_q", "attn.ln_q"),
            Rename("attn.norm_added_k", "attn.ln_k"),
            Rename("ff_context.net.0.proj", "mlp.fc1"),
            Rename("ff_context.net.2", "mlp.fc2"),
        ),
        *_sd3_last_block(shapes),
        *_FINAL_LAYER,
    )


_RESNET = (
    Rename("norm1", "in_layers.0"),
    Rename("conv1", "in_layers.2"),
    Rename("norm2", "out_layers.0"),
    Rename("conv2", "out_layers.3"),
    Rename("time_emb_proj", "emb_layers.1"),
    Rename("conv_shortcut", "skip_connection"),
)
_MOST_UNET_LEVELS = _MOST_UNET_LAYERS = 16


def _unet_level(level: int, layers: int, up_has_attention: bool) -> Iterable[Row]:
    """The original numbers its blocks straight through: a level's layers, then the change of resolution."""
    down, up, first = f"down_blocks.{level}", f"up_blocks.{level}", level * (layers + 1)
    for layer in range(layers):
        yield from within(f"{down}.resnets.{layer}", f"input_blocks.{first + layer + 1}.0", *_RESNET)
        yield Rename(f"{down}.attentions.{layer}", f"input_blocks.{first + layer + 1}.1")
    yield Rename(f"{down}.downsamplers.0.conv", f"input_blocks.{first + layers + 1}.0.op")
    for layer in range(layers + 1):
        yield from within(f"{up}.resnets.{layer}", f"output_blocks.{first + layer}.0", *_RESNET)
        if up_has_attention:
            yield Rename(f"{up}.attentions.{layer}", f"output_blocks.{first + layer}.1")
    yield Rename(f"{up}.upsamplers.0", f"output_blocks.{first + layers}.{2 if up_has_attention else 1}")


def unet(shapes: Mapping[str, Shape]) -> Table:
    last_down = max(_numbers(r"down_blocks\.\d+\.resnets\.(\d+)", shapes), default=0)
    last_up = max(_numbers(r"up_blocks\.\d+\.resnets\.(\d+)", shapes), default=0)
    # Distilled UNets with fewer layers keep the numbers of the two that they were cut from.
    layers = min(max(2, last_down + 1, last_up), _MOST_UNET_LAYERS)
    levels = min(max(_numbers(r"(?:down|up)_blocks\.(\d+)\.", shapes), default=0) + 1, _MOST_UNET_LEVELS)
    attending = set(_numbers(r"up_blocks\.(\d+)\.attentions", shapes))
    two_layers = Rename("linear_1", "0"), Rename("linear_2", "2")
    return Table(
        Rename("conv_in", "input_blocks.0.0"),
        *within("time_embedding", "time_embed", *two_layers),
        *kept("time_embedding.cond_proj"),  # only distilled models have it, and the original has no place for it
        *within("add_embedding", "label_emb.0", *two_layers),
        *(row for level in range(levels) for row in _unet_level(level, layers, level in attending)),
        *within("mid_block.resnets.0", "middle_block.0", *_RESNET),
        Rename("mid_block.attentions.0", "middle_block.1"),
        *within("mid_block.resnets.1", "middle_block.2", *_RESNET),
        Rename("conv_norm_out", "out.0"),
        Rename("conv_out", "out.2"),
    )
