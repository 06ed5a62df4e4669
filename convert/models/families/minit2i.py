"""MiniT2I, which draws pixels and needs no VAE."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.families.flux import FLUX1
from convert.models.family import UNSUPPORTED, Family, Sign
from convert.models.usual_names import SWIGLU, TIMESTEP


def _minit2i(found: Census) -> Expected:
    embedders = plain("img_embedder.proj1", "txt_embedder", "pooled_embedder") + biased("img_embedder.proj2")
    last = plain("final_layer.norm_final") + biased("final_layer.linear")
    yield from under("net", *embedders, *last, *TIMESTEP, "mask_token")
    stream = plain("norm1", "norm2", *under("mlp", *SWIGLU)) + biased("qkv", "attn_proj")
    norms = plain("q_norm", "k_norm")
    yield from under(found.blocks("net.txt_preamble_blocks"), *stream, *norms)
    both = (f"{side}_{name}" for side in ("img", "txt") for name in stream)
    yield from under(found.blocks("net.double_blocks"), *both, *norms)


MINIT2I = Family(
    "MiniT2I",
    (Sign("net.img_embedder.proj1.weight"),),
    Anatomy(_minit2i, "net.txt_embedder.weight", r"net\.double_blocks\.\d+"),
    instead_of=(FLUX1,),  # `net.` is a prefix that Flux's double blocks may have
    comfyui=UNSUPPORTED,
    needs=("t5xxl",),
    unquantized=("_embedder.",),
    only_f32=("mask_token",),
    keeps_prefix=True,
)
