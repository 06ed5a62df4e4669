"""One row for each kind of diffusion model. The first row with a sign that fits decides."""

from dataclasses import replace

from convert.models.anatomies import convolutional, flux, pictures, video
from convert.models.diffusers import signs as diffusers
from convert.models.family import UNSUPPORTED, Columns, Family, Flag, Sign, Support, at_least, only, wide, with_heads_of
from convert.models.parts import TEKKEN

# Left unquantized in every family: stable-diffusion.cpp's own list, and the names that diffusers gives those layers.
UNQUANTIZED = (
    *("img_in.", "txt_in.", "time_in.", "vector_in.", "guidance_in.", "final_layer.", "x_embedder.", "t_embedder."),
    *("y_embedder.", "pos_embed", "context_embedder.", "time_embed.", "label_emb.", "embedding", "time_text_embed."),
    *("^proj_out.", "^norm_out.", "^proj_in.", "patch_embed", "condition_embedder.", "time_guidance_embed."),
    *("text_projection", "visual_projection"),
)

_UNET_ENDS = ("conv_in.", "conv_out.", "^input_blocks.0.0.", "^out.2.")
# diffusers' UNets for video, and those that take no text.
_OTHER_UNETS = (
    *("transformer_in.", "down_blocks.0.motion_modules.", "down_blocks.0.resnets.0.spatial_res_block."),
    "mid_block.attentions.0.group_norm.",
)
_CROSS_KEYS = "attn2.to_k.weight"
_QWEN_BLOCK = "transformer_blocks.0.img_mod.1.weight"
_LUMINA_ENDS = ("cap_embedder.", "context_refiner.", "noise_refiner.")
_KREA_ENDS = ("^first.", "^last.", "^tmlp.", "^tproj.", "^txtmlp.", "time_mod_proj.", "projector.")
_SD3_SIZES = only(*((64 * depth, depth) for depth in range(1, 64)))  # each loader derives one from the other
_HEADS_OF_128 = with_heads_of(128)
_VARIANT = Support(refusal="it has Wan without this variant's modules")

