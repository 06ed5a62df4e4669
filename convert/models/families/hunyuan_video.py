"""HunyuanVideo, its version 1.5 and HunyuanImage 2.1, which the loaders run on Flux's modules."""

from convert.models.anatomy import Anatomy, Census, Expected, Shapes, biased, under
from convert.models.configuration import Configuration
from convert.models.families.clip import CLIP_L
from convert.models.families.flux import (
    FLUX2,
    MODULATIONS,
    NORMS_AS_SCALES,
    SCALES,
    SINGLE_PROJECTIONS,
    embedder_rows,
    embedders,
    modulated,
    of_time,
    with_guidance,
)
from convert.models.families.language_models import LLAMA_8B, QWEN25_7B
from convert.models.families.t5 import BYT5
from convert.models.family import Family, Loras, LoraSign, Sign, Support
from convert.models.memory import MemoryUse
from convert.models.name_table import Fuse, NameTable, Rename, Row, kept, within
from convert.models.time_curve import Embedder, TimeFed, added, silu
from convert.models.usual_names import ADDED_QKV, ATTENTION_QKV, FINAL_LAYER, embedder, feed_forward
from convert.models.workflow import HUNYUAN_VAE, Vae, Workflow
from readers.tensors.dtypes import Array


def _hunyuan(found: Census) -> Expected:
    yield from biased("img_in.proj", "txt_in.input_embedder", *embedders("txt_in.t_embedder", "txt_in.c_embedder"))
    refiner = biased("adaLN_modulation.1", "norm1", "norm2", "self_attn.qkv", "self_attn.proj", "mlp.0", "mlp.2")
    yield from under(found.blocks("txt_in.individual_token_refiner.blocks", 2), *refiner)
    yield from modulated(found, least_single=0)
    yield from found.all_or_none(*biased(*embedders("vector_in")))
    yield from found.all_or_none(*biased(*embedders("time_r_in")))
    yield from found.all_or_none(*under("byt5_in", *biased("layernorm", "fc1", "fc2", "fc3")))
    yield from found.all_or_none(*under("vision_in.proj", *biased("0", "1", "3", "4")))


# From Tencent's names to Flux's, as both loaders turn them.
_IN_BLOCKS = (
    (r"_attn_(qkv|proj)\.", r"_attn.\1."),
    (r"(mod|modulation)\.linear\.", r"\1.lin."),
    (r"mlp\.fc1\.", "mlp.0."),
    (r"mlp\.fc2\.", "mlp.2."),
)
_NORMS_AND_EMBEDDERS = (
    (r"_attn_([qk])_norm\.", r"_attn.\1_norm."),
    (r"\.q_norm\.", ".norm.query_norm."),
    (r"\.k_norm\.", ".norm.key_norm."),
    (r"(_in|t_embedder)\.mlp\.0\.|(c_embedder)\.linear_1\.", r"\1\2.in_layer."),
    (r"(_in|t_embedder)\.mlp\.2\.|(c_embedder)\.linear_2\.", r"\1\2.out_layer."),
)
# The loaders rename these as they build the model, and ComfyUI finds a LoRA's layers only under the new names.
_ONCE_LOADED = NameTable(
    *(
        Rename(f"{module}.mlp.{number}", f"{module}.{layer}")
        for module in ("time_in", "time_r_in", "guidance_in", "txt_in.t_embedder")
        for number, layer in ((0, "in_layer"), (2, "out_layer"))
    ),
    *embedder_rows("txt_in.c_embedder", "txt_in.c_embedder"),
)
_TEXT_REFINER = (
    Rename("proj_in", "input_embedder"),
    *embedder("time_text_embed.timestep_embedder", "t_embedder.mlp"),
    Rename("time_text_embed.text_embedder", "c_embedder"),
    *within(
        "token_refiner.refiner_blocks.{}",
        "individual_token_refiner.blocks.{}",
        *kept("norm1", "norm2"),
        Fuse(ATTENTION_QKV, "self_attn_qkv"),
        Rename("attn.to_out.0", "self_attn_proj"),
        *feed_forward("ff", "mlp", "fc1", "fc2"),
        Rename("norm_out.linear", "adaLN_modulation.1"),
    ),
)


_GLYPHS = Rename("norm", "layernorm"), *(Rename(f"linear_{number}", f"fc{number}") for number in (1, 2, 3))


def _table(shapes: Shapes) -> NameTable:
    return _with_times("time_text_embed", *embedder_rows("time_text_embed.text_embedder", "vector_in"))


def _table_1_5(shapes: Shapes) -> NameTable:
    vision = Rename("norm_in", "0"), Rename("linear_1", "1"), Rename("linear_2", "3"), Rename("norm_out", "4")
    return _with_times(
        "time_embed",
        *within("context_embedder_2", "byt5_in", *_GLYPHS),
        *within("image_embedder", "vision_in.proj", *vision),
        Rename("cond_type_embed", "cond_type_embedding"),
    )


def _image_table(shapes: Shapes) -> NameTable:
    return _with_times("time_guidance_embed", *within("context_embedder_2", "byt5_in", *_GLYPHS))


