"""Flux 1 and 2, and the models built of their double and single blocks: LongCat, Chroma, Ovis and SeFi."""

from collections.abc import Callable

from convert.models.anatomy import Anatomy, Census, Expected, Names, Respellings, Shapes, biased, plain, under
from convert.models.configuration import Configuration
from convert.models.families.clip import CLIP_L
from convert.models.families.language_models import (
    MISTRAL_SMALL,
    QWEN2,
    QWEN2_VL,
    QWEN3_2B,
    QWEN3_4B,
    QWEN3_8B,
    QWEN25_7B,
)
from convert.models.families.sd3 import SD3
from convert.models.families.t5 import ANY_T5, T5_XXL
from convert.models.families.unet import CONTROLNET
from convert.models.family import UNSUPPORTED, Family, Flag, InputSize, Loras, LoraSign, Role, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.name_table import Fuse, NameTable, Rename, Row, Split, kept, within
from convert.models.time_curve import Embedder, TimeFed, added, silu
from convert.models.usual_names import ADDED_QKV, ATTENTION_QKV, FINAL_LAYER, GATED_MLP, embedder, feed_forward
from convert.models.workflow import FLUX2_VAE, FLUX_VAE, Workflow
from readers.tensors.dtypes import Array

_ATTENTIONS = ("img_attn", "txt_attn")
_MLPS = ("img_mlp", "txt_mlp")
_NORMS = plain("norm.query_norm", "norm.key_norm")
_LAST = ("final_layer.linear", "final_layer.adaLN_modulation.1")
SCALES = ((r"\.scale$", ".weight"),)
NORMS_AS_SCALES = r"\.(query|key)_norm\.weight$", r".\1_norm.scale"


def embedders(*names: str) -> Names:
    return under(names, "in_layer", "out_layer")


def _double(mlp: Names = ("0", "2")) -> Names:
    return under(_ATTENTIONS, "qkv", "proj") + under(_MLPS, *mlp)


def _blocks(found: Census, double: Names, single: Names, least_single: int = 1) -> Expected:
    yield from under(found.blocks("double_blocks"), *double, *under(_ATTENTIONS, *_NORMS))
    yield from under(found.blocks("single_blocks", least_single), *single, *_NORMS)


def modulated(found: Census, mlp: Names = ("0", "2"), least_single: int = 1) -> Expected:
    double = biased(*_double(mlp), "img_mod.lin", "txt_mod.lin")
    yield from _blocks(found, double, biased("linear1", "linear2", "modulation.lin"), least_single)
    yield from biased(*embedders("time_in"), *_LAST)
    yield from found.all_or_none(*biased(*embedders("guidance_in")))


def _longcat(found: Census) -> Expected:
    yield from biased("img_in", "txt_in")
    yield from modulated(found)


def _flux(found: Census) -> Expected:
    yield from _longcat(found)
    yield from biased(*embedders("vector_in"))


def _ovis(found: Census) -> Expected:
    yield from biased("img_in", "txt_in") + plain("txt_norm")
    yield from modulated(found, GATED_MLP)


def _with_shared_modulation(found: Census) -> Expected:
    yield from plain("img_in", "txt_in", *_LAST, "single_stream_modulation.lin")
    yield from plain("double_stream_modulation_img.lin", "double_stream_modulation_txt.lin")
    yield from _blocks(found, plain(*_double()), plain("linear1", "linear2"))


def _flux2(found: Census) -> Expected:
    yield from _with_shared_modulation(found)
    yield from plain(*embedders("time_in")) + found.all_or_none(*plain(*embedders("guidance_in")))


def _sefi(found: Census) -> Expected:
    yield from _with_shared_modulation(found)
    yield from under(under("dual_time_embed", "semantic_embedder", "texture_embedder"), *plain("linear_1", "linear_2"))


def _with_approximator(found: Census) -> Expected:
    yield from biased("txt_in", "distilled_guidance_layer.in_proj", "distilled_guidance_layer.out_proj")
    yield from under(found.blocks("distilled_guidance_layer.layers", 5), *biased("in_layer", "out_layer"))
    yield from plain(*found.blocks("distilled_guidance_layer.norms", 5))
    yield from _blocks(found, biased(*_double()), biased("linear1", "linear2"))


def _chroma(found: Census) -> Expected:
    yield from biased("img_in", "final_layer.linear")
    yield from _with_approximator(found)


