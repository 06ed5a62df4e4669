"""Cosmos Predict 2, and Anima, which adds an adapter for a language model."""

import math

import numpy as np

from convert.models.anatomy import Anatomy, Census, Expected, Names, biased, plain, under
from convert.models.families.language_models import QWEN3
from convert.models.family import UNSUPPORTED, Family, Sign, Support
from convert.models.memory import MemoryUse
from convert.models.time_curve import Embedder, TimeFed, frequencies, silu, waves
from convert.models.usual_names import TWO_LAYERS
from readers.tensors.dtypes import Array

_ATTENTIONS = ("self_attn", "cross_attn")
_EXTRAS = (
    *("pos_embedder", "extra_pos_embedder", "accum_iteration", "accum_train_in_hours"),
    *("accum_video_sample_counter", "accum_image_sample_counter"),
)


def _cosmos_attention(output: str) -> Names:
    return under(_ATTENTIONS, *plain("q_proj", "k_proj", "v_proj", "q_norm", "k_norm", output))


def _cosmos(found: Census) -> Expected:
    yield from plain("x_embedder.proj.1", *under("t_embedder.1", *TWO_LAYERS), "t_embedding_norm")
    yield from under("final_layer", *plain("linear", "adaln_modulation.1", "adaln_modulation.2"))
    modulations = under([f"adaln_modulation_{layer}" for layer in (*_ATTENTIONS, "mlp")], "1", "2")
    block = _cosmos_attention("output_proj") + plain("mlp.layer1", "mlp.layer2", *modulations)
    yield from under(found.blocks("blocks"), *block)


def _anima(found: Census) -> Expected:
    yield from _cosmos(found)
    yield from under("llm_adapter", *plain("embed", "norm"), *biased("out_proj"))
    norms = plain("norm_self_attn", "norm_cross_attn", "norm_mlp")
    block = _cosmos_attention("o_proj") + norms + biased("mlp.0", "mlp.2")
    yield from under(found.blocks("llm_adapter.blocks", 6), *block)


def _curve(model: Embedder) -> Array:
    """The bare waves, under an RMS norm. A cosine and its sine have a mean square of a half."""
    both = np.vstack(waves(frequencies(model.columns("t_embedder.1.linear_1") // 2), model.sigma))
    return silu(both * math.sqrt(2) * model.vector("t_embedding_norm.weight", len(both)))


_PAIR = r"(blocks\.\d+|final_layer)\.adaln_modulation\w*"
_SAMPLES = 64  # its fastest wave makes a sixth of a turn

COSMOS = Family(
    "Cosmos",
    (Sign("blocks.0.mlp.layer1.weight", "blocks.0.adaln_modulation_cross_attn.1."),),
    Anatomy(_cosmos, "x_embedder.proj.1.weight", r"blocks\.\d+", _EXTRAS),
    memory=(MemoryUse(factor=0.95, at_width=2048),),
    label="cosmos",
    sdcpp=UNSUPPORTED,
    comfyui=Support(sizes={(2048, 28), (5120, 36)}),
    needs=("vae", "t5xxl"),
    may_have=("llm",),
    latent_channels=(16,),
    unquantized=("p_embedder.", "t_embedding_norm.", "pos_embedder."),
    f32=("pos_embedder",),
    time_fed=(
        TimeFed(rf"{_PAIR}\.1", _curve, _SAMPLES),
        TimeFed(rf"(?P<pair>{_PAIR})\.2", lambda model, pair: model.linear(f"{pair}.1", _curve(model)), _SAMPLES),
    ),
)
ANIMA = COSMOS.variant(
    "Anima",
    (Sign("llm_adapter.blocks.0.cross_attn.q_proj.weight"),),
    anatomy=Anatomy(_anima, "x_embedder.proj.1.weight", r"blocks\.\d+", _EXTRAS),
    sdcpp=Support(widths={2048}, other_prefixes=("net.",)),
    needs=("vae", "llm"),
    encoders=(QWEN3,),
)
