"""The UNets of SD 1, SD 2, SDXL and SVD, and ControlNets.

diffusers numbers blocks by level. The original numbers them straight through: a level's layers, then the
change of resolution.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from convert.models.anatomy import Anatomy, Census, Expected, Names, Shapes, biased, plain, under
from convert.models.configuration import SCHEDULER, AnyOf, Config, Configuration, Marker
from convert.models.families.clip import CLIP_G, CLIP_H, CLIP_L
from convert.models.family import UNSUPPORTED, Family, Flag, InputSize, Loras, LoraSign, Sign, Support
from convert.models.memory import MemoryUse
from convert.models.name_table import NameTable, Rename, Row, kept, within
from convert.models.time_curve import Embedder, TimeFed, added, frequencies, silu, waves
from convert.models.usual_names import embedder, numbers
from convert.models.workflow import SD_VAE, SDXL_VAE, Encoder, Vae, Workflow
from readers.tensors.dtypes import Array

_RESIDUAL = biased("in_layers.0", "in_layers.2", "emb_layers.1", "out_layers.0", "out_layers.3")
_TRANSFORMER = (
    *under(("attn1", "attn2"), *plain("to_q", "to_k", "to_v"), *biased("to_out.0")),
    *biased("norm1", "norm2", "norm3", "ff.net.0.proj", "ff.net.2"),
)
_STAGE = r"((in|out)put_blocks\.\d+|middle_block)\.\d"
_ATTENTION_BLOCK = _STAGE + r"\.transformer_blocks\.\d+"


def _half_unet(found: Census) -> Expected:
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
        if found.widens(f"{stage}.in_layers.2.weight"):
            yield from biased(f"{stage}.skip_connection")
    for stage in found.modules(_STAGE + r"(?=\.(transformer_blocks|proj_in|proj_out)\.)"):
        yield from under(stage, *biased("norm", "proj_in", "proj_out"))
        yield from under(found.blocks(f"{stage}.transformer_blocks"), *_TRANSFORMER)


def _unet(found: Census) -> Expected:
    yield from _half_unet(found)
    inputs = found.blocks("input_blocks")
    outputs = found.blocks("output_blocks", len(inputs))
    yield from biased("out.0", "out.2") + under(under(outputs, "0"), *_RESIDUAL)
    # Each block that halves the picture has its mirror, which doubles it after its other stages.
    for down, up in zip(reversed(inputs), outputs, strict=False):
        if found.has(f"{down}.0.op."):
            yield from biased(f"{up}.{2 if found.has(f'{up}.1.proj_in.') else 1}.conv")


def _controlnet(found: Census) -> Expected:
    yield from _half_unet(found)
    yield from biased(*(f"input_hint_block.{number}" for number in range(0, 16, 2)), "middle_block_out.0")
    yield from under(found.blocks("zero_convs", len(found.blocks("input_blocks"))), *biased("0"))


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
    # A distilled SD 1 or 2 keeps the numbers of the two layers that it was cut from. KOALA, an SDXL, does not.
    is_whole_xl = "add_embedding.linear_1.bias" in shapes or "label_emb.0.0.bias" in shapes
    layers = min(max([1 if is_whole_xl else 2, *down, *up, first_downsampler - 1]), _MOST)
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


def _unet_table(shapes: Shapes) -> NameTable:
    depth = _depth(shapes)
    # Only distilled models have this layer, and the original has no place for it.
    return NameTable(*_first_half(depth), *_second_half(depth), *kept("time_embedding.cond_proj"))


def _controlnet_table(shapes: Shapes) -> NameTable:
    # The original's hint is one sequence, with an activation after each convolution.
    hint = ["conv_in", *(f"blocks.{number}" for number in range(6)), "conv_out"]
    return NameTable(
        *_first_half(_depth(shapes)),
        *(Rename(f"controlnet_cond_embedding.{name}", f"input_hint_block.{2 * at}") for at, name in enumerate(hint)),
        Rename("controlnet_down_blocks.{}", "zero_convs.{}.0"),
        Rename("controlnet_mid_block", "middle_block_out.0"),
    )


_LABEL = under("label_emb.0", "0", "2")
_XL_POOLED, _XL_LABEL = 1280, 2816


def _label(model: Embedder) -> Array:
    """SDXL's is the pooled text, and then the picture's size, a crop and the size again."""
    if (features := model.columns(_LABEL[0])) != _XL_LABEL:
        return model.pooled(features)
    height, width = (64 * np.rint(model.uniform(8, 24)) for _ in range(2))
    numbers = height, width, 0 * height, 0 * width, height, width
    return np.vstack([model.pooled(_XL_POOLED), *(wave for each in numbers for wave in waves(frequencies(128), each))])


def _curve(model: Embedder) -> Array:
    vector = model.of_scalar(under("time_embed", "0", "2"), 999 * model.sigma)
    if model.has(f"{_LABEL[0]}.weight"):
        added(vector, model.mlp(_LABEL, _label(model)))
    return silu(vector)


_PREDICTION, _ZERO_SNR = f"{SCHEDULER}prediction_type", f"{SCHEDULER}rescale_betas_zero_snr"


def _markers(config: Config) -> Iterator[Marker]:
    is_v = config.get(_PREDICTION) == "v_prediction"
    if not str(config.get(f"{SCHEDULER}_class_name")).startswith("EDM"):
        yield from [Marker("v_pred", _PREDICTION)] if is_v else ()
        yield from [Marker("ztsnr", _ZERO_SNR)] if config.get(_ZERO_SNR) else ()
    elif is_v:  # CosXL
        for end, default in (("sigma_max", 80), ("sigma_min", 0.002)):
            sigma = config.get(SCHEDULER + end)
            yield Marker(f"edm_vpred.{end}", SCHEDULER + end, sigma if isinstance(sigma, int | float) else default)
    else:  # Playground 2.5, whose statistics ComfyUI has itself
        yield from (Marker(name, f"{SCHEDULER}_class_name") for name in ("edm_mean", "edm_std"))


def _configuration(*heads: int | list[int]) -> Configuration:
    """diffusers calls the number of heads their dimension. Distilled models have fewer levels."""
    per_level = [each if isinstance(each, list) else [each] * 4 for each in heads]
    schedule = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "num_train_timesteps": 1000}
    assumed = {
        "attention_head_dim": AnyOf((*heads, *per_level, *(each[:3] for each in per_level))),
        "act_fn": "silu",
        "norm_num_groups": 32,
        "flip_sin_to_cos": True,
        "freq_shift": 0,
        **{SCHEDULER + key: value for key, value in schedule.items()},
        _PREDICTION: AnyOf(("epsilon", "v_prediction")),
    }
    return Configuration(assumed, _markers)


_ENDS = ("conv_in.", "conv_out.", "^input_blocks.0.0.", "^out.2.")
_CROSS_KEYS = "attn2.to_k.weight"
# diffusers' UNets for video, and those that take no text.
_OTHER_UNETS = (
    *("transformer_in.", "down_blocks.0.motion_modules.", "down_blocks.0.resnets.0.spatial_res_block."),
    "mid_block.attentions.0.group_norm.",
)


def _in_diffusers(*starts: str, input_size: InputSize | None = None) -> Sign:
    return Sign("down_blocks.", *starts, without=_OTHER_UNETS, input_size=input_size, translation=_unet_table)


def _loras(sign: LoraSign) -> Loras:
    # An upsampler's original name depends on whether its level has attention, which a LoRA may not show.
    upsampler = r"up_blocks\.\d+\.upsamplers\.0\.conv"
    return Loras((sign,), "UNet2DConditionModel", _unet_table, kohya_loads=True, left_to_loaders=upsampler)


def _loras_for_text(*widths: int, unless: tuple[int, ...] = ()) -> Loras:
    return _loras(LoraSign(r"(down|up|mid|input|output|middle)_block.*_attn2_to_[kv]$", widths, unless))


def _two_layers(found: Census) -> str | None:
    return "it builds no SDXL with one layer a level, as KOALA has" if found.has("input_blocks.2.0.op.") else None


def _workflow(clip_type: str, vae: Vae, prefixes: Mapping[Encoder, Names]) -> Workflow:
    by_part = {encoder.part: own for encoder, own in prefixes.items()}
    return Workflow(clip_type, tuple(prefixes), vae, vae_prefix="first_stage_model.", own_prefixes=by_part)


_FIRST_OPEN_CLIP = "conditioner.embedders.0.model."
# No model is called this, but a LoRA without cross-attention does not show its version.
_ANY_VERSION = Family(
    "an SD UNet",
    anatomy=Anatomy(_unet, "input_blocks.0.0.bias", _ATTENTION_BLOCK, is_exhaustive=True),
    loras=_loras(LoraSign(r"^((down|up|input|output)_blocks|mid_block|middle_block)_\w")),
    is_found_without_label=True,
    latent_channels=(4,),
    unquantized=_ENDS,
    is_unet=True,
)
_SD_SUPPORT = Support(sizes={(320, 16)}, may_build_others=True, reads_untranslated=True)
SD1 = _ANY_VERSION.variant(
    "SD 1",
    (Sign("input_blocks."), _in_diffusers("conv_in.", "time_embedding.")),
    memory=(MemoryUse(factor=1, pixels=(512, 512)),),
    loras=_loras_for_text(768),
    time_fed=(TimeFed(_STAGE + r"\.emb_layers\.1", _curve),),
    sensitivities={r".*\.attn2\.": 0.043},
    label="sd1",
    workflows=(_workflow("stable_diffusion", SD_VAE, {CLIP_L: ("cond_stage_model.transformer.",)}),),
    configuration=_configuration(8),
    sdcpp=_SD_SUPPORT,
    comfyui=_SD_SUPPORT,
    needs=("vae", "clip_l"),
    text_size=InputSize(_CROSS_KEYS, 768),
    flags=(Flag("-i IMAGE --mask MASK", Sign(input_size=InputSize("input_blocks.0.0.weight", 9))),),
)
_SD2_TEXT = InputSize(_CROSS_KEYS, 1024)
SD2 = SD1.variant(
    "SD 2",
    (Sign("input_blocks.", input_size=_SD2_TEXT), _in_diffusers("conv_in.", input_size=_SD2_TEXT)),
    memory=(MemoryUse(factor=1, pixels=(768, 768)),),
    loras=_loras_for_text(1024, unless=(768,)),
    text_size=_SD2_TEXT,
    workflows=(_workflow("stable_diffusion", SD_VAE, {CLIP_H: ("cond_stage_model.model.", _FIRST_OPEN_CLIP)}),),
    configuration=_configuration([5, 10, 20, 20])._replace(is_guessed=True),
    clip_l_width=1024,
)
_XL = {(320, 70), (320, 34), (320, 15)}  # with SSD-1B and Vega
_KOALA, _REFINER = {(320, 21), (320, 24), (320, 30)}, {(384, 44)}
SDXL = SD1.variant(
    "SDXL",
    (
        Sign("input_blocks.", "label_emb.0.0."),
        Sign("input_blocks.", input_size=InputSize(_CROSS_KEYS, 2048)),
        _in_diffusers("add_embedding.linear_1."),
    ),
    memory=(MemoryUse(factor=0.8),),
    instead_of=(SD2,),
    loras=_loras_for_text(2048, 1280, unless=(768, 1024)),  # in the earlier ones, a motion module is 1280 wide too
    label="sdxl",
    workflows=(
        _workflow("stable_diffusion", SDXL_VAE, {CLIP_G: (_FIRST_OPEN_CLIP,)})._replace(
            when=InputSize(_CROSS_KEYS, 1280)
        ),
        _workflow(
            "sdxl",
            SDXL_VAE,
            {CLIP_L: ("conditioner.embedders.0.transformer.",), CLIP_G: ("conditioner.embedders.1.model.",)},
        ),
    ),
    configuration=_configuration([5, 10, 20], [6, 12, 24, 24]),
    sdcpp=Support(sizes=_XL, limits=(_two_layers,), may_build_others=True, reads_untranslated=True),
    comfyui=Support(sizes=_XL | _KOALA | _REFINER, may_build_others=True, reads_untranslated=True),
    needs=("vae", "clip_l", "clip_g"),
    text_size=None,
    has_sampling_markers=True,
)
SVD = _ANY_VERSION.variant(
    "SVD",
    (Sign("input_blocks.8.0.time_mixer.mix_factor"),),
    memory=(MemoryUse(pixels=(1024, 576), frames=14, frame_stride=1),),
    instead_of=(SDXL,),
    anatomy=None,
    sdcpp=Support(doubt="it detects SVD, and has no conditioning for it"),
    needs=("vae",),
    may_have=("clip_l", "clip_g"),
    is_video=True,
)
TRANSFORMER_CONTROLNET = Family("ControlNet", (Sign("controlnet_blocks."),), kind="controlnet", sdcpp=UNSUPPORTED)
_CONTROLNET_SIZES = {(320, 7), (320, 34)}
CONTROLNET = Family(
    "ControlNet",
    (
        Sign("input_hint_block."),
        Sign("controlnet_cond_embedding.", "controlnet_down_blocks.", translation=_controlnet_table),
        Sign("controlnet_cond_embedding."),
    ),
    Anatomy(_controlnet, "input_blocks.0.0.bias", _ATTENTION_BLOCK),
    kind="controlnet",
    instead_of=(TRANSFORMER_CONTROLNET,),
    sdcpp=Support(sizes=_CONTROLNET_SIZES, may_build_others=True),
    comfyui=Support(sizes=_CONTROLNET_SIZES, may_build_others=True, reads_untranslated=True),
    unquantized=_ENDS,
)


def told_by_encoders(family: Family, parts: Mapping[str, str], found: Census) -> Family:
    """The version of a checkpoint whose UNet alone does not show it. `parts` has each component's prefix."""
    if family is SD1 and "clip_g" in parts:
        return SDXL
    if family is SD1 and "clip_l" in parts and 1024 in found.columns(parts["clip_l"], "token_embedding.weight"):
        return SD2
    return family
