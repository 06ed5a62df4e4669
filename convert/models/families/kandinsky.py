"""Kandinsky 5, for pictures and for video. diffusers has its original names."""

import numpy as np

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.configuration import AnyOf, Configuration
from convert.models.families.clip import CLIP_L
from convert.models.families.language_models import QWEN2, QWEN2_VL, QWEN25_7B
from convert.models.family import UNSUPPORTED, Family, InputSize, Loras, LoraSign, Role, Sign, Support
from convert.models.memory import MemoryUse
from convert.models.time_curve import Embedder, TimeFed, added, silu
from convert.models.workflow import FLUX_VAE, HUNYUAN_VAE, Workflow
from readers.tensors.dtypes import Array

_TIME = under("time_embeddings", "in_layer", "out_layer")
_ATTENTION = biased("to_query", "to_key", "to_value", "out_layer") + plain("query_norm", "key_norm")
_BLOCK = under("self_attention", *_ATTENTION) + under("feed_forward", *plain("in_layer", "out_layer"))


def _kandinsky(found: Census) -> Expected:
    yield from biased(*_TIME, "visual_embeddings.in_layer", "out_layer.modulation.out_layer", "out_layer.out_layer")
    yield from under(("text_embeddings", "pooled_text_embeddings"), *biased("in_layer", "norm"))
    yield from under(found.blocks("text_transformer_blocks"), *_BLOCK, *biased("text_modulation.out_layer"))
    visual = _BLOCK + under("cross_attention", *_ATTENTION) + biased("visual_modulation.out_layer")
    yield from under(found.blocks("visual_transformer_blocks"), *visual)


def _pooled_text(model: Embedder) -> Array:
    """One linear layer, and a layer norm."""
    layer, norm = under("pooled_text_embeddings", "in_layer", "norm")
    text = model.linear(layer, model.pooled(model.columns(layer)))
    text -= sum(text) / len(text)
    text /= np.sqrt(sum(text * text) / len(text) + 1e-5)
    normed: Array = text * model.vector(f"{norm}.weight", len(text)) + model.vector(f"{norm}.bias", len(text))
    return normed


def _curve(model: Embedder) -> Array:
    return silu(added(model.of_scalar(_TIME, 1000 * model.sigma), _pooled_text(model)))


_FOR_VIDEO = Workflow("kandinsky5", (QWEN25_7B, CLIP_L), HUNYUAN_VAE, (0, 4, 0))
_PICTURES = InputSize("visual_embeddings.in_layer.weight", 64)

KANDINSKY = Family(
    "Kandinsky 5",
    (Sign("visual_transformer_blocks.0.cross_attention.key_norm.", "pooled_text_embeddings."),),
    Anatomy(_kandinsky, "visual_embeddings.in_layer.bias", r"visual_transformer_blocks\.\d+"),
    loras=Loras((LoraSign(r"^visual_transformer_blocks_\d+_"),), "Kandinsky5Transformer3DModel"),
    configuration=Configuration({"axes_dims": AnyOf(([16, 24, 24], [32, 48, 48])), "patch_size": [1, 2, 2]}),
    memory=(MemoryUse(factor=1.25, only_width=2560), MemoryUse(factor=1.25, pixels=(768, 512), frames=121)),
    label="wan",  # ComfyUI-GGUF has none for it, and takes any that it knows on trust
    is_found_without_label=False,
    sdcpp=UNSUPPORTED,
    comfyui=Support(widths={1792, 2560, 4096}),
    workflows=(_FOR_VIDEO._replace(clip_type="kandinsky5_image", vae=FLUX_VAE, when=_PICTURES), _FOR_VIDEO),
    needs=("vae", "llm", "clip_l"),
    latent_channels=(16,),
    encoders=(QWEN2, QWEN2_VL),
    unquantized=("^out_layer.",),
    roles={
        r"attention\.to_query$": (Role.QUERIES,),
        r"attention\.to_key$": (Role.KEYS,),
        r"attention\.to_value$": (Role.VALUES,),
        r"attention\.out_layer$": (Role.ATTENTION_OUT,),
        r"feed_forward\.in_layer$": (Role.FEED_FORWARD_IN,),
        r"feed_forward\.out_layer$": (Role.FEED_FORWARD_OUT,),
        r"modulation\.out_layer$": (Role.MODULATION,),
    },
    time_fed=(TimeFed(r"(\w+_transformer_blocks\.\d+\.\w+_|out_layer\.)modulation\.out_layer", _curve),),
    is_video=True,
)