def _radiance(found: Census) -> Expected:
    yield from biased("img_in_patch", "nerf_image_embedder.embedder.0", "nerf_final_layer_conv.conv")
    yield from plain("nerf_final_layer_conv.norm")
    yield from under(found.blocks("nerf_blocks", 4), *biased("param_generator"), *plain("norm"))
    yield from _with_approximator(found)


def _controlnet(found: Census) -> Expected:
    blocks = found.blocks("double_blocks")
    yield from biased("img_in", "txt_in", "pos_embed_input", *embedders("time_in", "vector_in"))
    yield from found.all_or_none(*biased(*embedders("guidance_in")))
    yield from under(blocks, *biased(*_double(), "img_mod.lin", "txt_mod.lin"), *under(_ATTENTIONS, *_NORMS))
    yield from biased(*found.blocks("controlnet_blocks", len(blocks)))
    yield from biased(*(f"input_hint_block.{number}" for number in range(0, 16, 2)))


def _anatomy(expected: Callable[[Census], Expected], extras: Names = (), respellings: Respellings = ()) -> Anatomy:
    return Anatomy(expected, "txt_in.weight", r"double_blocks\.\d+", extras, respellings + SCALES)


_DOUBLE = "transformer_blocks.{}", "double_blocks.{}"
_SINGLE = "single_transformer_blocks.{}", "single_blocks.{}"
_INPUTS = Rename("context_embedder", "txt_in"), Rename("x_embedder", "img_in")
_JOINT_ATTENTION = within(
    *_DOUBLE,
    Fuse(ATTENTION_QKV, "img_attn.qkv"),
    Fuse(ADDED_QKV, "txt_attn.qkv"),
    Rename("attn.norm_q.weight", "img_attn.norm.query_norm.scale"),
    Rename("attn.norm_k.weight", "img_attn.norm.key_norm.scale"),
    Rename("attn.norm_added_q.weight", "txt_attn.norm.query_norm.scale"),
    Rename("attn.norm_added_k.weight", "txt_attn.norm.key_norm.scale"),
    Rename("attn.to_out.0", "img_attn.proj"),
    Rename("attn.to_add_out", "txt_attn.proj"),
)
_SINGLE_NORMS = within(
    *_SINGLE,
    Rename("attn.norm_q.weight", "norm.query_norm.scale"),
    Rename("attn.norm_k.weight", "norm.key_norm.scale"),
)
SINGLE_PROJECTIONS = Fuse((*ATTENTION_QKV, "proj_mlp"), "linear1", shares=(1, 1, 1, 4)), Rename("proj_out", "linear2")
_FLUX1_BLOCKS = (
    *_JOINT_ATTENTION,
    *within(*_DOUBLE, *feed_forward("ff", "img_mlp"), *feed_forward("ff_context", "txt_mlp")),
    *within(*_SINGLE, *SINGLE_PROJECTIONS),
    *_SINGLE_NORMS,
)
_FLUX1_MODULATIONS = (
    *within(*_DOUBLE, Rename("norm1.linear", "img_mod.lin"), Rename("norm1_context.linear", "txt_mod.lin")),
    *within(*_SINGLE, Rename("norm.linear", "modulation.lin")),
)


def embedder_rows(old: str, new: str) -> list[Row]:
    return embedder(old, new, "in_layer", "out_layer")


def _flux1_table(shapes: Shapes) -> NameTable:
    return NameTable(
        *embedder_rows("time_text_embed.timestep_embedder", "time_in"),
        *embedder_rows("time_text_embed.text_embedder", "vector_in"),
        *embedder_rows("time_text_embed.guidance_embedder", "guidance_in"),
        *_INPUTS,
        *_FLUX1_BLOCKS,
        *_FLUX1_MODULATIONS,
        *FINAL_LAYER,
    )


def _longcat_table(shapes: Shapes) -> NameTable:
    time = embedder_rows("time_embed.timestep_embedder", "time_in")
    return NameTable(*time, *_INPUTS, *_FLUX1_BLOCKS, *_FLUX1_MODULATIONS, *FINAL_LAYER)


