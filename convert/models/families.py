"""One row for each kind of model. The first row whose telltales are all present decides.

A telltale is the start of a name, after the component's prefix. The other lists hold parts of names,
where `^` ties one to the start and `$` to the end.
"""

# ruff: noqa: E501  (a row reads best on one line)

from dataclasses import dataclass
from typing import Any

from convert.models.parts import DIFFUSION


@dataclass(frozen=True)
class Family:
    name: str
    telltales: str
    kind: str = DIFFUSION
    label: str | None = None  # general.architecture, where ComfyUI-GGUF has one
    needs: str = "vae llm"  # the other components that it runs with
    unquantized: str = ""  # first, last and conditioning layers: small, and every value passes through them
    f32: str = ""  # used outside a linear layer, where the loaders unpack nothing
    columns: tuple[str, int] | None = None  # a further test: the second size of the tensor whose name ends so
    outer_blocks: str = ""  # raised by the mixes
    layout: str | None = None  # diffusers' names, and the table in `translate` that gives the original ones
    video: bool = False
    as_saved: bool = False  # stable-diffusion.cpp expects the prefix that the file comes with
    caveat: str | None = None


# Left unquantized in every family: stable-diffusion.cpp's own list, and the names that diffusers gives those layers.
UNQUANTIZED = (
    "img_in. txt_in. time_in. vector_in. guidance_in. final_layer. x_embedder. t_embedder. y_embedder. pos_embed "
    "context_embedder. time_embed. label_emb. embedding time_text_embed. ^proj_out. ^norm_out. ^proj_in. "
    "patch_embed condition_embedder. time_guidance_embed. text_projection visual_projection"
)

Traits = dict[str, Any]

_UNET: Traits = {"unquantized": "conv_in. conv_out. ^input_blocks.0.0. ^out.2."}
_SD1: Traits = _UNET | {"label": "sd1", "needs": "vae clip_l"}
_XL: Traits = _UNET | {"label": "sdxl", "needs": "vae clip_l clip_g"}
_FLUX: Traits = {"label": "flux", "needs": "vae clip_l t5xxl"}
_CHROMA: Traits = {
    "label": "flux",
    "needs": "vae t5xxl",
    "unquantized": "distilled_guidance_layer. nerf_ img_in_patch.",
}
_FLUX2: Traits = {"label": "flux", "unquantized": "single_stream_modulation. double_stream_modulation_"}
_HUNYUAN: Traits = {"label": "hyvid", "video": True, "unquantized": "time_r_in. byt5_in. vision_in."}
_LUMINA: Traits = {"unquantized": "cap_embedder. context_refiner. noise_refiner.", "f32": "x_pad_token cap_pad_token"}
_QWEN: Traits = {"outer_blocks": "^transformer_blocks.0. ^transformer_blocks.59."}
_COSMOS: Traits = {"unquantized": "p_embedder. t_embedding_norm. pos_embedder.", "f32": "pos_embedder"}
_WAN: Traits = {
    "needs": "vae t5xxl",
    "video": True,
    "unquantized": "modulation. time_projection. img_emb. ^head. cond_encoder. frame_packer. audio_injector. "
    "casual_audio_encoder. trainable_cond_mask.",
    "f32": ".modulation img_emb.emb_pos .encoder.padding_tokens trainable_cond_mask casual_audio_encoder.weights "
    "casual_audio_encoder.encoder.conv",
}
_LTX: Traits = {
    "label": "ltxv",
    "video": True,
    "unquantized": "adaln_single. caption_projection. patchify_proj. proj_out.",
    "f32": "scale_shift_table",
}
_COMFY_ONLY: Traits = {"caveat": "ComfyUI loads this family; stable-diffusion.cpp does not"}
_DIFFUSERS_ONLY: Traits = {
    "caveat": "these are diffusers' names, which neither stable-diffusion.cpp nor ComfyUI-GGUF loads for this "
    "family; convert its single-file release"
}
_QWEN_BLOCK = "transformer_blocks.0.img_mod.1.weight"
_TO_K = "attn2.to_k.weight"

