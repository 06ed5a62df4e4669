"""ComfyUI's own module for each family, under `comfy.ldm`, with its arguments."""

_BLOCKS = {"context_in_dim": 4096, "hidden_size": 3072, "mlp_ratio": 4.0, "num_heads": 24, "depth": 2}
_BLOCKS |= {"depth_single_blocks": 2, "axes_dim": [16, 56, 56], "theta": 10000, "patch_size": 2, "qkv_bias": True}
_BLOCKS |= {"in_channels": 16, "out_channels": 16, "vec_in_dim": None}
_FLUX = _BLOCKS | {"guidance_embed": False, "txt_ids_dims": []}
_FLUX_1 = _FLUX | {"vec_in_dim": 768, "guidance_embed": True}
_FLUX2 = _FLUX | {"global_modulation": True, "mlp_silu_act": True, "qkv_bias": False, "ops_bias": False}
_FLUX2 |= {"patch_size": 1, "in_channels": 128, "out_channels": 128, "mlp_ratio": 3.0, "context_in_dim": 7680}
_APPROXIMATOR = {"in_dim": 64, "out_dim": 3072, "hidden_dim": 5120, "n_layers": 5, "txt_ids_dims": []}
_RADIANCE = _BLOCKS | _APPROXIMATOR
_RADIANCE |= {"nerf_hidden_size": 64, "nerf_mlp_ratio": 4, "nerf_depth": 4, "nerf_max_freqs": 8, "nerf_tile_size": 512}
_RADIANCE |= {"nerf_final_head_type": "conv", "nerf_embedder_dtype": None, "use_x0": True}
_RADIANCE |= {"use_sequential_txt_ids": False, "patch_size": 16, "in_channels": 3, "out_channels": 3}
_HUNYUAN = _BLOCKS | {"patch_size": [1, 2, 2], "guidance_embed": True, "byt5": True, "meanflow": False}
_HUNYUAN |= {"use_cond_type_embedding": True, "vision_in_dim": 1152, "meanflow_sum": True, "depth_single_blocks": 0}
_HUNYUAN |= {"hidden_size": 2048, "num_heads": 16, "patch_size": [1, 1, 1], "in_channels": 65, "out_channels": 32}
_COSMOS = {"max_img_h": 240, "max_img_w": 240, "max_frames": 128, "in_channels": 16, "out_channels": 16}
_COSMOS |= {"patch_spatial": 2, "patch_temporal": 1, "model_channels": 2048, "num_blocks": 28}
_COSMOS |= {"pos_emb_cls": "rope3d", "use_adaln_lora": True, "num_heads": 16}
_HIDREAM = {"patch_size": 2, "caption_channels": [4096, 4096], "llama_layers": list(range(48)), "in_channels": 16}
_COSMOS_1 = _COSMOS | {"model_channels": 4096, "num_heads": 32, "block_config": "FA-CA-MLP", "affline_emb_norm": True}
_COSMOS_1 |= {"block_x_format": "THWBD", "extra_per_block_abs_pos_emb": True}
_COSMOS_1 |= {"extra_per_block_abs_pos_emb_type": "learnable"}
_HUNYUAN_IMAGE = _HUNYUAN | {"patch_size": [1, 1], "axes_dim": [64, 64], "depth_single_blocks": 2, "meanflow": True}
_HUNYUAN_IMAGE |= {"use_cond_type_embedding": False, "vision_in_dim": None}
_OMNIGEN = {"hidden_size": 2520, "num_layers": 32, "num_attention_heads": 21, "num_kv_heads": 7, "text_feat_dim": 2048}
_OMNIGEN |= {"axes_dim_rope": [40, 40, 40]}
Z_IMAGE_OF_PIXELS = {"dim": 3840, "cap_feat_dim": 2560, "n_layers": 2, "n_heads": 30, "n_kv_heads": 30, "qk_norm": True}
Z_IMAGE_OF_PIXELS |= {"axes_dims": [32, 48, 48], "ffn_dim_multiplier": 8 / 3, "z_image_modulation": True}
Z_IMAGE_OF_PIXELS |= {
    "time_scale": 1000.0,
    "pad_tokens_multiple": 32,
    "in_channels": 3,
    "patch_size": 32,
    "use_x0": True,
}
MODULES = {
    "Flux 1": ("flux.model.Flux", _FLUX_1),
    "Flux 2": ("flux.model.Flux", _FLUX2),
    "LongCat": ("flux.model.Flux", _FLUX | {"context_in_dim": 3584}),
    "Ovis-Image": ("flux.model.Flux", _FLUX | {"yak_mlp": True, "txt_norm": True, "context_in_dim": 2048}),
    "Chroma Radiance": ("chroma_radiance.model.ChromaRadiance", _RADIANCE),
    "HunyuanVideo 1.5": ("hunyuan_video.model.HunyuanVideo", _HUNYUAN),
    "Wan": ("wan.model.VaceWanModel", {"num_layers": 2, "vace_layers": 2, "vace_in_dim": 96}),
    "Wan Animate": ("wan.model_animate.AnimateWanModel", {"num_layers": 5}),
    "Wan S2V": ("wan.model.WanModel_S2V", {"num_layers": 2}),
    "Wan Fun Camera": ("wan.model.CameraWanModel", {"num_layers": 2, "in_dim": 32}),
    "Wan HuMo": ("wan.model.HumoWanModel", {"num_layers": 2}),
    "Wan SCAIL": ("wan.model.SCAIL2WanModel", {"num_layers": 2}),
    "Z-Image in pixel space": ("lumina.model.NextDiTPixelSpace", Z_IMAGE_OF_PIXELS),
    "LTX": ("lightricks.model.LTXVModel", {"num_layers": 2}),
    "LTX-2": ("lightricks.av_model.LTXAVModel", {"num_layers": 2}),
    "Qwen-Image": ("qwen_image.model.QwenImageTransformer2DModel", {"num_layers": 2}),
    "Qwen-Image Layered": (
        "qwen_image.model.QwenImageTransformer2DModel",
        {"num_layers": 2, "use_additional_t_cond": True},
    ),
    "AuraFlow": ("aura.mmdit.MMDiT", {}),
    "HiDream-I1": ("hidream.model.HiDreamImageTransformer2DModel", _HIDREAM),
    "HiDream-O1": ("hidream_o1.model.HiDreamO1Transformer", {}),
    "Cosmos": ("cosmos.predict2.MiniTrainDIT", _COSMOS),
    "Anima": ("anima.model.Anima", _COSMOS),
    "ERNIE-Image": ("ernie.model.ErnieImageModel", {}),
    "Krea2": ("krea2.model.SingleStreamDiT", {}),
    "Lens": ("lens.model.LensTransformer2DModel", {}),
    "Mage-Flow": ("mage_flow.model.MageFlowTransformer2DModel", {}),
    "Ideogram 4": ("ideogram4.model.Ideogram4Transformer2DModel", {}),
    "Boogu": ("boogu.model.BooguTransformer2DModel", {}),
    "Cosmos 1": ("cosmos.model.GeneralDIT", _COSMOS_1),
    "HunyuanImage 2.1": ("hunyuan_video.model.HunyuanVideo", _HUNYUAN_IMAGE),
    "Kandinsky 5": ("kandinsky5.model.Kandinsky5", {"num_visual_blocks": 2}),
    "JoyImage": ("joyimage.model.JoyImageTransformer3DModel", {"num_layers": 2}),
    "OmniGen 2": ("omnigen.omnigen2.OmniGen2Transformer2DModel", _OMNIGEN),
    "PiD": ("pixeldit.pid.PidNet", {}),
}
PREFIXES = {"PiD": "net.", "HiDream-O1": "model."}
# Those that are only recorded: other variants, and what came after ComfyUI 0.29.
_WAN_1_3B = {"dim": 1536, "ffn_dim": 8960, "num_heads": 12, "num_layers": 30}
LTX_2_3 = {"apply_gated_attention": True, "cross_attention_adaln": True, "caption_proj_before_connector": True}
LTX_2_3 |= {"caption_projection_first_linear": False, "connector_num_attention_heads": 32}
LTX_2_3 |= {"audio_connector_attention_head_dim": 64, "connector_apply_gated_attention": True}
MORE_MODULES = {
    "Chroma": ("chroma.model.Chroma", _BLOCKS | {"in_channels": 64, "out_channels": 64} | _APPROXIMATOR),
    "Wan 1.3B": ("wan.model.VaceWanModel", _WAN_1_3B | {"vace_layers": 15, "vace_in_dim": 96}),
    "Wan 2.2 Fun Control": ("wan.model.WanModel", {"num_layers": 2, "in_dim": 52, "in_dim_ref_conv": 16}),
    "LTX-2.3": ("lightricks.av_model.LTXAVModel", LTX_2_3 | {"num_layers": 2}),
    "MiniMax-H3": ("minimax.model.MiniMaxH3Model", {"num_layers": 2}),
    "MiniMax-H3, pruned": (
        "minimax.model.MiniMaxH3Model",
        {"num_layers": 2, "adaln_curve_grid": 64, "time_embed_dim": 8},
    ),
    "XLabs' ControlNet": ("flux.controlnet.ControlNetFlux", _FLUX_1 | {"depth_single_blocks": 0}),
}