SD1 = Family(
    "SD 1",
    (Sign("input_blocks."), diffusers.SD1.unless(*_OTHER_UNETS)),
    convolutional.UNET,
    label="sd1",
    sdcpp=at_least((320, 16), reads_diffusers=True),
    comfyui=at_least((320, 16), reads_diffusers=True),
    needs=("vae", "clip_l"),
    latent_channels=(4,),
    text_columns=Columns(_CROSS_KEYS, 768),
    flags=(Flag("-i IMAGE --mask MASK", Sign(columns=Columns("input_blocks.0.0.weight", 9))),),
    unquantized=_UNET_ENDS,
    is_unet=True,
)
SD2 = replace(
    SD1,
    name="SD 2",
    text_columns=Columns(_CROSS_KEYS, 1024),
    signs=(Sign("input_blocks.", columns=Columns(_CROSS_KEYS, 1024)), diffusers.SD2.unless(*_OTHER_UNETS)),
)
SDXL = replace(
    SD1,
    name="SDXL",
    signs=(
        Sign("input_blocks.", "label_emb.0.0."),
        Sign("input_blocks.", columns=Columns(_CROSS_KEYS, 2048)),
        diffusers.SDXL.unless(*_OTHER_UNETS),
    ),
    label="sdxl",
    text_columns=None,
    sdcpp=at_least((320, 70), reads_diffusers=True),
    comfyui=at_least((320, 70), (384, 44), reads_diffusers=True),  # the second is the refiner
    needs=("vae", "clip_l", "clip_g"),
)
HUNYUAN_VIDEO = Family(
    "HunyuanVideo",
    (Sign("txt_in.individual_token_refiner.blocks."), diffusers.HUNYUAN_VIDEO),
    flux.HUNYUAN_VIDEO,
    label="hyvid",
    sdcpp=Support(refusal="of this family it has the text encoders and the VAE of HunyuanVideo 1.5 only"),
    comfyui=_HEADS_OF_128,
    may_have=("clip_l", "t5xxl"),
    unquantized=("time_r_in.", "byt5_in.", "vision_in."),
    f32=("cond_type_embedding.",),
    is_video=True,
)
ANIMA = Family(
    "Anima",
    (Sign("llm_adapter.blocks.0.cross_attn.q_proj.weight"),),
    video.ANIMA,
    label="cosmos",
    sdcpp=wide(2048),
    comfyui=only((2048, 28), (5120, 36)),
    latent_channels=(16,),
    encoders=("Qwen3",),
    unquantized=("p_embedder.", "t_embedding_norm.", "pos_embedder."),
    f32=("pos_embedder",),
)
_CONTROLNET = Family(
    "ControlNet",
    (Sign("input_hint_block."), diffusers.CONTROLNET, Sign("controlnet_cond_embedding.")),
    convolutional.CONTROLNET,
    kind="controlnet",
    sdcpp=at_least((320, 7), (320, 34)),
    comfyui=at_least((320, 7), (320, 34), reads_diffusers=True),
    unquantized=_UNET_ENDS,
)
_FLUX1 = Family(
    "Flux 1",
    (
        Sign("double_blocks.", without=("latent_in.", "condition_embedder.")),  # not Hunyuan 3D or JoyImage
        diffusers.FLUX1,
        # A piece of one. Each look-alike has a timestep embedder of its own.
        Sign(
            "single_transformer_blocks.",
            "x_embedder.weight",
            without=("time", "t_"),
            translation=diffusers.FLUX1.translation,
        ),
    ),
    flux.FLUX,
    label="flux",
    sdcpp=_HEADS_OF_128,
    comfyui=replace(_HEADS_OF_128, reads_diffusers=True),
    needs=("vae", "clip_l", "t5xxl"),
    latent_channels=(16,),
    encoders=("T5", "T5 encoder"),
    flags=(
        Flag("-i IMAGE --mask MASK", Sign(columns=Columns("img_in.weight", 384))),
        Flag("--control-image IMAGE", Sign(columns=Columns("img_in.weight", 128))),
    ),
)
_CHROMA = Family(
    "Chroma",
    (Sign("double_blocks.", "distilled_guidance_layer."), diffusers.CHROMA),
    flux.CHROMA,
    label="flux",
    sdcpp=wide(3072),
    comfyui=wide(3072),
    needs=("vae", "t5xxl"),
    latent_channels=(16,),
    encoders=_FLUX1.encoders,
    unquantized=("distilled_guidance_layer.", "nerf_", "img_in_patch."),
)
_FLUX2 = Family(
    "Flux 2",
    (Sign("double_stream_modulation_img.lin.weight"), diffusers.FLUX2),
    flux.FLUX2,
    label="flux",
    sdcpp=_HEADS_OF_128,
    comfyui=_HEADS_OF_128,
    latent_channels=(32,),
    unquantized=("single_stream_modulation.", "double_stream_modulation_"),
)
_QWEN_IMAGE = Family(
    "Qwen-Image",
    (Sign(_QWEN_BLOCK), Sign("transformer_blocks.0.attn.norm_added_q.", "transformer_blocks.0.img_mlp.net.0.")),
    pictures.QWEN_IMAGE,
    label="qwen_image",
    sdcpp=wide(3072),
    comfyui=wide(3072),
    latent_channels=(16,),
    encoders=("Qwen2.5", "Qwen2.5-VL"),
    outer_blocks=("^transformer_blocks.0.", "^transformer_blocks.59."),
)
_Z_IMAGE = Family(
    "Z-Image",
    (diffusers.Z_IMAGE, Sign("cap_embedder.0.weight")),
    pictures.Z_IMAGE,
    label="lumina2",
    sdcpp=_HEADS_OF_128,
    comfyui=replace(wide(3840), reads_diffusers=True),
    latent_channels=(16,),
    encoders=("Qwen3",),
    unquantized=_LUMINA_ENDS,
    f32=("_pad_token",),
)
_LTX = Family(
    "LTX",
    (
        Sign("adaln_single.emb.timestep_embedder.", without=("pos_embed.proj.",)),
        diffusers.LTX.unless("audio_proj_in."),
    ),  # not PixArt or LTX-2
    video.LTX,
    label="ltxv",
    sdcpp=Support(refusal="it has LTX-2, and not the earlier models without audio"),
    comfyui=with_heads_of(32),
    needs=("vae", "t5xxl"),
    may_have=("llm",),
    unquantized=("adaln_single.", "caption_projection.", "patchify_proj.", "proj_out."),
    f32=("scale_shift_table",),
    only_f32=("learnable_registers",),
    is_video=True,
)
_WAN = Family(
    "Wan",
    (
        Sign("blocks.0.cross_attn.norm_k.weight"),
        Sign("blocks.0.self_attn.norm_q.weight", "text_embedding.2.weight", "head.modulation"),
        diffusers.WAN,
    ),
    video.WAN,
    label="wan",
    sdcpp=only((1536, 30), (3072, 30), (5120, 40)),
    comfyui=_HEADS_OF_128,
    needs=("vae", "t5xxl"),
    latent_channels=(16, 48),
    encoders=("UMT5 encoder",),
    flags=(
        Flag("--clip_vision CLIP_VISION -i IMAGE", Sign("img_emb.")),
        Flag("--end-img LAST_IMAGE", Sign("img_emb.emb_pos")),
        # Wan 2.2's pair of models. For text to video, nothing tells them from Wan 2.1.
        Flag(
            "--high-noise-diffusion-model HIGH_NOISE_MODEL -i IMAGE",
            Sign(without=("img_emb.",), columns=Columns("patch_embedding.weight", 36)),
        ),
    ),
    unquantized=(
        *("modulation.", "time_projection.", "img_emb.", "^head.", "cond_encoder.", "frame_packer."),
        *("audio_injector.", "casual_audio_encoder.", "trainable_cond_mask."),
    ),
    f32=(
        *(".modulation", "img_emb.emb_pos", "padding_tokens", "trainable_cond_mask", "motion_encoder."),
        *("casual_audio_encoder.weights", "casual_audio_encoder.encoder.conv"),
    ),
    is_video=True,
)


