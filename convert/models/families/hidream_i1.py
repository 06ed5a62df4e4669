"""HiDream-I1, whose feed-forward layers are mixtures of experts."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.configuration import Configuration
from convert.models.families.clip import CLIP_G, CLIP_L
from convert.models.families.language_models import LLAMA_8B
from convert.models.families.t5 import T5_XXL
from convert.models.family import UNSUPPORTED, Family, Sign, Support, takes
from convert.models.time_curve import Embedder, TimeFed, added, silu
from convert.models.usual_names import LAST, QKV, SWIGLU, TWO_LAYERS
from convert.models.workflow import FLUX_VAE, Workflow
from readers.tensors.dtypes import Array


def _i1(found: Census) -> Expected:
    yield from under(("t_embedder.timestep_embedder", "p_embedder.pooled_embedder"), *biased(*TWO_LAYERS))
    yield from biased("x_embedder.proj") + LAST
    double, single = found.blocks("double_stream_blocks"), found.blocks("single_stream_blocks")
    yield from under(found.blocks("caption_projection", len(double + single) + 1), *plain("linear"))
    projections, norms = under("attn1", *QKV, "to_out"), under("attn1", "q_rms_norm", "k_rms_norm")
    for block in under(double + single, "block"):
        yield from under(block, *biased(*projections, "adaLN_modulation.1"), *plain(*norms, "ff_i.gate"))
        yield from under([f"{block}.ff_i.shared_experts", *found.blocks(f"{block}.ff_i.experts")], *plain(*SWIGLU))
    text = biased(*(f"{name}_t" for name in projections)) + plain(*(f"{name}_t" for name in norms))
    yield from under(under(double, "block"), *text, *under("ff_t", *plain(*SWIGLU)))


def _curve(model: Embedder) -> Array:
    time = model.of_scalar(under("t_embedder.timestep_embedder", *TWO_LAYERS), 1000 * model.sigma)
    return silu(added(time, model.of_text(under("p_embedder.pooled_embedder", *TWO_LAYERS))))


HIDREAM_I1 = Family(
    "HiDream-I1",
    (Sign("caption_projection.0.linear.weight", "double_stream_blocks.0.block.ff_i."),),
    Anatomy(_i1, "x_embedder.proj.bias", r"(double|single)_stream_blocks\.\d+"),
    label="hidream",
    workflows=(Workflow(None, (CLIP_L, CLIP_G, T5_XXL, LLAMA_8B), FLUX_VAE, (0, 3, 29), encoder_prefix=None),),
    configuration=Configuration({"axes_dims_rope": [64, 32, 32], "num_activated_experts": 2}),
    sdcpp=UNSUPPORTED,
    comfyui=Support(sizes={(2560, 48)}, limits=(takes("x_embedder.proj.weight", 64),)),
    needs=("vae", "clip_l", "clip_g", "t5xxl", "llm"),
    latent_channels=(16,),
    unquantized=("p_embedder.", "caption_projection."),
    f32=(".ff_i.gate.weight",),
    time_fed=(TimeFed(r"(\w+_stream_blocks\.\d+\.block|final_layer)\.adaLN_modulation\.1", _curve),),
)
