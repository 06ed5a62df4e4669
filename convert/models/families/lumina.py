"""Lumina 2, and Z-Image, which has its blocks."""

import math

from convert.models.anatomy import Anatomy, Census, Expected, Shapes, biased, plain, under
from convert.models.configuration import Configuration
from convert.models.families.language_models import GEMMA2_2B, QWEN3, QWEN3_4B
from convert.models.family import UNSUPPORTED, Family, InputSize, Loras, LoraSign, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.name_table import Fuse, NameTable, Rename, Row, kept, within
from convert.models.time_curve import Embedder, TimeFed, silu
from convert.models.usual_names import LAST, SANDWICH, TIME_MLP, TIMESTEP, embedder
from convert.models.workflow import FLUX_VAE, Workflow
from readers.tensors.dtypes import Array


def _next_dit(found: Census, modulation: str) -> Expected:
    yield from (*biased("x_embedder", "cap_embedder.1"), *plain("cap_embedder.0"), *TIMESTEP)
    block = SANDWICH + under("attention", *plain("qkv", "out", "q_norm", "k_norm"))
    yield from under(found.blocks("context_refiner"), *block)
    yield from under(found.blocks("noise_refiner") + found.blocks("layers"), *block, *biased(modulation))


def _lumina(found: Census) -> Expected:
    yield from (*_next_dit(found, "adaLN_modulation.1"), *LAST)


def _z_image(found: Census) -> Expected:
    yield from ("x_pad_token", "cap_pad_token", *_next_dit(found, "adaLN_modulation.0"), *LAST)


def _of_pixels(found: Census) -> Expected:
    """A small decoder stands for both the last layer and the VAE."""
    yield from ("x_pad_token", "cap_pad_token", *_next_dit(found, "adaLN_modulation.0"))
    yield from under("dec_net", *biased("cond_embed", "input_embedder.embedder.0", "final_layer.linear"))
    yield from under(found.blocks("dec_net.res_blocks"), *biased("in_ln", "mlp.0", "mlp.2", "adaLN_modulation.1"))


_STACKS = ("noise_refiner.{}", "context_refiner.{}", "layers.{}")


