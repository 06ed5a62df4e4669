"""Wan's VAEs. That of Wan 2.1 is also Qwen-Image's."""

from collections.abc import Iterator

from convert.models.diffusers.common import Shapes, numbers
from convert.models.name_table import NameTable, Rename, Row, kept, within

_RESNET = (
    Rename("norm1", "residual.0"),
    Rename("conv1", "residual.2"),
    Rename("norm2", "residual.3"),
    Rename("conv2", "residual.6"),
    Rename("conv_shortcut", "shortcut"),
)
_RESAMPLER = kept("resample", "time_conv")
_EITHER_HALF = (
    Rename("conv_in", "conv1"),
    *within("mid_block.resnets.0", "middle.0", *_RESNET),
    Rename("mid_block.attentions.0", "middle.1"),
    *within("mid_block.resnets.1", "middle.2", *_RESNET),
    Rename("norm_out", "head.0"),
    Rename("conv_out", "head.2"),
)
# Both loaders build these sizes and no others.
_LEVELS, _RESNETS_DOWN, _RESNETS_UP = 4, 2, 3


def _wan_2_1() -> Iterator[Row]:
    """The original numbers the decoder's layers straight through, as both do the encoder's."""
    yield from within("encoder.down_blocks.{}", "encoder.downsamples.{}", *_RESNET, *_RESAMPLER)
    for level in range(_LEVELS):
        old, first = f"decoder.up_blocks.{level}", level * (_RESNETS_UP + 1)
        for layer in range(_RESNETS_UP):
            yield from within(f"{old}.resnets.{layer}", f"decoder.upsamples.{first + layer}", *_RESNET)
        yield from within(f"{old}.upsamplers.0", f"decoder.upsamples.{first + _RESNETS_UP}", *_RESAMPLER)


def _wan_2_2_half(half: str, way: str, resnets: int) -> Iterator[Row]:
    old, new = f"{half}.{way}_blocks.{{}}", f"{half}.{way}samples.{{}}.{way}samples"
    for layer in range(resnets):
        yield from within(f"{old}.resnets.{layer}", f"{new}.{layer}", *_RESNET)
    yield from within(f"{old}.{way}sampler", f"{new}.{resnets}", *_RESAMPLER)


def wan_vae(shapes: Shapes) -> NameTable:
    has_levels = numbers(
        r"(?:encoder\.down_blocks|decoder\.up(?:_blocks|samples))\.(\d+)\.(?:down|up)sample[rs]\.", shapes
    )
    if has_levels:
        layers = [*_wan_2_2_half("encoder", "down", _RESNETS_DOWN), *_wan_2_2_half("decoder", "up", _RESNETS_UP)]
    else:
        layers = list(_wan_2_1())
    return NameTable(
        *within("encoder", "encoder", *_EITHER_HALF),
        *within("decoder", "decoder", *_EITHER_HALF),
        *layers,
        Rename("quant_conv", "conv1"),
        Rename("post_quant_conv", "conv2"),
    )
