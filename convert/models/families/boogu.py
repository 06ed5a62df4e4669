"""OmniGen 2 and Boogu, which have Lumina 2's refiners under diffusers' names."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.families.language_models import QWEN3_VL_8B, QWEN25_3B
from convert.models.families.lumina import LUMINA2
from convert.models.family import UNSUPPORTED, Family, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.time_curve import Embedder, TimeFed, silu
from convert.models.usual_names import QKV, TWO_LAYERS
from convert.models.workflow import FLUX_VAE, Workflow
from readers.tensors.dtypes import Array

_ATTENTION, _FEED_FORWARD = plain(*QKV, "to_out.0", "norm_q", "norm_k"), plain(*TWO_LAYERS, "linear_3")
_MODULATION = biased("linear") + plain("norm")


def _omnigen(found: Census, main: str = "layers") -> Expected:
    yield from biased("x_embedder", "ref_image_patch_embedder", *under("norm_out", *TWO_LAYERS))
    embedders = biased(*under("timestep_embedder", *TWO_LAYERS), "caption_embedder.1") + plain("caption_embedder.0")
    yield from ("image_index_embedding", *under("time_caption_embed", *embedders))
    block = (
        under("attn", *_ATTENTION) + under("feed_forward", *_FEED_FORWARD) + plain("norm2", "ffn_norm1", "ffn_norm2")
    )
    yield from under(found.blocks("context_refiner"), *block, *plain("norm1"))
    for stack in ("noise_refiner", "ref_image_refiner", main):
        yield from under(found.blocks(stack), *block, *under("norm1", *_MODULATION))


def _boogu(found: Census) -> Expected:
    yield from _omnigen(found, "single_stream_layers")
    joint = (f"processor.{stream}_{layer}" for stream in ("img", "instruct") for layer in (*QKV, "out"))
    yield from under(
        found.blocks("double_stream_layers"),
        *under("img_instruct_attn", *plain(*joint, "to_out.0", "norm_q", "norm_k")),
        *under("img_self_attn", *_ATTENTION),
        *under(("img_feed_forward", "instruct_feed_forward"), *_FEED_FORWARD),
        *under(("img_norm1", "img_norm2", "img_norm3", "instruct_norm1", "instruct_norm2"), *_MODULATION),
        *plain("img_attn_norm", "img_self_attn_norm", "img_ffn_norm1", "img_ffn_norm2"),
        *plain("instruct_attn_norm", "instruct_ffn_norm1", "instruct_ffn_norm2"),
    )


def _curve(model: Embedder) -> Array:
    return silu(model.of_scalar(under("time_caption_embed.timestep_embedder", *TWO_LAYERS), 1000 * (1 - model.sigma)))


_CHANNELS = takes("x_embedder.weight", 64)
_UNQUANTIZED = ("time_caption_embed.", "ref_image_patch_embedder.")
_TIME_FED = (TimeFed(r"\w+\.\d+\.\w*norm\d\.linear|norm_out\.linear_1", _curve),)

OMNIGEN2 = Family(
    "OmniGen 2",
    (Sign("ref_image_refiner.0.attn.to_q.", "layers.0.attn.to_q."),),
    Anatomy(_omnigen, "x_embedder.bias", r"layers\.\d+"),
    instead_of=(LUMINA2,),
    memory=(MemoryUse(factor=1.95),),
    sdcpp=UNSUPPORTED,
    comfyui=Support(sizes={(2520, 32)}, limits=(_CHANNELS,)),
    workflows=(Workflow("omnigen2", (QWEN25_3B,), FLUX_VAE, (0, 3, 42)),),
    latent_channels=(16,),
    unquantized=_UNQUANTIZED,
    time_fed=_TIME_FED,
)
BOOGU = Family(
    "Boogu",
    (Sign("double_stream_layers.0.img_instruct_attn.processor.img_to_q."),),
    Anatomy(_boogu, "x_embedder.bias", r"single_stream_layers\.\d+"),
    memory=(MemoryUse(factor=2.15),),
    instead_of=(LUMINA2,),
    sdcpp=Support(limits=(_CHANNELS,)),
    comfyui=Support(limits=(_CHANNELS,)),
    workflows=(Workflow("boogu", (QWEN3_VL_8B,), FLUX_VAE, (0, 26, 0)),),
    unquantized=_UNQUANTIZED,
    time_fed=_TIME_FED,
)
