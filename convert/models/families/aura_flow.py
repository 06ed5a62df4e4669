"""AuraFlow, and Pony 7."""

from convert.models.anatomy import Anatomy, Census, Expected, Shapes, biased, plain, under
from convert.models.configuration import Configuration
from convert.models.families.flux import FLUX1
from convert.models.families.t5 import PILE_T5_XL
from convert.models.family import UNSUPPORTED, Family, Loras, LoraSign, Sign, Support, takes
from convert.models.name_table import NameTable, Rename, Row, Swap, kept, within
from convert.models.time_curve import Embedder, TimeFed, silu
from convert.models.usual_names import TIME_MLP, TIMESTEP, embedder
from convert.models.workflow import SDXL_VAE, Workflow
from readers.tensors.dtypes import Array


def _aura(found: Census) -> Expected:
    yield from ("positional_encoding", "register_tokens", *TIMESTEP, *biased("init_x_linear"))
    yield from plain("cond_seq_linear", "final_linear", "modF.1")
    mlp = ("c_fc1", "c_fc2", "c_proj")
    first, second = ([f"attn.w{stream}{letter}" for letter in "qkvo"] for stream in (1, 2))
    double = plain(*first, *second, *under(("mlpC", "mlpX"), *mlp), "modC.1", "modX.1")
    yield from under(found.blocks("double_layers"), *double)
    yield from under(found.blocks("single_layers"), *plain(*first, *under("mlp", *mlp), "modCX.1"))


_FEED_FORWARD = Rename("linear_1", "c_fc1"), Rename("linear_2", "c_fc2"), Rename("out_projection", "c_proj")
_OWN = "to_q", "to_k", "to_v", "to_out.0"
_ADDED = "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out"


def _attention(projections: tuple[str, ...], stream: str) -> list[Row]:
    return [Rename(f"attn.{old}", f"attn.{stream}{new}") for old, new in zip(projections, "qkvo", strict=True)]


def _table(shapes: Shapes) -> NameTable:
    return NameTable(
        *kept("register_tokens"),
        Rename("pos_embed.pos_embed", "positional_encoding"),
        Rename("pos_embed.proj", "init_x_linear"),
        Rename("context_embedder", "cond_seq_linear"),
        *embedder("time_step_proj", "t_embedder.mlp"),
        *within(
            "joint_transformer_blocks.{}",
            "double_layers.{}",
            Rename("norm1.linear", "modX.1"),
            Rename("norm1_context.linear", "modC.1"),
            *_attention(_OWN, "w2"),
            *_attention(_ADDED, "w1"),
            *within("ff", "mlpX", *_FEED_FORWARD),
            *within("ff_context", "mlpC", *_FEED_FORWARD),
        ),
        *within(
            "single_transformer_blocks.{}",
            "single_layers.{}",
            Rename("norm1.linear", "modCX.1"),
            *_attention(_OWN, "w1"),
            *within("ff", "mlp", *_FEED_FORWARD),
        ),
        Swap("norm_out.linear", "modF.1"),
        Rename("proj_out", "final_linear"),
    )


def _curve(model: Embedder) -> Array:
    return silu(model.of_scalar(TIME_MLP, 1000 * model.sigma))


AURA_FLOW = Family(
    "AuraFlow",
    (
        Sign("double_layers.3.modX.1.weight"),
        Sign("double_layers.0.attn.w1q."),
        Sign("joint_transformer_blocks.0.", "register_tokens", translation=_table),
    ),
    Anatomy(_aura, "init_x_linear.bias", r"double_layers\.\d+"),
    instead_of=(FLUX1,),  # diffusers calls their single blocks the same
    loras=Loras((LoraSign(r"^(joint_transformer_blocks|double_layers)_"),), "AuraFlowTransformer2DModel", _table),
    label="aura",
    workflows=(Workflow(None, (PILE_T5_XL,), SDXL_VAE),),
    configuration=Configuration({"attention_head_dim": 256}),
    sdcpp=UNSUPPORTED,
    comfyui=Support(widths={3072}, limits=(takes("init_x_linear.weight", 16),), reads_untranslated=True),
    needs=("vae", "t5xxl"),
    latent_channels=(4,),
    unquantized=("init_x_linear.", "^modF.1.", "^cond_seq_linear.", "^final_linear."),
    time_fed=(TimeFed(r"((double|single)_layers\.\d+\.)?mod(C|X|CX|F)\.1", _curve),),
)