def _with_times(times: str, *own: Row) -> NameTable:
    """`times` is diffusers' module for the embedders of scalars, which each of these models calls otherwise."""
    return NameTable(
        *own,
        Rename("x_embedder.proj", "img_in.proj"),
        *within("context_embedder", "txt_in", *_TEXT_REFINER),
        *embedder(f"{times}.timestep_embedder", "time_in.mlp"),
        *embedder(f"{times}.timestep_embedder_r", "time_r_in.mlp"),
        *embedder(f"{times}.guidance_embedder", "guidance_in.mlp"),
        *within(
            "transformer_blocks.{}",
            "double_blocks.{}",
            Rename("norm1.linear", "img_mod.linear"),
            Rename("norm1_context.linear", "txt_mod.linear"),
            Fuse(ATTENTION_QKV, "img_attn_qkv"),
            Fuse(ADDED_QKV, "txt_attn_qkv"),
            Rename("attn.norm_q", "img_attn_q_norm"),
            Rename("attn.norm_k", "img_attn_k_norm"),
            Rename("attn.norm_added_q", "txt_attn_q_norm"),
            Rename("attn.norm_added_k", "txt_attn_k_norm"),
            Rename("attn.to_out.0", "img_attn_proj"),
            Rename("attn.to_add_out", "txt_attn_proj"),
            *feed_forward("ff", "img_mlp", "fc1", "fc2"),
            *feed_forward("ff_context", "txt_mlp", "fc1", "fc2"),
        ),
        *within(
            "single_transformer_blocks.{}",
            "single_blocks.{}",
            Rename("norm.linear", "modulation.linear"),
            *SINGLE_PROJECTIONS,
            Rename("attn.norm_q", "q_norm"),
            Rename("attn.norm_k", "k_norm"),
        ),
        *FINAL_LAYER,
    )


def _curve(model: Embedder) -> Array:
    vector = of_time(model)
    if model.has("time_r_in.in_layer.weight"):
        added(vector, model.of_scalar(embedders("time_r_in"), 1000 * model.next_sigma()))
        if not model.has("vision_in.proj.0.weight"):  # HunyuanImage takes the mean of the two
            vector /= 2
    if model.has("vector_in.in_layer.weight"):
        added(vector, model.of_text(embedders("vector_in")))
    return silu(with_guidance(model, vector))


_REFINER = "txt_in.individual_token_refiner.blocks."
_DIFFUSERS = ("single_transformer_blocks.", "context_embedder.token_refiner.", "time_text_embed.text_embedder.")

HUNYUAN_VIDEO = Family(
    "HunyuanVideo",
    (Sign(_REFINER), Sign(*_DIFFUSERS, translation=_table)),
    Anatomy(
        _hunyuan,
        "img_in.proj.bias",
        r"double_blocks\.\d+",
        extras=("cond_type_embedding",),
        respellings=_IN_BLOCKS + _NORMS_AND_EMBEDDERS + SCALES,
    ),
    memory=(MemoryUse(factor=1.8, pixels=(848, 480), frames=73),),
    instead_of=(FLUX2,),
    loras=Loras(
        (LoraSign(r"token_refiner|(img|txt)_mlp_fc[12]$|_mod_linear$"),),
        "HunyuanVideoTransformer3DModel",
        _table,
        once_loaded=_ONCE_LOADED,
    ),
    label="hyvid",
    workflows=(Workflow("hunyuan_video", (CLIP_L, LLAMA_8B), HUNYUAN_VAE),),
    configuration=Configuration({"rope_theta": 256, "rope_axes_dim": [16, 56, 56], "qk_norm": "rms_norm"}),
    sdcpp=Support(refusal="of this family it has the text encoders and the VAE of HunyuanVideo 1.5 only"),
    comfyui=Support(head_width=128),
    may_have=("clip_l", "t5xxl"),
    importance_names=_IN_BLOCKS,
    unquantized=("time_r_in.", "byt5_in.", "vision_in."),
    f32=("cond_type_embedding.",),
    time_fed=(TimeFed(MODULATIONS, _curve),),
    is_video=True,
)
HUNYUAN_IMAGE = HUNYUAN_VIDEO.variant(
    "HunyuanImage 2.1",
    (
        Sign(_REFINER, "byt5_in.", "single_blocks."),
        Sign(
            "context_embedder.token_refiner.", "context_embedder_2.", "time_guidance_embed.", translation=_image_table
        ),
    ),
    configuration=Configuration({"rope_theta": 256, "rope_axes_dim": [64, 64], "qk_norm": "rms_norm"}),
    workflows=(Workflow("hunyuan_image", (QWEN25_7B, BYT5), Vae("HunyuanImage 2.1's VAE", 64), (0, 3, 58)),),
    needs=("vae", "llm", "t5xxl"),
    memory=(MemoryUse(factor=8.7, pixels=(2048, 2048), pixel_stride=32),),
    is_video=False,
)
HUNYUAN_VIDEO_1_5 = HUNYUAN_VIDEO.variant(
    "HunyuanVideo 1.5",
    (
        Sign(_REFINER, "byt5_in.", "cond_type_embedding."),
        Sign("context_embedder.token_refiner.", "cond_type_embed.", "time_embed.", translation=_table_1_5),
    ),
    instead_of=(HUNYUAN_IMAGE,),
    memory=(MemoryUse(factor=4, pixels=(848, 480), frames=73, pixel_stride=16),),
    sdcpp=Support(widths={2048}, respellings=(NORMS_AS_SCALES,)),
    needs=("vae", "llm", "t5xxl"),
    workflows=(Workflow("hunyuan_video_15", (QWEN25_7B, BYT5), Vae("HunyuanVideo 1.5's VAE", 32), (0, 3, 72)),),
)
