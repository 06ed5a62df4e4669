"""One row for each kind of model. The first row with a sign that fits decides."""

from dataclasses import replace

from convert.models import diffusers_names, encoder_names
from convert.models.family import Columns, Family, Sign

# Left unquantized in every family: stable-diffusion.cpp's own list, and the names that diffusers gives those layers.
UNQUANTIZED = (
    *("img_in.", "txt_in.", "time_in.", "vector_in.", "guidance_in.", "final_layer.", "x_embedder.", "t_embedder."),
    *("y_embedder.", "pos_embed", "context_embedder.", "time_embed.", "label_emb.", "embedding", "time_text_embed."),
    *("^proj_out.", "^norm_out.", "^proj_in.", "patch_embed", "condition_embedder.", "time_guidance_embed."),
    *("text_projection", "visual_projection"),
)

_COMFY_ONLY = "ComfyUI loads this family; stable-diffusion.cpp does not"
_DIFFUSERS_ONLY = (
    "these are diffusers' names, which neither stable-diffusion.cpp nor ComfyUI-GGUF loads for this family; "
    "convert its single-file release"
)
_UNET_ENDS = ("conv_in.", "conv_out.", "^input_blocks.0.0.", "^out.2.")
_CROSS_KEYS = "attn2.to_k.weight"
_QWEN_BLOCK = "transformer_blocks.0.img_mod.1.weight"
_QWEN_OUTER = ("^transformer_blocks.0.", "^transformer_blocks.59.")
_LUMINA_ENDS = ("cap_embedder.", "context_refiner.", "noise_refiner.")
_LUMINA_TOKENS = ("x_pad_token", "cap_pad_token")
_COSMOS_ENDS = ("p_embedder.", "t_embedding_norm.", "pos_embedder.")

SD1 = Family(
    "SD 1",
    (Sign("input_blocks."), Sign("down_blocks.", "conv_in.", "time_embedding.", translation=diffusers_names.unet)),
    label="sd1",
    needs=("vae", "clip_l"),
    unquantized=_UNET_ENDS,
    is_unet=True,
)
SD2 = replace(
    SD1,
    name="SD 2",
    signs=(
        Sign("input_blocks.", columns=Columns(_CROSS_KEYS, 1024)),
        Sign("down_blocks.", "conv_in.", columns=Columns(_CROSS_KEYS, 1024), translation=diffusers_names.unet),
    ),
)
SDXL = replace(
    SD1,
    name="SDXL",
    signs=(
        Sign("input_blocks.", "label_emb.0.0."),
        Sign("input_blocks.", columns=Columns(_CROSS_KEYS, 2048)),
        Sign("down_blocks.", "add_embedding.linear_1.", translation=diffusers_names.unet),
    ),
    label="sdxl",
    needs=("vae", "clip_l", "clip_g"),
)
HUNYUAN_VIDEO = Family(
    "HunyuanVideo",
    (Sign("txt_in.individual_token_refiner.blocks."),),
    label="hyvid",
    unquantized=("time_r_in.", "byt5_in.", "vision_in."),
    is_video=True,
)
_CHROMA = Family(
    "Chroma",
    (Sign("double_blocks.", "distilled_guidance_layer."),),
    label="flux",
    needs=("vae", "t5xxl"),
    unquantized=("distilled_guidance_layer.", "nerf_", "img_in_patch."),
)
_FLUX2 = Family(
    "Flux 2",
    (Sign("double_stream_modulation_img.lin.weight"),),
    label="flux",
    unquantized=("single_stream_modulation.", "double_stream_modulation_"),
)
_WAN = Family(
    "Wan",
    (
        Sign("blocks.0.cross_attn.norm_k.weight"),
        Sign("blocks.0.self_attn.norm_q.weight", "text_embedding.2.weight", "head.modulation"),
    ),
    label="wan",
    needs=("vae", "t5xxl"),
    unquantized=(
        *("modulation.", "time_projection.", "img_emb.", "^head.", "cond_encoder.", "frame_packer."),
        *("audio_injector.", "casual_audio_encoder.", "trainable_cond_mask."),
    ),
    f32=(
        *(".modulation", "img_emb.emb_pos", ".encoder.padding_tokens", "trainable_cond_mask"),
        *("casual_audio_encoder.weights", "casual_audio_encoder.encoder.conv"),
    ),
    is_video=True,
)


def _untranslated(family: Family, *starts: str) -> Family:
    """A family under diffusers' names, for which we have no table."""
    return replace(family, signs=(Sign(*starts),), label=None, caveat=_DIFFUSERS_ONLY)


