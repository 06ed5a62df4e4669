"""LingBot-Video, dense or with experts."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.family import UNSUPPORTED, Family, Sign
from convert.models.memory import MemoryUse
from convert.models.usual_names import GATED_MLP, TWO_LAYERS


def _lingbot(found: Census) -> Expected:
    yield from biased("patch_embedder", "proj_out", *under("time_embedder", *TWO_LAYERS)) + plain("text_embedder.norm")
    yield from biased("time_modulation.1", "norm_out_modulation.1", *under("text_embedder", *TWO_LAYERS))
    attention = under("attn", "to_q", "to_k", "to_v", "to_out", "norm_q", "norm_k")
    for block in found.blocks("blocks"):
        yield from under(block, *plain(*attention, "norm1", "norm2", "norm_post_attn", "norm_post_ffn"))
        yield from under(block, "scale_shift_table", "attn.to_out.bias")
        experts = under(f"{block}.ffn", "router.weight", "experts.w1", "experts.w2", "experts.w3")
        experts += under(f"{block}.ffn.shared_experts", *plain(*GATED_MLP))
        yield from found.all_or_none(*experts) or under(f"{block}.ffn", *plain(*GATED_MLP))


LINGBOT = Family(
    "LingBot-Video",
    (Sign("patch_embedder.weight"),),
    Anatomy(_lingbot, "patch_embedder.weight", r"blocks\.\d+"),
    memory=(MemoryUse(pixels=(832, 480), frames=81),),
    comfyui=UNSUPPORTED,
    unquantized=("_embedder.", "time_modulation.", "norm_out_modulation."),
    is_video=True,
)
