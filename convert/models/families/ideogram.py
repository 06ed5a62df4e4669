"""Ideogram 4."""

import numpy as np

from convert.models.anatomy import Anatomy, Census, Expected, Shapes, biased, plain, under
from convert.models.configuration import Configuration
from convert.models.families.language_models import QWEN3_VL_8B
from convert.models.family import Family, Flag, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.name_table import Fuse, NameTable, Rename, kept, within
from convert.models.time_curve import Embedder, TimeFed, frequencies, silu, waves
from convert.models.usual_names import QKV, SANDWICH
from convert.models.workflow import FLUX2_VAE, Workflow
from readers.tensors.dtypes import Array


def _ideogram(found: Census) -> Expected:
    yield from biased("input_proj", "llm_cond_proj", "t_embedding.mlp_in", "t_embedding.mlp_out", "adaln_proj")
    yield from plain("llm_cond_norm", "embed_image_indicator")
    yield from biased("final_layer.linear", "final_layer.adaln_modulation")
    attention = under("attention", *plain("qkv", "o", "norm_q", "norm_k"))
    yield from under(found.blocks("layers"), *attention, *SANDWICH, *biased("adaln_modulation"))


def _table(shapes: Shapes) -> NameTable:
    attention = within("attention", "attention", Fuse(QKV, "qkv"), Rename("to_out.0", "o"), *kept("norm_q", "norm_k"))
    norms = "attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2"
    return NameTable(
        *kept("input_proj", "llm_cond_proj", "llm_cond_norm", "embed_image_indicator"),
        *kept("t_embedding", "adaln_proj", "final_layer"),
        *within("layers.{}", "layers.{}", *attention, *kept("feed_forward", "adaln_modulation", *norms)),
    )


def _curve(model: Embedder) -> Array:
    layers = under("t_embedding", "mlp_in", "mlp_out")
    cosines, sines = waves(frequencies(model.columns(layers[0]) // 2, shift=1), 10_000 * (1 - model.sigma))
    return silu(model.linear("adaln_proj", model.mlp(layers, np.vstack([sines, cosines]))))


_INDICATOR = "embed_image_indicator.weight"
_CHANNELS = takes("input_proj.weight", 128)

IDEOGRAM = Family(
    "Ideogram 4",
    (Sign(_INDICATOR, "layers.0.attention.to_q.", translation=_table), Sign(_INDICATOR)),
    Anatomy(_ideogram, "input_proj.bias", r"layers\.\d+"),
    sdcpp=Support(widths={4608}, limits=(_CHANNELS,), reads_row_scales=True),
    memory=(MemoryUse(factor=11.6, pixel_stride=16),),
    comfyui=Support(widths={4608}, limits=(_CHANNELS,)),
    latent_channels=(32,),
    workflows=(Workflow("ideogram4", (QWEN3_VL_8B,), FLUX2_VAE, (0, 24, 0)),),
    configuration=Configuration({"rope_theta": 5_000_000, "mrope_section": [24, 20, 20], "norm_eps": 1e-5}),
    flags=(Flag("--uncond-diffusion-model UNCOND_MODEL"),),
    unquantized=("^input_proj.", "llm_cond_proj.", "^adaln_proj.", "embed_image_indicator."),
    time_fed=(
        TimeFed(r"layers\.\d+\.adaln_modulation", _curve),
        TimeFed(r"final_layer\.adaln_modulation", lambda model: silu(_curve(model))),
    ),
)
