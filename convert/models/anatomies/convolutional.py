"""UNets, their ControlNets, VAEs and ESRGAN."""

from collections.abc import Iterator

from convert.models.anatomy import Anatomy, Census, biased, plain, under

_RESIDUAL = biased("in_layers.0", "in_layers.2", "emb_layers.1", "out_layers.0", "out_layers.3")
_TRANSFORMER = (
    *under(("attn1", "attn2"), *plain("to_q", "to_k", "to_v"), *biased("to_out.0")),
    *biased("norm1", "norm2", "norm3", "ff.net.0.proj", "ff.net.2"),
)
_STAGE = r"((in|out)put_blocks\.\d+|middle_block)\.\d"


def _widens(found: Census, convolution: str) -> bool:
    """A residual block that changes the number of channels has a convolution on its short cut."""
    return len(set(found.shapes.get(convolution, ())[:2])) == 2


def _half_unet(found: Census) -> Iterator[str]:
    yield from biased("time_embed.0", "time_embed.2", "input_blocks.0.0")
    yield from found.all_or_none(*biased("label_emb.0.0", "label_emb.0.2"))
    for stage in under(found.blocks("input_blocks", 2)[1:], "0"):
        yield from found.all_or_none(*biased(f"{stage}.op")) or under(stage, *_RESIDUAL)
    # Distilled models have a smaller middle, or none.
    if found.has("middle_block."):
        yield from under("middle_block.0", *_RESIDUAL)
    if found.has("middle_block.1.proj_in."):
        yield from under("middle_block.2", *_RESIDUAL)
    for stage in found.modules(_STAGE + r"(?=\.in_layers\.)"):
        if _widens(found, f"{stage}.in_layers.2.weight"):
            yield from biased(f"{stage}.skip_connection")
    for stage in found.modules(_STAGE + r"(?=\.(transformer_blocks|proj_in|proj_out)\.)"):
        yield from under(stage, *biased("norm", "proj_in", "proj_out"))
        yield from under(found.blocks(f"{stage}.transformer_blocks"), *_TRANSFORMER)


def _unet(found: Census) -> Iterator[str]:
    yield from _half_unet(found)
    inputs = found.blocks("input_blocks")
    outputs = found.blocks("output_blocks", len(inputs))
    yield from biased("out.0", "out.2") + under(under(outputs, "0"), *_RESIDUAL)
    # Each block that halves the picture has its mirror, which doubles it after its other stages.
    for down, up in zip(reversed(inputs), outputs, strict=False):
        if found.has(f"{down}.0.op."):
            yield from biased(f"{up}.{2 if found.has(f'{up}.1.proj_in.') else 1}.conv")


def _controlnet(found: Census) -> Iterator[str]:
    yield from _half_unet(found)
    yield from biased(*(f"input_hint_block.{number}" for number in range(0, 16, 2)), "middle_block_out.0")
    yield from under(found.blocks("zero_convs", len(found.blocks("input_blocks"))), *biased("0"))


def _vae_residual(found: Census, block: str) -> Iterator[str]:
    yield from under(block, *biased("norm1", "conv1", "norm2", "conv2"))
    if _widens(found, f"{block}.conv1.weight"):
        yield from biased(f"{block}.nin_shortcut")


def _vae(found: Census) -> Iterator[str]:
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


def _wan_vae(found: Census) -> Iterator[str]:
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
                if _widens(found, f"{block}.residual.2.weight"):
                    yield from biased(f"{block}.shortcut")


def _esrgan(found: Census) -> Iterator[str]:
    convolutions = biased(*(f"conv{number}" for number in range(1, 6)))
    if found.has("conv_first."):
        yield from biased("conv_first", "conv_body", "conv_hr", "conv_last")
        yield from found.all_or_none(*biased("conv_up1")) + found.all_or_none(*biased("conv_up2"))
        yield from under(found.blocks("body"), *under(("rdb1", "rdb2", "rdb3"), *convolutions))
    else:
        *blocks, last = found.blocks("model.1.sub")
        yield from biased("model.0", last, "model.3", "model.6", "model.8", "model.10")
        yield from under(blocks, *under(("RDB1", "RDB2", "RDB3"), *convolutions))


_ATTENTION_BLOCK = _STAGE + r"\.transformer_blocks\.\d+"

UNET = Anatomy(_unet, "input_blocks.0.0.bias", _ATTENTION_BLOCK, is_exhaustive=True)
CONTROLNET = Anatomy(_controlnet, "input_blocks.0.0.bias", _ATTENTION_BLOCK)
VAE = Anatomy(
    _vae,
    "decoder.conv_in.bias",
    r"decoder\.up\.\d+",
    extras=("loss", "model_ema", "bn"),
    respellings=_DIFFUSERS_VAE,
    is_exhaustive=True,
)
WAN_VAE = Anatomy(_wan_vae, "decoder.conv1.bias", r"decoder\.upsamples\.\d+")
ESRGAN = Anatomy(_esrgan, "", "", respellings=((r"(\.conv\d)\.0\.", r"\1."),))
