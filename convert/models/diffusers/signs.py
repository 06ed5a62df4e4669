"""How each family is told under diffusers' names, with the table that gives its original ones.

Each goes among the `signs` of its family's row. Many of diffusers' models share most of their names, so each
sign has some that only its own family has. `WAN_VAE` has to be tried before the signs of other VAEs,
`Z_IMAGE` before Z-Image's original one, and `CONTROLNET` before the UNets'.
"""

from convert.models.diffusers import aura_flow, flux, hunyuan_video, ltx, lumina, sd3, unet, wan, wan_vae
from convert.models.family import Columns, Sign

_SINGLE_BLOCKS = "single_transformer_blocks."

SD1 = Sign("down_blocks.", "conv_in.", "time_embedding.", translation=unet.unet)
SD2 = Sign("down_blocks.", "conv_in.", columns=Columns("attn2.to_k.weight", 1024), translation=unet.unet)
SDXL = Sign("down_blocks.", "add_embedding.linear_1.", translation=unet.unet)
CONTROLNET = Sign("controlnet_cond_embedding.", "controlnet_down_blocks.", translation=unet.controlnet)
SD3 = Sign("transformer_blocks.0.attn.add_q_proj.", "pos_embed.proj.", translation=sd3.sd3)
FLUX1 = Sign(_SINGLE_BLOCKS, "x_embedder.weight", "time_text_embed.text_embedder.", translation=flux.flux1)
LONGCAT = Sign(
    _SINGLE_BLOCKS,
    "x_embedder.weight",
    "time_embed.timestep_embedder.",
    columns=Columns("context_embedder.weight", 3584),
    translation=flux.longcat,
)
CHROMA = Sign(_SINGLE_BLOCKS, "distilled_guidance_layer.", translation=flux.chroma)
FLUX2 = Sign(_SINGLE_BLOCKS, "double_stream_modulation_img.linear.", "time_guidance_embed.", translation=flux.flux2)
WAN = Sign(
    "blocks.0.attn2.norm_k.weight",
    "condition_embedder.text_embedder.",
    "scale_shift_table",
    translation=wan.wan,
)
WAN_VAE = Sign("decoder.norm_out.gamma", "decoder.mid_block.attentions.0.to_qkv.", translation=wan_vae.wan_vae)
HUNYUAN_VIDEO = Sign(
    _SINGLE_BLOCKS,
    "context_embedder.token_refiner.",
    "time_text_embed.text_embedder.",
    translation=hunyuan_video.hunyuan_video,
)
LTX = Sign(
    "proj_in.",
    "time_embed.emb.timestep_embedder.",
    "transformer_blocks.0.attn1.norm_q.",
    translation=ltx.ltx,
)
LUMINA2 = Sign("time_caption_embed.caption_embedder.", "context_refiner.0.attn.to_q.", translation=lumina.lumina2)
Z_IMAGE = Sign("cap_embedder.0.weight", "all_x_embedder.", translation=lumina.z_image)
AURA_FLOW = Sign("joint_transformer_blocks.0.", "register_tokens", translation=aura_flow.aura_flow)
