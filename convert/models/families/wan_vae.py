"""Wan's VAEs. That of Wan 2.1 is also Qwen-Image's."""

from collections.abc import Iterator

from convert.models.anatomy import Anatomy, Census, Expected, Shapes, biased, under
from convert.models.families.vae import SD_VAE
from convert.models.family import Sign, Support
from convert.models.name_table import NameTable, Rename, Row, kept, within
from convert.models.usual_names import numbers


def _wan_vae(found: Census) -> Expected:
    yield from biased("conv1", "conv2")
    residual = ("residual.0.gamma", "residual.3.gamma", *biased("residual.2", "residual.6"))
    for half, stack in (("encoder", "downsamples"), ("decoder", "upsamples")):
        yield from under(half, *biased("conv1", "head.2", "middle.1.to_qkv", "middle.1.proj"))
        yield from under(half, "head.0.gamma", "middle.1.norm.gamma", *under(("middle.0", "middle.2"), *residual))
        for level in found.blocks(f"{half}.{stack}"):
            # Wan 2.2's has a list of blocks for each level.
            for block in found.blocks(f"{level}.{stack}", 0) or [level]:
                yield from found.all_or_none(*biased(f"{block}.resample.1")) or under(block, *residual)
                yield from found.all_or_none(*biased(f"{block}.time_conv"))
                if found.widens(f"{block}.residual.2.weight"):
                    yield from biased(f"{block}.shortcut")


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


def _table(shapes: Shapes) -> NameTable:
    nested_resampler = r"(?:encoder\.down_blocks|decoder\.up(?:_blocks|samples))\.(\d+)\.(?:down|up)sample[rs]\."
    if numbers(nested_resampler, shapes):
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


_SUPPORT = Support(sizes={(384, 15), (1024, 4)}, may_build_others=True)
WAN_VAE = SD_VAE.variant(
    "VAE",
    (
        Sign("decoder.norm_out.gamma", "decoder.mid_block.attentions.0.to_qkv.", translation=_table),
        Sign("decoder.conv1.", "decoder.upsamples."),
    ),
    anatomy=Anatomy(_wan_vae, "decoder.conv1.bias", r"decoder\.upsamples\.\d+"),
    sdcpp=_SUPPORT,
    comfyui=_SUPPORT,
)
