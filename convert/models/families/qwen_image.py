"""Qwen-Image, and the models with its blocks: Layered, Mage-Flow and Lens."""

from collections.abc import Iterator

import numpy as np

from convert.models.anatomy import Anatomy, Census, Expected, Names, biased, plain, under
from convert.models.configuration import Config, Configuration, Marker
from convert.models.families.language_models import GPT_OSS, QWEN2, QWEN2_VL, QWEN3_VL_4B, QWEN25_7B
from convert.models.family import Family, InputSize, Loras, LoraSign, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.time_curve import Embedder, TimeFed, added, frequencies, silu, waves
from convert.models.usual_names import QKV, SWIGLU, TWO_LAYERS
from convert.models.workflow import FLUX2_VAE, QWEN_IMAGE_VAE, Vae, Workflow
from readers.tensors.dtypes import Array

_TIME = under("time_text_embed.timestep_embedder", *TWO_LAYERS)
_TIMESTEP_ZERO = "__index_timestep_zero__"
_ADDITION = "time_text_embed.addition_t_embedding.weight"


def _qwen_like(found: Census, projections: Names, mlp: Names) -> Expected:
    yield from biased("img_in", "txt_in", "norm_out.linear", "proj_out")
    yield from biased(*_TIME)
    norms = plain("norm_q", "norm_k", "norm_added_q", "norm_added_k")
    attention = under("attn", *biased(*projections, "to_out.0", "to_add_out"), *norms)
    block = attention + under(("img_mlp", "txt_mlp"), *mlp) + biased("img_mod.1", "txt_mod.1")
    yield from under(found.blocks("transformer_blocks"), *block)


def _qwen(found: Census) -> Expected:
    yield from plain("txt_norm") + found.all_or_none(*plain("time_text_embed.addition_t_embedding"))
    yield from _qwen_like(found, (*QKV, "add_q_proj", "add_k_proj", "add_v_proj"), biased("net.0.proj", "net.2"))


def _lens(found: Census) -> Expected:
    yield from found.all_or_none("txt_norm.weight") or plain(*found.blocks("txt_norm"))
    yield from _qwen_like(found, ("img_qkv", "txt_qkv"), plain(*SWIGLU))
    yield from under(found.blocks("transformer_blocks"), *plain("img_norm1", "img_norm2", "txt_norm1", "txt_norm2"))


def _curve(model: Embedder) -> Array:
    vector = model.of_scalar(_TIME, 1000 * model.sigma)
    return silu(added(vector, model.any_row(_ADDITION)) if model.has(_ADDITION) else vector)


def _mage_curve(model: Embedder) -> Array:
    """It was trained with its frequencies rounded to BF16, which has 8 bits."""
    mantissas, exponents = np.frexp(frequencies(model.columns(_TIME[0]) // 2))
    rates = np.ldexp(np.rint(mantissas * 256) / 256, exponents)
    return silu(model.mlp(_TIME, np.vstack(waves(rates, 1000 * model.sigma))))


def _markers(config: Config) -> Iterator[Marker]:
    if config.get("zero_cond_t"):  # Qwen-Image-Edit-2511 gives its reference pictures the timestep 0
        yield Marker(_TIMESTEP_ZERO, "zero_cond_t", is_inside=True)


_TIME_FED = r"transformer_blocks\.\d+\.(img|txt)_mod\.1|norm_out\.linear"
_MAGE_CHANNELS = takes("img_in.weight", 128)
_MODULATION = "transformer_blocks.0.img_mod.1.weight"

QWEN_IMAGE = Family(
    "Qwen-Image",
    (Sign(_MODULATION), Sign("transformer_blocks.0.attn.norm_added_q.", "transformer_blocks.0.img_mlp.net.0.")),
    Anatomy(_qwen, "img_in.bias", r"transformer_blocks\.\d+", (_TIMESTEP_ZERO,)),
    memory=(MemoryUse(factor=1.8, pixels=(1328, 1328)),),
    loras=Loras(
        # Flux 1 is as wide, and has 19 of these blocks.
        (LoraSign(r"^transformer_blocks_(\d+_(img|txt)_m|[2-5]\d_attn_)"),),
        "QwenImageTransformer2DModel",
    ),
    label="qwen_image",
    workflows=(Workflow("qwen_image", (QWEN25_7B,), QWEN_IMAGE_VAE, (0, 3, 49)),),
    configuration=Configuration({"axes_dims_rope": [16, 56, 56]}, _markers),
    is_found_without_label=False,
    sdcpp=Support(widths={3072}, limits=(takes("img_in.weight", 64),)),
    comfyui=Support(widths={3072}),
    latent_channels=(16,),
    encoders=(QWEN2, QWEN2_VL),
    outer_blocks=("^transformer_blocks.0.", "^transformer_blocks.59."),
    time_fed=(TimeFed(_TIME_FED, _curve),),
)
LAYERED = QWEN_IMAGE.variant(
    "Qwen-Image Layered",
    (Sign(_MODULATION, "time_text_embed.addition_t_embedding."),),
    workflows=(Workflow("qwen_image", (QWEN25_7B,), Vae("Qwen-Image Layered's VAE", 16), (0, 8, 0)),),
)
MAGE_FLOW = Family(
    "Mage-Flow",
    (
        Sign(_MODULATION, input_size=InputSize("img_in.weight", 128)),  # as stable-diffusion.cpp tells it
        Sign(_MODULATION, "txt_norm.weight", input_size=InputSize("txt_in.weight", 2560)),  # and ComfyUI
    ),
    QWEN_IMAGE.anatomy,
    memory=(MemoryUse(factor=6.5, pixel_stride=16),),
    instead_of=(LAYERED,),
    workflows=(Workflow("mage", (QWEN3_VL_4B,), Vae("Mage-Flow's VAE", 128), (0, 29, 0)),),
    sdcpp=Support(sizes={(3072, 12)}, limits=(_MAGE_CHANNELS,)),
    comfyui=Support(widths={3072}, limits=(_MAGE_CHANNELS,)),
    outer_blocks=("^transformer_blocks.0.", "^transformer_blocks.11."),
    time_fed=(TimeFed(_TIME_FED, _mage_curve),),
)
LENS = Family(
    "Lens",
    (Sign("transformer_blocks.0.attn.norm_added_q.weight", "transformer_blocks.0.img_mlp.w1.weight"),),
    Anatomy(_lens, "img_in.bias", r"transformer_blocks\.\d+"),
    memory=(MemoryUse(factor=4, pixel_stride=16),),
    instead_of=(MAGE_FLOW,),
    workflows=(Workflow("lens", (GPT_OSS,), FLUX2_VAE, (0, 23, 0), encoder_prefix=None),),
    time_fed=QWEN_IMAGE.time_fed,
)