def _shares(shapes: Shapes) -> tuple[int, ...] | None:
    """Keys and values may have fewer heads than queries, whose rows are as many as the columns."""
    for name, shape in shapes.items():
        if len(shape) == 2 and name.endswith((".to_k.weight", ".qkv.weight")):
            rows, queries = shape
            keys = rows if name.endswith(".to_k.weight") else (rows - queries) // 2
            unit = math.gcd(queries, keys)
            return (queries // unit, keys // unit, keys // unit) if min(queries, keys) > 0 else None
    return None


def _attention(old: str, shapes: Shapes) -> list[Row]:
    return within(
        old,
        "attention",
        Fuse(("to_q", "to_k", "to_v"), "qkv", _shares(shapes)),
        Rename("to_out.0", "out"),
        Rename("norm_q", "q_norm"),
        Rename("norm_k", "k_norm"),
    )


def _lumina_table(shapes: Shapes) -> NameTable:
    block = (
        *_attention("attn", shapes),
        *(Rename(f"feed_forward.linear_{number}", f"feed_forward.w{number}") for number in (1, 2, 3)),
        Rename("norm2", "attention_norm2"),
        *kept("ffn_norm1", "ffn_norm2"),
    )
    modulated = *block, Rename("norm1.norm", "attention_norm1"), Rename("norm1.linear", "adaLN_modulation.1")
    noise, context, main = _STACKS
    return NameTable(
        *kept("x_embedder"),
        *embedder("time_caption_embed.timestep_embedder", "t_embedder.mlp"),
        Rename("time_caption_embed.caption_embedder", "cap_embedder"),
        *within(noise, noise, *modulated),
        *within(context, context, *block, Rename("norm1", "attention_norm1")),
        *within(main, main, *modulated),
        Rename("norm_out.linear_1", "final_layer.adaLN_modulation.1"),
        Rename("norm_out.linear_2", "final_layer.linear"),
    )


def _z_image_table(shapes: Shapes) -> NameTable:
    norms = "attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2"
    block = *_attention("attention", shapes), *kept("feed_forward", "adaLN_modulation", *norms)
    return NameTable(
        # diffusers has room for several patch sizes. The released models have 2 by 2 pixels of 1 frame.
        Rename("all_x_embedder.2-1", "x_embedder"),
        Rename("all_final_layer.2-1", "final_layer"),
        *kept("x_pad_token", "cap_pad_token", "t_embedder", "cap_embedder"),
        *(row for stack in _STACKS for row in within(stack, stack, *block)),
    )


def _z_image_curve(model: Embedder) -> Array:
    return model.of_scalar(TIME_MLP, 1000 * (1 - model.sigma))


def _lumina_curve(model: Embedder) -> Array:
    return silu(model.of_scalar(TIME_MLP, 1 - model.sigma))


_CHANNELS = takes("x_embedder.weight", 64)
_CAPTION = "cap_embedder.1.weight"

Z_IMAGE = Family(
    "Z-Image",
    (Sign("cap_embedder.0.weight", "all_x_embedder.", translation=_z_image_table), Sign("cap_embedder.0.weight")),
    Anatomy(_z_image, "x_embedder.bias", r"layers\.\d+", ("norm_final",)),
    memory=(MemoryUse(factor=2.8),),
    loras=Loras((LoraSign(r"^layers_\d+_attention_(to_[qkv]|qkv)$"),), "ZImageTransformer2DModel", _z_image_table),
    label="lumina2",
    workflows=(Workflow("lumina2", (QWEN3_4B,), FLUX_VAE, (0, 3, 74)),),
    configuration=Configuration({"rope_theta": 256, "t_scale": 1000, "axes_dims": [32, 48, 48], "norm_eps": 1e-5}),
    sdcpp=Support(head_width=128),
    comfyui=Support(widths={3840}, limits=(_CHANNELS,), reads_untranslated=True),
    latent_channels=(16,),
    encoders=(QWEN3,),
    unquantized=("cap_embedder.", "context_refiner.", "noise_refiner."),
    f32=("_pad_token",),
    time_fed=(
        TimeFed(r"(layers|noise_refiner)\.\d+\.adaLN_modulation\.0", _z_image_curve),
        TimeFed(r"final_layer\.adaLN_modulation\.1", lambda model: silu(_z_image_curve(model))),
    ),
)
Z_IMAGE_OF_PIXELS = Z_IMAGE.variant(
    "Z-Image in pixel space",
    (Sign("cap_embedder.0.weight", "dec_net.cond_embed."),),
    anatomy=Anatomy(_of_pixels, "x_embedder.bias", r"layers\.\d+", ("norm_final", "__x0__")),
    memory=(MemoryUse(factor=0.03, pixel_stride=1),),
    workflows=(Workflow("lumina2", (QWEN3_4B,), None, (0, 16, 0)),),
    sdcpp=UNSUPPORTED,
    comfyui=Support(widths={3840}),
    needs=("llm",),
    time_fed=Z_IMAGE.time_fed[:1],
)
LUMINA2 = Z_IMAGE.variant(
    "Lumina 2",
    (
        Sign(_CAPTION, "context_refiner.0.attention.qkv.", input_size=InputSize(_CAPTION, 2304)),
        Sign(_CAPTION, "noise_refiner.0.adaLN_modulation.1."),
        Sign("time_caption_embed.caption_embedder.", "context_refiner.0.attn.to_q.", translation=_lumina_table),
    ),
    memory=(MemoryUse(factor=1.4),),
    anatomy=Anatomy(_lumina, "x_embedder.bias", r"layers\.\d+", ("norm_final",)),
    loras=Loras((LoraSign(r"^layers_\d+_(attn_to_|attention_)", (2304,)),), "Lumina2Transformer2DModel", _lumina_table),
    sdcpp=UNSUPPORTED,
    workflows=(Workflow("lumina2", (GEMMA2_2B,), FLUX_VAE),),
    configuration=Configuration({"axes_dim_rope": [32, 32, 32], "num_attention_heads": 24, "norm_eps": 1e-5}),
    comfyui=Support(widths={2304}, limits=(_CHANNELS,)),
    encoders=(),
    time_fed=(TimeFed(r"((layers|noise_refiner)\.\d+|final_layer)\.adaLN_modulation\.1", _lumina_curve),),
)
