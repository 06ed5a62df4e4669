"""ERNIE-Image."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.configuration import Configuration
from convert.models.families.language_models import MINISTRAL_3B
from convert.models.family import Family, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.usual_names import QKV, TWO_LAYERS
from convert.models.workflow import FLUX2_VAE, Workflow


def _ernie(found: Census) -> Expected:
    yield from biased("x_embedder.proj", *under("time_embedding", *TWO_LAYERS), "adaLN_modulation.1")
    yield from biased("final_norm.linear", "final_linear") + plain("text_proj")
    attention = under("self_attention", *QKV, "to_out.0", "norm_q", "norm_k")
    layer = plain(*attention, *under("mlp", "gate_proj", "up_proj", "linear_fc2"), "adaLN_sa_ln", "adaLN_mlp_ln")
    yield from under(found.blocks("layers"), *layer)


ERNIE = Family(
    "ERNIE-Image",
    (Sign("layers.0.adaLN_sa_ln.weight"),),
    Anatomy(_ernie, "x_embedder.proj.bias", r"layers\.\d+"),
    memory=(MemoryUse(factor=10, pixel_stride=16),),
    comfyui=Support(sizes={(4096, 36)}, limits=(takes("x_embedder.proj.weight", 128),)),
    latent_channels=(32,),
    workflows=(Workflow(None, (MINISTRAL_3B,), FLUX2_VAE, (0, 19, 0)),),
    configuration=Configuration({"rope_theta": 256, "rope_axes_dim": [32, 48, 48], "eps": 1e-6}),
    unquantized=("text_proj.", "final_norm.", "final_linear.", "^adaLN_modulation."),
)