_ROWS: list[tuple[str, str, Traits]] = [
    # A ControlNet holds half a UNet, so it goes first.
    ("ControlNet", "input_hint_block.", _UNET | {"kind": "controlnet"}),
    ("ControlNet", "controlnet_cond_embedding.", _UNET | {"kind": "controlnet"}),
    ("ControlNet", "controlnet_blocks.", {"kind": "controlnet"} | _COMFY_ONLY),
    ("SD3", "joint_blocks.", {"label": "sd3", "needs": "vae clip_l clip_g t5xxl"}),
    ("Lens", "transformer_blocks.0.attn.norm_added_q.weight transformer_blocks.0.img_mlp.w1.weight", {}),
    ("Mage-Flow", _QWEN_BLOCK, _QWEN | {"columns": ("img_in.weight", 128)}),
    ("Qwen-Image Layered", f"{_QWEN_BLOCK} time_text_embed.addition_t_embedding.", _QWEN | {"label": "qwen_image"}),
    ("Qwen-Image", _QWEN_BLOCK, _QWEN | {"label": "qwen_image"}),
    ("Qwen-Image", "transformer_blocks.0.attn.norm_added_q. transformer_blocks.0.img_mlp.net.0.", _QWEN | {"label": "qwen_image"}),
    ("Z-Image", "cap_embedder.0.weight all_x_embedder.", _LUMINA),
    ("Lumina 2", "cap_embedder.1.weight context_refiner.0.attention.qkv.", _LUMINA | _COMFY_ONLY | {"label": "lumina2", "columns": ("cap_embedder.1.weight", 2304)}),
    ("Z-Image", "cap_embedder.0.weight", _LUMINA | {"label": "lumina2"}),
    ("Lumina 2", "cap_embedder.1.weight context_refiner.0.attention.qkv.", _LUMINA | _COMFY_ONLY | {"label": "lumina2"}),
    ("Chroma Radiance", "nerf_final_layer_conv.", _CHROMA | {"needs": "t5xxl"}),
    ("Ovis-Image", "double_blocks.0.img_mlp.gate_proj.weight", {"label": "flux"}),
    ("HunyuanVideo", "txt_in.individual_token_refiner.blocks.", _HUNYUAN),
    ("LTX", "adaln_single.emb.timestep_embedder.", _LTX),
    ("SVD", "input_blocks.8.0.time_mixer.mix_factor", _UNET | {"needs": "vae", "video": True}),
    ("Anima", "llm_adapter.blocks.0.cross_attn.q_proj.weight", _COSMOS | {"label": "cosmos"}),
    ("ERNIE-Image", "layers.0.adaLN_sa_ln.weight", {"unquantized": "text_proj. final_norm. final_linear. ^adaLN_modulation."}),
    ("Krea2", "txtfusion.projector.weight", {"unquantized": "^first. ^last. ^tmlp. ^tproj. ^txtmlp. projector."}),
    ("Krea2", "text_fusion.projector.weight", {"unquantized": "time_mod_proj. projector."}),
    ("HiDream-O1", "x_embedder.proj1.weight language_model.layers.0.self_attn.q_proj.", {"needs": "", "as_saved": True, "unquantized": "t_embedder1. final_layer2."}),
    ("MiniMax-H3", "video_patch_proj.weight audio_patch_proj.weight", {"video": True, "unquantized": "_patch_proj. condition_proj. time_embedder."}),
    ("Ideogram 4", "embed_image_indicator.weight", {"unquantized": "^input_proj. llm_cond_proj. ^adaln_proj. embed_image_indicator."}),
    ("PiD", "net.lq_proj.latent_proj.0.weight", {"unquantized": "_embedder. lq_proj."}),
    ("MiniT2I", "net.img_embedder.proj1.weight", {"needs": "t5xxl", "as_saved": True, "unquantized": "_embedder."}),
    ("LingBot-Video", "patch_embedder.weight", {"video": True, "unquantized": "_embedder. time_modulation."}),
    ("SeFi", "dual_time_embed.semantic_embedder.linear_1.weight", _FLUX2 | {"label": None}),
    ("Boogu", "double_stream_layers.0.img_instruct_attn.processor.img_to_q.", {"unquantized": "time_caption_embed."}),
    ("Wan", "blocks.0.cross_attn.norm_k.weight", _WAN | {"label": "wan"}),
    ("Wan", "blocks.0.self_attn.norm_q.weight text_embedding.2.weight head.modulation", _WAN | {"label": "wan"}),
    ("Wan", "blocks.0.attn2.norm_k.weight condition_embedder.", _WAN | _DIFFUSERS_ONLY),
    ("AuraFlow", "double_layers.3.modX.1.weight", _COMFY_ONLY | {"label": "aura", "unquantized": "init_x_linear. ^modF.1. ^cond_seq_linear. ^final_linear."}),
    ("HiDream-I1", "caption_projection.0.linear.weight double_stream_blocks.0.block.ff_i.", _COMFY_ONLY | {"label": "hidream", "unquantized": "p_embedder. caption_projection.", "f32": ".ff_i.gate.weight"}),
    ("Cosmos", "blocks.0.mlp.layer1.weight blocks.0.adaln_modulation_cross_attn.1.", _COSMOS | _COMFY_ONLY | {"label": "cosmos"}),
    ("Flux 2", "double_stream_modulation_img.lin.weight", _FLUX2),
    ("Flux 2", "double_stream_modulation_img.linear.weight", _FLUX2 | _DIFFUSERS_ONLY | {"label": None}),
    ("Chroma", "double_blocks. distilled_guidance_layer.", _CHROMA),
    ("Chroma", "single_transformer_blocks. distilled_guidance_layer.", _CHROMA | _DIFFUSERS_ONLY | {"label": None}),
    ("LongCat", "double_blocks.", {"label": "flux", "columns": ("txt_in.weight", 3584)}),
    ("LongCat", "single_transformer_blocks. x_embedder.weight", {"label": "flux", "layout": "flux", "columns": ("context_embedder.weight", 3584)}),
    ("Flux 1", "double_blocks.", _FLUX),
    ("Flux 1", "single_transformer_blocks. x_embedder.weight", _FLUX | {"layout": "flux"}),
    ("SD3", "transformer_blocks.0.attn.add_q_proj. pos_embed.proj.", {"label": "sd3", "needs": "vae clip_l clip_g t5xxl", "layout": "sd3"}),
    ("SDXL", "input_blocks. label_emb.0.0.", _XL),
    ("SDXL", "input_blocks.", _XL | {"columns": (_TO_K, 2048)}),
    ("SDXL", "down_blocks. add_embedding.linear_1.", _XL | {"layout": "unet"}),
    ("SD 2", "input_blocks.", _SD1 | {"columns": (_TO_K, 1024)}),
    ("SD 2", "down_blocks. conv_in.", _SD1 | {"columns": (_TO_K, 1024), "layout": "unet"}),
    ("SD 1", "input_blocks.", _SD1),
    ("SD 1", "down_blocks. conv_in. time_embedding.", _SD1 | {"layout": "unet"}),
    ("VAE", "decoder.conv_in. decoder.conv_out.", {"kind": "vae"}),
    ("VAE", "decoder.conv_in. encoder.conv_in.", {"kind": "vae"}),
    ("VAE", "decoder.conv1. decoder.upsamples.", {"kind": "vae"}),
    ("CLIP", "text_model.embeddings.token_embedding.weight", {"kind": "clip"}),
    ("CLIP", "embeddings.token_embedding.weight encoder.layers.0.self_attn.", {"kind": "clip"}),
    ("OpenCLIP", "token_embedding.weight transformer.resblocks.", {"kind": "clip"}),
    ("CLIP vision", "vision_model.embeddings.class_embedding", {"kind": "clip_vision"}),
    ("T5", "encoder.block.0.layer.0.SelfAttention. decoder.block.", {"kind": "t5xxl", "label": "t5"}),
    ("T5 encoder", "encoder.block.0.layer.0.SelfAttention.", {"kind": "t5xxl", "label": "t5encoder"}),
    ("ESRGAN", "conv_first. body.0.rdb1.", {"kind": "upscaler"}),
    ("ESRGAN", "model.0. model.1.sub.0.RDB1.", {"kind": "upscaler"}),
]  # fmt: skip
FAMILIES = [Family(name, telltales, **traits) for name, telltales, traits in _ROWS]

# These are told by the form of all their names, in `recognise`.
LORA = Family("LoRA", "", "lora")
EMBEDDING = Family("textual-inversion embedding", "", "embedding")
LLAMA = Family("llama.cpp model", "", "llama.cpp")
COMPONENTS = Family("components without a diffusion model", "", "components")