def _ovis_table(shapes: Shapes) -> NameTable:
    """diffusers has each gate in one matrix with its layer, as Ovis itself has only in the single blocks."""
    gated = Split("net.0.proj", ("up_proj", "gate_proj")), Rename("net.2", "down_proj")
    single = Fuse((*ATTENTION_QKV, "proj_mlp"), "linear1", shares=(1, 1, 1, 8)), Rename("proj_out", "linear2")
    return NameTable(
        *embedder_rows("timestep_embedder", "time_in"),
        Rename("context_embedder_norm", "txt_norm"),
        *_INPUTS,
        *_JOINT_ATTENTION,
        *within(*_DOUBLE, *within("ff", "img_mlp", *gated), *within("ff_context", "txt_mlp", *gated)),
        *within(*_SINGLE, *single),
        *_SINGLE_NORMS,
        *_FLUX1_MODULATIONS,
        *FINAL_LAYER,
    )


def _chroma_table(shapes: Shapes) -> NameTable:
    """One small network gives every block's modulation."""
    guidance = (
        *kept("in_proj", "out_proj"),
        *embedder_rows("layers.{}", "layers.{}"),
        Rename("norms.{}.weight", "norms.{}.scale"),
    )
    return NameTable(
        *within("distilled_guidance_layer", "distilled_guidance_layer", *guidance),
        *_INPUTS,
        *_FLUX1_BLOCKS,
        Rename("proj_out", "final_layer.linear"),
    )


def _flux2_table(shapes: Shapes) -> NameTable:
    modulations = "double_stream_modulation_img", "double_stream_modulation_txt", "single_stream_modulation"
    return NameTable(
        *embedder_rows("time_guidance_embed.timestep_embedder", "time_in"),
        *embedder_rows("time_guidance_embed.guidance_embedder", "guidance_in"),
        *(Rename(f"{name}.linear", f"{name}.lin") for name in modulations),
        *_INPUTS,
        *_JOINT_ATTENTION,
        *within(
            *_DOUBLE,
            Rename("ff.linear_in", "img_mlp.0"),
            Rename("ff.linear_out", "img_mlp.2"),
            Rename("ff_context.linear_in", "txt_mlp.0"),
            Rename("ff_context.linear_out", "txt_mlp.2"),
        ),
        *within(*_SINGLE, Rename("attn.to_qkv_mlp_proj", "linear1"), Rename("attn.to_out", "linear2")),
        *_SINGLE_NORMS,
        *FINAL_LAYER,
    )


MODULATIONS = (
    r"double_blocks\.\d+\.(img|txt)_mod\.lin|single_blocks\.\d+\.modulation\.lin|final_layer\.adaLN_modulation\.1"
)


def of_time(model: Embedder) -> Array:
    return model.of_scalar(embedders("time_in"), 1000 * model.sigma)


def with_guidance(model: Embedder, vector: Array) -> Array:
    if not model.has("guidance_in.in_layer.weight"):
        return vector
    return added(vector, model.of_scalar(embedders("guidance_in"), 1000 * model.guidance()))


def _flux_curve(model: Embedder) -> Array:
    return silu(added(with_guidance(model, of_time(model)), model.of_text(embedders("vector_in"))))


def _longcat_curve(model: Embedder) -> Array:
    return silu(with_guidance(model, of_time(model)))


_XLABS_LAYERS = {
    "qkv_lora1": "img_attn.qkv",
    "proj_lora1": "img_attn.proj",
    "qkv_lora2": "txt_attn.qkv",
    "proj_lora2": "txt_attn.proj",
    "qkv_lora": "linear1_qkv",
    "proj_lora": "linear2",
}
_XLABS = tuple(
    (rf"^((?:double|single)_blocks\.\d+)\.processor\.{theirs}\.(down|up)\.weight\Z", rf"\1.{ours}.lora_\2.weight")
    for theirs, ours in _XLABS_LAYERS.items()
)
_SINGLE_BLOCKS = "single_transformer_blocks."
_CHROMA = Workflow(
    "chroma", (T5_XXL,), FLUX_VAE, (0, 3, 31), vae_prefix="first_stage_model.", encoder_prefix="cond_stage_model."
)
_HEADS_OF_128 = Support(head_width=128)
_PLAIN_INPUT = takes("img_in.weight", 64)
# ComfyUI saves every norm's values as a weight. stable-diffusion.cpp renames only those of the attention.
_CHROMA_NORMS = r"^(distilled_guidance_layer\.norms\.\d+|nerf_\w+(\.\d+)?\.norm)\.weight$", r"\1.scale"

