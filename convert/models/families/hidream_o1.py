"""HiDream-O1, a language model that draws pixels."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.family import Family, Sign, Support
from convert.models.memory import MemoryUse
from convert.models.usual_names import GATED_MLP
from convert.models.workflow import Workflow


def _o1(found: Census) -> Expected:
    yield from biased("t_embedder1.mlp.0", "t_embedder1.mlp.2", "x_embedder.proj2", "final_layer2.linear")
    yield from plain("x_embedder.proj1", "language_model.embed_tokens", "language_model.norm", "visual.pos_embed")
    attention = under("self_attn", "q_proj", "k_proj", "v_proj", "o_proj", "q_norm", "k_norm")
    layer = plain(*attention, *under("mlp", *GATED_MLP))
    norms = plain("input_layernorm", "post_attention_layernorm")
    yield from under(found.blocks("language_model.layers"), *layer, *norms)
    yield from under("visual", *biased("patch_embed.proj", *under("merger", "norm", "linear_fc1", "linear_fc2")))
    block = biased("norm1", "norm2", "attn.qkv", "attn.proj", "mlp.linear_fc1", "mlp.linear_fc2")
    yield from under(found.blocks("visual.blocks"), *block)


HIDREAM_O1 = Family(
    "HiDream-O1",
    (Sign("x_embedder.proj1.weight", "language_model.layers.0.self_attn.q_proj."),),
    Anatomy(_o1, "language_model.norm.weight", r"language_model\.layers\.\d+", ("lm_head",)),
    memory=(MemoryUse(factor=0.033, pixels=(2048, 2048), pixel_stride=1),),
    sdcpp=Support(sizes={(4096, 36)}),
    comfyui=Support(sizes={(4096, 36)}),
    needs=(),
    workflows=(Workflow(None, (), None, (0, 21, 1)),),
    unquantized=("t_embedder1.", "final_layer2."),
    keeps_prefix=True,
)
