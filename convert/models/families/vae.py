"""VAEs: Stable Diffusion's, which Flux has too, and any other whose names we do not know."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, under
from convert.models.family import Family, Sign, Support


def _vae_residual(found: Census, block: str) -> Expected:
    yield from under(block, *biased("norm1", "conv1", "norm2", "conv2"))
    if found.widens(f"{block}.conv1.weight"):
        yield from biased(f"{block}.nin_shortcut")


def _vae(found: Census) -> Expected:
    for half, way, per_level in (("encoder", "down", 2), ("decoder", "up", 3)):
        attention = under("mid.attn_1", "norm", "q", "k", "v", "proj_out")
        yield from under(half, *biased("conv_in", "norm_out", "conv_out", *attention))
        levels = found.blocks(f"{half}.{way}")
        blocks = [block for level in levels for block in found.blocks(f"{level}.block", per_level)]
        for block in (f"{half}.mid.block_1", f"{half}.mid.block_2", *blocks):
            yield from _vae_residual(found, block)
        resamplers = found.modules(rf"{half}\.{way}\.\d+\.{way}sample")
        is_one_between_each = len(resamplers) == len(levels) - 1
        yield from under(resamplers if is_one_between_each else under(levels, f"{way}sample"), *biased("conv"))
    has_four_channels = found.shapes.get("decoder.conv_in.weight", ())[1:2] == (4,)
    outer = biased("quant_conv", "post_quant_conv")
    yield from outer if has_four_channels else found.all_or_none(*outer)


# diffusers' names. It numbers the decoder's levels from the other end, which makes no difference to a count.
_DIFFUSERS_VAE = (
    (r"\.(down|up)_blocks\.(\d+)\.resnets\.", r".\1.\2.block."),
    (r"\.(down|up)_blocks\.(\d+)\.\w+samplers\.0\.", r".\1.\2.\1sample."),
    (r"\.mid_block\.resnets\.0\.", ".mid.block_1."),
    (r"\.mid_block\.resnets\.1\.", ".mid.block_2."),
    (r"\.mid_block\.attentions\.0\.", ".mid.attn_1."),
    (r"\.(to_out\.0|proj_attn)\.", ".proj_out."),
    (r"\.(?:to_)?([qkv])(?:uery|ey|alue)?\.", r".\1."),
    (r"\.group_norm\.", ".norm."),
    (r"\.conv_shortcut\.", ".nin_shortcut."),
    (r"\.conv_norm_out\.", ".norm_out."),
    (r"^(en|de)coder\.(?=(post_)?quant_conv\.)", ""),
)


ANY_VAE = Family(
    "VAE", (Sign("decoder.conv_in.", "decoder.conv_out."), Sign("decoder.conv_in.", "encoder.conv_in.")), kind="vae"
)
_SUPPORT = Support(sizes={(512, 4)}, may_build_others=True)
SD_VAE = ANY_VAE.variant(
    "VAE",
    (Sign("decoder.conv_in.weight", "decoder.conv_out.weight", "decoder.mid", without=("decoder.time_conv_out.",)),),
    anatomy=Anatomy(
        _vae,
        "decoder.conv_in.bias",
        r"decoder\.up\.\d+",
        extras=("loss", "model_ema", "bn"),
        respellings=_DIFFUSERS_VAE,
        is_exhaustive=True,
    ),
    sdcpp=_SUPPORT,
    comfyui=_SUPPORT,
)