FLUX1 = Family(
    "Flux 1",
    (
        Sign("double_blocks.", without=("latent_in.", "ip_adapter_proj_model.")),  # not Hunyuan 3D or an IP-Adapter
        Sign(_SINGLE_BLOCKS, "x_embedder.weight", "time_text_embed.text_embedder.", translation=_flux1_table),
        # A piece of one. Each look-alike has a timestep embedder of its own.
        Sign(_SINGLE_BLOCKS, "x_embedder.weight", without=("time", "t_"), translation=_flux1_table),
    ),
    _anatomy(_flux),
    memory=(MemoryUse(factor=3.1),),
    instead_of=(SD3,),  # under diffusers' names, a LoRA's double blocks look like its, or Qwen-Image's
    loras=Loras(
        (LoraSign(r"^(double_blocks|single_blocks|single_transformer_blocks)_"),),
        "FluxTransformer2DModel",
        _flux1_table,
        kohya_loads=True,
        other_keys=_XLABS,
    ),
    label="flux",
    workflows=(Workflow("flux", (CLIP_L, T5_XXL), FLUX_VAE),),
    configuration=Configuration({"axes_dims_rope": [16, 56, 56]}),
    is_found_without_label=True,
    sdcpp=Support(head_width=128, limits=(takes("img_in.weight", 64, 128, 196, 384),)),
    comfyui=Support(head_width=128, reads_untranslated=True),
    needs=("vae", "clip_l", "t5xxl"),
    latent_channels=(16,),
    encoders=ANY_T5,
    flags=(
        Flag("-i IMAGE --mask MASK", Sign(input_size=InputSize("img_in.weight", 384))),
        Flag("--control-image IMAGE", Sign(input_size=InputSize("img_in.weight", 128))),
    ),
    time_fed=(TimeFed(MODULATIONS, _flux_curve),),
    sensitivities={  # docs/fit-method.md derives these
        r"double_blocks\.0\.": 3.7,
        r"double_blocks\.[12]\.": 1.4,
        r"double_blocks\.": 0.7,
        r"single_blocks\.([0-5]|3[67])\.": 0.8,
        r"single_blocks\.(2[6-9]|3[01])\.": 1.4,
        r"single_blocks\.3[2-5]\.": 3.4,
        r"single_blocks\.": 0.6,
    },
    # A single block has its attention and its feed-forward in the same two matrices.
    roles={
        r"single_blocks\.\d+\.linear1$|to_qkv_mlp_proj$": (Role.FEED_FORWARD_IN, Role.FUSED_QKV),
        r"single_blocks\.\d+\.linear2$": (Role.ATTENTION_OUT, Role.FEED_FORWARD_OUT),
        r"single_transformer_blocks\.\d+\.proj_out$": (Role.ATTENTION_OUT, Role.FEED_FORWARD_OUT),
    },
)
LONGCAT = FLUX1.variant(
    "LongCat",
    (
        Sign("double_blocks.", input_size=InputSize("txt_in.weight", 3584)),
        Sign(
            *(_SINGLE_BLOCKS, "x_embedder.weight", "time_embed.timestep_embedder."),
            input_size=InputSize("context_embedder.weight", 3584),
            translation=_longcat_table,
        ),
    ),
    memory=(MemoryUse(factor=2.5),),
    anatomy=_anatomy(_longcat),
    workflows=(Workflow("longcat_image", (QWEN25_7B,), FLUX_VAE, (0, 16, 0)),),
    time_fed=(TimeFed(MODULATIONS, _longcat_curve),),
    sensitivities={},
    sdcpp=Support(head_width=128, limits=(_PLAIN_INPUT,)),
    comfyui=Support(head_width=128, respellings=SCALES),
    needs=("vae", "llm"),
    encoders=(QWEN2, QWEN2_VL),
    flags=(),
)
CHROMA = FLUX1.variant(
    "Chroma",
    (
        Sign("double_blocks.", "distilled_guidance_layer."),
        Sign(_SINGLE_BLOCKS, "distilled_guidance_layer.", translation=_chroma_table),
    ),
    memory=(MemoryUse(factor=3.2),),
    anatomy=_anatomy(_chroma),
    workflows=(_CHROMA,),
    time_fed=(),
    instead_of=(LONGCAT,),
    loras=Loras((LoraSign(r"^distilled_guidance_layer"),), "ChromaTransformer2DModel", _chroma_table, kohya_loads=True),
    sdcpp=Support(widths={3072}, limits=(_PLAIN_INPUT,), respellings=(_CHROMA_NORMS,)),
    comfyui=Support(widths={3072}, limits=(_PLAIN_INPUT,)),
    needs=("vae", "t5xxl"),
    flags=(),
    unquantized=("distilled_guidance_layer.", "nerf_", "img_in_patch."),
    roles={r"distilled_guidance_layer\.": ()},
)
RADIANCE = CHROMA.variant(
    "Chroma Radiance",
    (Sign("nerf_final_layer_conv."),),
    memory=(MemoryUse(factor=0.044, pixel_stride=1),),
    anatomy=_anatomy(_radiance, extras=("__x0__", "__32x32__", "__sequential__")),
    needs=("t5xxl",),
    workflows=(_CHROMA._replace(vae=None, since=(0, 3, 60)),),
)
FLUX2 = Family(
    "Flux 2",
    (
        Sign("double_stream_modulation_img.lin.weight"),
        Sign(_SINGLE_BLOCKS, "double_stream_modulation_img.linear.", "time_guidance_embed.", translation=_flux2_table),
    ),
    _anatomy(_flux2),
    memory=(MemoryUse(factor=3.1 * 4, at_width=2604, pixel_stride=16),),
    instead_of=(CHROMA,),
    workflows=(
        Workflow("flux2", (QWEN3_4B,), FLUX2_VAE, (0, 9, 2), InputSize("txt_in.weight", 7680)),
        Workflow("flux2", (QWEN3_8B,), FLUX2_VAE, (0, 9, 2), InputSize("txt_in.weight", 12288)),
        Workflow("flux2", (MISTRAL_SMALL,), FLUX2_VAE, (0, 3, 72)),
    ),
    configuration=Configuration({"axes_dims_rope": [32, 32, 32, 32], "rope_theta": 2000, "eps": 1e-6}),
    loras=Loras(
        (
            LoraSign(r"to_qkv_mlp_proj|_linear_(in|out)$|_stream_modulation"),
            LoraSign(r"^double_blocks_\d+_img_attn", (4096, 6144)),
        ),
        "Flux2Transformer2DModel",
        _flux2_table,
    ),
    label="flux",
    is_found_without_label=True,
    sdcpp=Support(head_width=128, limits=(takes("img_in.weight", 128),)),
    comfyui=_HEADS_OF_128,
    latent_channels=(32,),
    unquantized=("single_stream_modulation.", "double_stream_modulation_"),
)
SEFI = FLUX2.variant(
    "SeFi",
    (Sign("dual_time_embed.semantic_embedder.linear_1.weight"),),
    anatomy=_anatomy(_sefi),
    workflows=(),
    label=None,
    sdcpp=Support(head_width=128, limits=(takes("img_in.weight", 144),)),
    comfyui=UNSUPPORTED,
)
OVIS = LONGCAT.variant(
    "Ovis-Image",
    (
        Sign("double_blocks.0.img_mlp.gate_proj.weight"),
        Sign(_SINGLE_BLOCKS, "context_embedder_norm.", "timestep_embedder.", translation=_ovis_table),
    ),
    memory=FLUX1.memory,
    anatomy=_anatomy(_ovis, respellings=((r"^semantic_txt_norm\.", "txt_norm."),)),
    instead_of=(FLUX2,),
    workflows=(Workflow("ovis", (QWEN3_2B,), FLUX_VAE, (0, 4, 0), encoder_prefix=None),),
    sdcpp=Support(
        head_width=128, limits=(_PLAIN_INPUT,), respellings=((r"^(semantic_)?txt_norm\.\w+$", "txt_norm.scale"),)
    ),
    comfyui=Support(head_width=128, respellings=((r"^semantic_txt_norm\.", "txt_norm."),)),
    encoders=(),
)
XLABS_CONTROLNET = Family(
    "XLabs' Flux ControlNet",
    (Sign("input_hint_block.", "double_blocks."),),
    _anatomy(_controlnet),
    kind="controlnet",
    instead_of=(CONTROLNET,),
    sdcpp=UNSUPPORTED,
    comfyui=Support(head_width=128, respellings=(NORMS_AS_SCALES,)),
)
