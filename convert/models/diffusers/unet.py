"""The UNets of SD 1, SD 2 and SDXL, and their ControlNets.

diffusers numbers blocks by level. The original numbers them straight through: a level's layers, then the
change of resolution.
"""

from collections.abc import Iterator
from typing import NamedTuple

from convert.models.diffusers.common import Shapes, embedder, numbers
from convert.models.name_table import NameTable, Rename, Row, kept, within

_RESNET = (
    Rename("norm1", "in_layers.0"),
    Rename("conv1", "in_layers.2"),
    Rename("norm2", "out_layers.0"),
    Rename("conv2", "out_layers.3"),
    Rename("time_emb_proj", "emb_layers.1"),
    Rename("conv_shortcut", "skip_connection"),
)
_ORIGINAL_ATTENTION = r"output_blocks\.(\d+)\.1\.(?:norm|proj_in|proj_out|transformer_blocks)"  # a LoRA may have any
_MOST = 16  # levels, or layers in one: a file's numbers may not make a table of any size


class _Depth(NamedTuple):
    levels: int
    layers: int  # in a level on the way down; there is one more on the way up
    attending: set[int]  # the levels that have attention on the way up


def _depth(shapes: Shapes) -> _Depth:
    down = [last + 1 for last in numbers(r"down_blocks\.\d+\.resnets\.(\d+)", shapes)]
    up = numbers(r"up_blocks\.\d+\.resnets\.(\d+)", shapes)
    first_downsampler = min(numbers(r"input_blocks\.(\d+)\.0\.op\.", shapes), default=0)
    # Distilled UNets with fewer layers keep the numbers of the two that they were cut from.
    layers = min(max([2, *down, *up, first_downsampler - 1]), _MOST)
    levels = numbers(r"(?:down|up)_blocks\.(\d+)\.", shapes)
    levels += [block // (layers + 1) for block in numbers(r"(?:in|out)put_blocks\.(\d+)\.", shapes)]
    attending = numbers(r"up_blocks\.(\d+)\.attentions", shapes)
    attending += [block // (layers + 1) for block in numbers(_ORIGINAL_ATTENTION, shapes)]
    return _Depth(min(max(levels, default=0) + 1, _MOST), layers, set(attending))


def _first_half(depth: _Depth) -> Iterator[Row]:
    yield Rename("conv_in", "input_blocks.0.0")
    yield from embedder("time_embedding", "time_embed")
    yield from embedder("add_embedding", "label_emb.0")
    for level in range(depth.levels):
        old, first = f"down_blocks.{level}", 1 + level * (depth.layers + 1)
        for layer in range(depth.layers):
            yield from within(f"{old}.resnets.{layer}", f"input_blocks.{first + layer}.0", *_RESNET)
            yield Rename(f"{old}.attentions.{layer}", f"input_blocks.{first + layer}.1")
        yield Rename(f"{old}.downsamplers.0.conv", f"input_blocks.{first + depth.layers}.0.op")
    yield from within("mid_block.resnets.0", "middle_block.0", *_RESNET)
    yield Rename("mid_block.attentions.0", "middle_block.1")
    yield from within("mid_block.resnets.1", "middle_block.2", *_RESNET)


def _second_half(depth: _Depth) -> Iterator[Row]:
    for level in range(depth.levels):
        old, first = f"up_blocks.{level}", level * (depth.layers + 1)
        has_attention = level in depth.attending
        for layer in range(depth.layers + 1):
            yield from within(f"{old}.resnets.{layer}", f"output_blocks.{first + layer}.0", *_RESNET)
            if has_attention:
                yield Rename(f"{old}.attentions.{layer}", f"output_blocks.{first + layer}.1")
        yield Rename(f"{old}.upsamplers.0", f"output_blocks.{first + depth.layers}.{2 if has_attention else 1}")
    yield Rename("conv_norm_out", "out.0")
    yield Rename("conv_out", "out.2")


def unet(shapes: Shapes) -> NameTable:
    depth = _depth(shapes)
    # Only distilled models have this layer, and the original has no place for it.
    return NameTable(*_first_half(depth), *_second_half(depth), *kept("time_embedding.cond_proj"))


def controlnet(shapes: Shapes) -> NameTable:
    # The original's hint is one sequence, with an activation after each convolution.
    hint = ["conv_in", *(f"blocks.{number}" for number in range(6)), "conv_out"]
    return NameTable(
        *_first_half(_depth(shapes)),
        *(Rename(f"controlnet_cond_embedding.{name}", f"input_hint_block.{2 * at}") for at, name in enumerate(hint)),
        Rename("controlnet_down_blocks.{}", "zero_convs.{}.0"),
        Rename("controlnet_mid_block", "middle_block_out.0"),
    )