def _wan_variant(name: str, *modules: str) -> Family:
    """It is told by the first of its own modules."""
    sign = Sign("blocks.0.cross_attn.norm_k.weight", f"{modules[0]}.")
    return replace(_WAN, name=name, signs=(sign,), anatomy=replace(video.WAN, extras=modules), sdcpp=_VARIANT)


FAMILIES = (
    # A ControlNet holds half a UNet, so it goes first.
    _CONTROLNET,
    Family("ControlNet", (Sign("controlnet_blocks."),), kind="controlnet", sdcpp=UNSUPPORTED),
    Family(
        "SD3",
        (Sign("joint_blocks."), diffusers.SD3),
        pictures.SD3,
        label="sd3",
        sdcpp=_SD3_SIZES,
        comfyui=replace(_SD3_SIZES, reads_diffusers=True),
        needs=("vae", "clip_l", "clip_g", "t5xxl"),
        latent_channels=(16,),
        encoders=_FLUX1.encoders,
    ),
    Family(
        "Lens",
        (Sign("transformer_blocks.0.attn.norm_added_q.weight", "transformer_blocks.0.img_mlp.w1.weight"),),
        pictures.LENS,
    ),
    Family(
        "Mage-Flow",
        (Sign(_QWEN_BLOCK, columns=Columns("img_in.weight", 128)),),
        pictures.QWEN_IMAGE,
        sdcpp=only((3072, 12)),
        comfyui=wide(3072),
        outer_blocks=("^transformer_blocks.0.", "^transformer_blocks.11."),
    ),
    replace(
        _QWEN_IMAGE, name="Qwen-Image Layered", signs=(Sign(_QWEN_BLOCK, "time_text_embed.addition_t_embedding."),)
    ),
    _QWEN_IMAGE,
    Family(
        "Boogu",
        (Sign("double_stream_layers.0.img_instruct_attn.processor.img_to_q."),),
        pictures.BOOGU,
        unquantized=("time_caption_embed.", "ref_image_patch_embedder."),
    ),
    Family(
        "Lumina 2",
        (
            Sign(
                "cap_embedder.1.weight",
                "context_refiner.0.attention.qkv.",
                columns=Columns("cap_embedder.1.weight", 2304),
            ),
            Sign("cap_embedder.1.weight", "noise_refiner.0.adaLN_modulation.1."),
            diffusers.LUMINA2,
        ),
        pictures.LUMINA,
        label="lumina2",
        sdcpp=UNSUPPORTED,
        comfyui=wide(2304),
        latent_channels=(16,),
        unquantized=_LUMINA_ENDS,
        f32=_Z_IMAGE.f32,
    ),
    _Z_IMAGE,
    replace(
        _CHROMA,
        name="Chroma Radiance",
        signs=(Sign("nerf_final_layer_conv."),),
        anatomy=flux.RADIANCE,
        needs=("t5xxl",),
    ),
    Family(
        "Ovis-Image",
        (Sign("double_blocks.0.img_mlp.gate_proj.weight"),),
        flux.OVIS,
        label="flux",
        sdcpp=_HEADS_OF_128,
        comfyui=_HEADS_OF_128,
        latent_channels=(16,),
    ),
    replace(
        HUNYUAN_VIDEO,
        name="HunyuanVideo 1.5",
        signs=(Sign("txt_in.individual_token_refiner.blocks.", "byt5_in.", "cond_type_embedding."),),
        sdcpp=_HEADS_OF_128,
        needs=("vae", "llm", "t5xxl"),
    ),
    HUNYUAN_VIDEO,
    replace(
        _LTX,
        name="LTX-2",
        signs=(Sign("adaln_single.emb.timestep_embedder.", "audio_adaln_single."),),
        anatomy=video.LTX2,
        sdcpp=with_heads_of(32),
        needs=("vae", "llm"),
        flags=(Flag("--audio-vae AUDIO_VAE --embeddings-connectors CONNECTORS"),),
    ),
    _LTX,
    Family(
        "SVD",
        (Sign("input_blocks.8.0.time_mixer.mix_factor"),),
        sdcpp=Support(doubt="it detects SVD, and has no conditioning for it"),
        needs=("vae",),
        may_have=("clip_l", "clip_g"),
        latent_channels=(4,),
        unquantized=_UNET_ENDS,
        is_unet=True,
        is_video=True,
    ),
    ANIMA,
    Family(
        "ERNIE-Image",
        (Sign("layers.0.adaLN_sa_ln.weight"),),
        pictures.ERNIE,
        comfyui=only((4096, 36)),
        latent_channels=(32,),
        unquantized=("text_proj.", "final_norm.", "final_linear.", "^adaLN_modulation."),
    ),
    Family(
        "Krea2",
        (Sign("txtfusion.projector.weight"),),
        pictures.KREA,
        unquantized=_KREA_ENDS,
    ),
    Family(
        "Krea2",
        (Sign("text_fusion.projector.weight"),),
        comfyui=Support(refusal="it does not read diffusers' names for this family"),
        unquantized=_KREA_ENDS,
    ),
    Family(
        "HiDream-O1",
        (Sign("x_embedder.proj1.weight", "language_model.layers.0.self_attn.q_proj."),),
        pictures.HIDREAM_O1,
        sdcpp=only((4096, 36)),
        comfyui=only((4096, 36)),
        needs=(),
        unquantized=("t_embedder1.", "final_layer2."),
        keeps_prefix=True,
    ),
    Family(
        "MiniMax-H3",
        (Sign("video_patch_proj.weight", "audio_patch_proj.weight"),),
        video.MINIMAX,
        comfyui=UNSUPPORTED,
        flags=(Flag("--audio-vae AUDIO_VAE"),),
        unquantized=("_patch_proj.", "condition_proj.", "time_embedder."),
        is_video=True,
    ),
    Family(
        "Ideogram 4",
        (Sign("embed_image_indicator.weight"),),
        pictures.IDEOGRAM,
        sdcpp=wide(4608),
        comfyui=wide(4608),
        latent_channels=(32,),
        flags=(Flag("--uncond-diffusion-model UNCOND_MODEL"),),
        unquantized=("^input_proj.", "llm_cond_proj.", "^adaln_proj.", "embed_image_indicator."),
    ),
    Family(
        "PiD",
        (Sign("net.lq_proj.latent_proj.0.weight"),),
        pictures.PID,
        sdcpp=wide(1536),
        comfyui=only((1536, 14)),
        flags=(Flag("--vae-format VAE_FORMAT -r IMAGE"),),
        unquantized=("_embedder.", "lq_proj."),
    ),
    Family(
        "MiniT2I",
        (Sign("net.img_embedder.proj1.weight"),),
        pictures.MINIT2I,
        comfyui=UNSUPPORTED,
        needs=("t5xxl",),
        unquantized=("_embedder.",),
        only_f32=("mask_token",),
        keeps_prefix=True,
    ),
    Family(
        "LingBot-Video",
        (Sign("patch_embedder.weight"),),
        video.LINGBOT,
        comfyui=UNSUPPORTED,
        unquantized=("_embedder.", "time_modulation.", "norm_out_modulation."),
        is_video=True,
    ),
    replace(
        _FLUX2,
        name="SeFi",
        signs=(Sign("dual_time_embed.semantic_embedder.linear_1.weight"),),
        anatomy=flux.SEFI,
        label=None,
        comfyui=UNSUPPORTED,
    ),
    _wan_variant("Wan Animate", "face_adapter", "face_encoder", "motion_encoder", "pose_patch_embedding"),
    _wan_variant(
        "Wan S2V", "casual_audio_encoder", "audio_injector", "cond_encoder", "frame_packer", "trainable_cond_mask"
    ),
    _WAN,
    Family(
        "AuraFlow",
        (Sign("double_layers.3.modX.1.weight"), Sign("double_layers.0.attn.w1q."), diffusers.AURA_FLOW),
        pictures.AURAFLOW,
        label="aura",
        sdcpp=UNSUPPORTED,
        comfyui=replace(wide(3072), reads_diffusers=True),
        needs=("vae", "t5xxl"),
        latent_channels=(4,),
        unquantized=("init_x_linear.", "^modF.1.", "^cond_seq_linear.", "^final_linear."),
    ),
    Family(
        "HiDream-I1",
        (Sign("caption_projection.0.linear.weight", "double_stream_blocks.0.block.ff_i."),),
        pictures.HIDREAM,
        label="hidream",
        sdcpp=UNSUPPORTED,
        comfyui=only((2560, 48)),
        needs=("vae", "clip_l", "clip_g", "t5xxl", "llm"),
        latent_channels=(16,),
        unquantized=("p_embedder.", "caption_projection."),
        f32=(".ff_i.gate.weight",),
    ),
    replace(
        ANIMA,
        name="Cosmos",
        signs=(Sign("blocks.0.mlp.layer1.weight", "blocks.0.adaln_modulation_cross_attn.1."),),
        anatomy=video.COSMOS,
        sdcpp=UNSUPPORTED,
        needs=("vae", "t5xxl"),
        may_have=("llm",),
        encoders=(),
    ),
    _FLUX2,
    _CHROMA,
    Family(
        "LongCat",
        (Sign("double_blocks.", columns=Columns("txt_in.weight", 3584)), diffusers.LONGCAT),
        flux.LONGCAT,
        label="flux",
        sdcpp=_HEADS_OF_128,
        comfyui=_HEADS_OF_128,
        latent_channels=(16,),
        encoders=_QWEN_IMAGE.encoders,
    ),
    _FLUX1,
    SDXL,
    SD2,
    SD1,
)

# These are told by the form of all their names, in `recognise`.
LORA = Family("LoRA", kind="lora")
EMBEDDING = Family("textual-inversion embedding", kind="embedding")
LLAMA_CPP = Family("llama.cpp model", kind="llama.cpp")
REORDERED_MISTRAL = Family("Mistral with llama.cpp's layers", kind=LLAMA_CPP.kind, label="llama", tokenizer=TEKKEN)
COMPONENTS = Family("components without a diffusion model", kind="components")
