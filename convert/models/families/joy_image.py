"""JoyImage, for editing pictures. diffusers has its original names."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.configuration import Configuration
from convert.models.families.flux import FLUX1
from convert.models.families.language_models import QWEN3_VL, QWEN3_VL_8B
from convert.models.family import UNSUPPORTED, Family, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.usual_names import TWO_LAYERS
from convert.models.workflow import WAN_2_1_VAE, Workflow


def _joy_image(found: Census) -> Expected:
    yield from biased("img_in", "proj_out")
    yield from under(
        "condition_embedder", *biased("time_proj", *under(("time_embedder", "text_embedder"), *TWO_LAYERS))
    )
    for stream in ("img", "txt"):
        attention = biased(f"attn.{stream}_attn_qkv", f"attn.{stream}_attn_proj")
        norms = plain(f"attn.{stream}_attn_q_norm", f"attn.{stream}_attn_k_norm")
        rest = (*under(f"{stream}_mlp", *biased("net.0.proj", "net.2")), f"{stream}_mod.modulate_table")
        yield from under(found.blocks("double_blocks"), *attention, *norms, *rest)


JOY_IMAGE = Family(
    "JoyImage",
    (Sign("double_blocks.0.attn.img_attn_qkv.", "condition_embedder.time_embedder."),),
    Anatomy(_joy_image, "img_in.bias", r"double_blocks\.\d+"),
    instead_of=(FLUX1,),
    configuration=Configuration({"rope_dim_list": [16, 56, 56], "theta": 10000}),
    memory=(MemoryUse(factor=1.8),),
    label="qwen_image",  # ComfyUI-GGUF has none for it, and takes any that it knows on trust
    is_found_without_label=False,
    sdcpp=UNSUPPORTED,
    comfyui=Support(head_width=128, limits=(takes("img_in.weight", 16),)),
    workflows=(Workflow("joyimage", (QWEN3_VL_8B,), WAN_2_1_VAE, (0, 29, 0)),),
    latent_channels=(16,),
    encoders=(QWEN3_VL,),
    f32=("modulate_table",),
)