FAMILIES = (
    # A ControlNet holds half a UNet, so it goes first.
    Family(
        "ControlNet",
        (Sign("input_hint_block."), Sign("controlnet_cond_embedding.")),
        kind="controlnet",
        unquantized=_UNET_ENDS,
    ),
    Family("ControlNet", (Sign("controlnet_blocks."),), kind="controlnet", caveat=_COMFY_ONLY),
    Family(
        "SD3",
        (
            Sign("joint_blocks."),
            Sign("transformer_blocks.0.attn.add_q_proj.", "pos_embed.proj.", translation=diffusers_names.sd3),
        ),
        label="sd3",
        needs=("vae", "clip_l", "clip_g", "t5xxl"),
    ),
    Family("Lens", (Sign("transformer_blocks.0.attn.norm_added_q.weight", "transformer_blocks.0.img_mlp.w1.weight"),)),
    Family("Mage-Flow", (Sign(_QWEN_BLOCK, columns=Columns("img_in.weight", 128)),), outer_blocks=_QWEN_OUTER),
    Family(
        "Qwen-Image Layered",
        (Sign(_QWEN_BLOCK, "time_text_embed.addition_t_embedding."),),
        label="qwen_image",
        outer_blocks=_QWEN_OUTER,
    ),
    Family(
        "Qwen-Image",
        (Sign(_QWEN_BLOCK), Sign("transformer_blocks.0.attn.norm_added_q.", "transformer_blocks.0.img_mlp.net.0.")),
        label="qwen_image",
        outer_blocks=_QWEN_OUTER,
    ),
    Family(
        "Z-Image", (Sign("cap_embedder.0.weight", "all_x_embedder."),), unquantized=_LUMINA_ENDS, f32=_LUMINA_TOKENS
    ),
    Family(
        "Lumina 2",
        (
            Sign(
                "cap_embedder.1.weight",
                "context_refiner.0.attention.qkv.",
                columns=Columns("cap_embedder.1.weight", 2304),
            ),
        ),
        label="lumina2",
        unquantized=_LUMINA_ENDS,
        f32=_LUMINA_TOKENS,
        caveat=_COMFY_ONLY,
    ),
    Family("Z-Image", (Sign("cap_embedder.0.weight"),), label="lumina2", unquantized=_LUMINA_ENDS, f32=_LUMINA_TOKENS),
    replace(_CHROMA, name="Chroma Radiance", signs=(Sign("nerf_final_layer_conv."),), needs=("t5xxl",)),
    Family("Ovis-Image", (Sign("double_blocks.0.img_mlp.gate_proj.weight"),), label="flux"),
    HUNYUAN_VIDEO,
    Family(
        "LTX",
        (Sign("adaln_single.emb.timestep_embedder."),),
        label="ltxv",
        unquantized=("adaln_single.", "caption_projection.", "patchify_proj.", "proj_out."),
        f32=("scale_shift_table",),
        is_video=True,
    ),
    Family(
        "SVD",
        (Sign("input_blocks.8.0.time_mixer.mix_factor"),),
        needs=("vae",),
        unquantized=_UNET_ENDS,
        is_unet=True,
        is_video=True,
    ),
    Family(
        "Anima",
        (Sign("llm_adapter.blocks.0.cross_attn.q_proj.weight"),),
        label="cosmos",
        unquantized=_COSMOS_ENDS,
        f32=("pos_embedder",),
    ),
    Family(
        "ERNIE-Image",
        (Sign("layers.0.adaLN_sa_ln.weight"),),
        unquantized=("text_proj.", "final_norm.", "final_linear.", "^adaLN_modulation."),
    ),
    Family(
        "Krea2",
        (Sign("txtfusion.projector.weight"), Sign("text_fusion.projector.weight")),
        unquantized=("^first.", "^last.", "^tmlp.", "^tproj.", "^txtmlp.", "time_mod_proj.", "projector."),
    ),
    Family(
        "HiDream-O1",
        (Sign("x_embedder.proj1.weight", "language_model.layers.0.self_attn.q_proj."),),
        needs=(),
        unquantized=("t_embedder1.", "final_layer2."),
        keeps_prefix=True,
    ),
    Family(
        "MiniMax-H3",
        (Sign("video_patch_proj.weight", "audio_patch_proj.weight"),),
        unquantized=("_patch_proj.", "condition_proj.", "time_embedder."),
        is_video=True,
    ),
    Family(
        "Ideogram 4",
        (Sign("embed_image_indicator.weight"),),
        unquantized=("^input_proj.", "llm_cond_proj.", "^adaln_proj.", "embed_image_indicator."),
    ),
    Family("PiD", (Sign("net.lq_proj.latent_proj.0.weight"),), unquantized=("_embedder.", "lq_proj.")),
    Family(
        "MiniT2I",
        (Sign("net.img_embedder.proj1.weight"),),
        needs=("t5xxl",),
        unquantized=("_embedder.",),
        keeps_prefix=True,
    ),
    Family(
        "LingBot-Video", (Sign("patch_embedder.weight"),), unquantized=("_embedder.", "time_modulation."), is_video=True
    ),
    replace(_FLUX2, name="SeFi", signs=(Sign("dual_time_embed.semantic_embedder.linear_1.weight"),), label=None),
    Family(
        "Boogu",
        (Sign("double_stream_layers.0.img_instruct_attn.processor.img_to_q."),),
        unquantized=("time_caption_embed.",),
    ),
    _WAN,
    _untranslated(_WAN, "blocks.0.attn2.norm_k.weight", "condition_embedder."),
    Family(
        "AuraFlow",
        (Sign("double_layers.3.modX.1.weight"),),
        label="aura",
        unquantized=("init_x_linear.", "^modF.1.", "^cond_seq_linear.", "^final_linear."),
        caveat=_COMFY_ONLY,
    ),
    Family(
        "HiDream-I1",
        (Sign("caption_projection.0.linear.weight", "double_stream_blocks.0.block.ff_i."),),
        label="hidream",
        unquantized=("p_embedder.", "caption_projection."),
        f32=(".ff_i.gate.weight",),
        caveat=_COMFY_ONLY,
    ),
    Family(
        "Cosmos",
        (Sign("blocks.0.mlp.layer1.weight", "blocks.0.adaln_modulation_cross_attn.1."),),
        label="cosmos",
        unquantized=_COSMOS_ENDS,
        f32=("pos_embedder",),
        caveat=_COMFY_ONLY,
    ),
    _FLUX2,
    _untranslated(_FLUX2, "double_stream_modulation_img.linear.weight"),
    _CHROMA,
    _untranslated(_CHROMA, "single_transformer_blocks.", "distilled_guidance_layer."),
    Family(
        "LongCat",
        (
            Sign("double_blocks.", columns=Columns("txt_in.weight", 3584)),
            Sign(
                "single_transformer_blocks.",
                "x_embedder.weight",
                columns=Columns("context_embedder.weight", 3584),
                translation=diffusers_names.flux,
            ),
        ),
        label="flux",
    ),
    Family(
        "Flux 1",
        (
            Sign("double_blocks."),
            Sign("single_transformer_blocks.", "x_embedder.weight", translation=diffusers_names.flux),
        ),
        label="flux",
        needs=("vae", "clip_l", "t5xxl"),
    ),
    SDXL,
    SD2,
    SD1,
    Family(
        "VAE",
        (
            Sign("decoder.conv_in.", "decoder.conv_out."),
            Sign("decoder.conv_in.", "encoder.conv_in."),
            Sign("decoder.conv1.", "decoder.upsamples."),
        ),
        kind="vae",
    ),
    Family(
        "CLIP",
        (
            Sign("text_model.embeddings.token_embedding.weight"),
            Sign(
                "embeddings.token_embedding.weight",
                "encoder.layers.0.self_attn.",
                translation=encoder_names.headless_clip,
            ),
        ),
        kind="clip",
    ),
    Family(
        "OpenCLIP",
        (Sign("token_embedding.weight", "transformer.resblocks.", translation=encoder_names.open_clip),),
        kind="clip",
    ),
    Family("CLIP vision", (Sign("vision_model.embeddings.class_embedding"),), kind="clip_vision"),
    Family(
        "T5",
        (Sign("encoder.block.0.layer.0.SelfAttention.", "decoder.block."),),
        kind="t5xxl",
        label="t5",
        has_decoder=True,
    ),
    Family("T5 encoder", (Sign("encoder.block.0.layer.0.SelfAttention."),), kind="t5xxl", label="t5encoder"),
    Family("ESRGAN", (Sign("conv_first.", "body.0.rdb1."), Sign("model.0.", "model.1.sub.0.RDB1.")), kind="upscaler"),
)

# These are told by the form of all their names, in `recognise`.
LORA = Family("LoRA", kind="lora")
EMBEDDING = Family("textual-inversion embedding", kind="embedding")
LLAMA_CPP = Family("llama.cpp model", kind="llama.cpp")
COMPONENTS = Family("components without a diffusion model", kind="components")
