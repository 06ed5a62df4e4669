"""Ideogram 4."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.family import Family, Flag, Sign, Support
from convert.models.usual_names import SANDWICH


def _ideogram(found: Census) -> Expected:
    yield from biased("input_proj", "llm_cond_proj", "t_embedding.mlp_in", "t_embedding.mlp_out", "adaln_proj")
    yield from plain("llm_cond_norm", "embed_image_indicator")
    yield from biased("final_layer.linear", "final_layer.adaln_modulation")
    attention = under("attention", *plain("qkv", "o", "norm_q", "norm_k"))
    yield from under(found.blocks("layers"), *attention, *SANDWICH, *biased("adaln_modulation"))


IDEOGRAM = Family(
    "Ideogram 4",
    (Sign("embed_image_indicator.weight"),),
    Anatomy(_ideogram, "input_proj.bias", r"layers\.\d+"),
    sdcpp=Support(widths={4608}),
    comfyui=Support(widths={4608}),
    latent_channels=(32,),
    flags=(Flag("--uncond-diffusion-model UNCOND_MODEL"),),
    unquantized=("^input_proj.", "llm_cond_proj.", "^adaln_proj.", "embed_image_indicator."),
)
