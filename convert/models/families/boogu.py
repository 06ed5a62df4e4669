"""Boogu, which has Lumina 2's refiners under diffusers' names."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.families.lumina import LUMINA2
from convert.models.family import Family, Sign
from convert.models.memory import MemoryUse
from convert.models.time_curve import Embedder, TimeFed, silu
from convert.models.usual_names import QKV, TWO_LAYERS
from readers.tensors.dtypes import Array


def _boogu(found: Census) -> Expected:
    yield from biased("x_embedder", "ref_image_patch_embedder", *under("norm_out", *TWO_LAYERS))
    embedders = biased(*under("timestep_embedder", *TWO_LAYERS), "caption_embedder.1") + plain("caption_embedder.0")
    yield from ("image_index_embedding", *under("time_caption_embed", *embedders))
    attention, feed_forward = plain(*QKV, "to_out.0", "norm_q", "norm_k"), plain(*TWO_LAYERS, "linear_3")
    modulation = biased("linear") + plain("norm")
    block = under("attn", *attention) + under("feed_forward", *feed_forward) + plain("norm2", "ffn_norm1", "ffn_norm2")
    yield from under(found.blocks("context_refiner"), *block, *plain("norm1"))
    for stack in ("noise_refiner", "ref_image_refiner", "single_stream_layers"):
        yield from under(found.blocks(stack), *block, *under("norm1", *modulation))
    joint = (f"processor.{stream}_{layer}" for stream in ("img", "instruct") for layer in (*QKV, "out"))
    yield from under(
        found.blocks("double_stream_layers"),
        *under("img_instruct_attn", *plain(*joint, "to_out.0", "norm_q", "norm_k")),
        *under("img_self_attn", *attention),
        *under(("img_feed_forward", "instruct_feed_forward"), *feed_forward),
        *under(("img_norm1", "img_norm2", "img_norm3", "instruct_norm1", "instruct_norm2"), *modulation),
        *plain("img_attn_norm", "img_self_attn_norm", "img_ffn_norm1", "img_ffn_norm2"),
        *plain("instruct_attn_norm", "instruct_ffn_norm1", "instruct_ffn_norm2"),
    )


def _curve(model: Embedder) -> Array:
    return silu(model.of_scalar(under("time_caption_embed.timestep_embedder", *TWO_LAYERS), 1000 * (1 - model.sigma)))


BOOGU = Family(
    "Boogu",
    (Sign("double_stream_layers.0.img_instruct_attn.processor.img_to_q."),),
    Anatomy(_boogu, "x_embedder.bias", r"single_stream_layers\.\d+"),
    memory=(MemoryUse(factor=2.15),),
    instead_of=(LUMINA2,),
    unquantized=("time_caption_embed.", "ref_image_patch_embedder."),
    time_fed=(TimeFed(r"\w+\.\d+\.\w*norm\d\.linear|norm_out\.linear_1", _curve),),
)
