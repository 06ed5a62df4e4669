"""Models that we can name, and neither translate nor judge. They convert by the general rules."""

import re
from collections.abc import Collection

from convert.models.anatomy import Census, Shapes
from convert.models.family import Sign
from convert.models.parts import DIFFUSION_PREFIXES

# The first that shows is taken.
_SIGNS = (
    ("XLabs' IP-Adapter for Flux", Sign("ip_adapter_proj_model.", "double_blocks.")),
    ("Hunyuan 3D", Sign("latent_in.", "double_blocks.")),
    ("HunyuanDiT", Sign("mlp_t5.0.")),
    ("HunyuanDiT", Sign("text_embedding_padding", "time_extra_emb.")),
    ("PixArt", Sign("t_block.1.", "y_embedder.y_proj.")),
    ("PixArt", Sign("adaln_single.", "pos_embed.proj.", without=("temporal_transformer_blocks.",))),
    ("Sana", Sign("caption_norm.", "transformer_blocks.0.ff.conv_inverted.")),
    ("Bria", Sign("single_transformer_blocks.", "time_embed.timestep_embedder.", "transformer_blocks.0.ff_context.")),
    ("Mochi", Sign("t5_yproj.")),
    ("Mochi", Sign("pos_frequencies", "time_embed.pooler.")),
    ("CogVideoX", Sign("patch_embed.text_proj.", "norm_final.")),
    ("PixelDiT", Sign("core.pixel_embedder.")),
    ("SeedVR2", Sign("vid_in.proj.", "emb_in.")),
    ("Stable Cascade", Sign("clf.1.", "down_blocks.")),
    ("SVD", Sign("down_blocks.0.resnets.0.spatial_res_block.")),
)
_DIFFUSERS_ATTENTION = re.compile(r"\.(attn\d?|attention)\.to_(q|qkv|out\.0)\.weight$")
_DIFFUSERS_TIME = re.compile(r"time\w*\.(\w+\.)*linear_1\.weight$")


def look_alike(shapes: Shapes) -> str | None:
    found = Census(shapes)
    prefixes = list(filter(found.has, DIFFUSION_PREFIXES))
    return next((name for name, sign in _SIGNS for prefix in prefixes if sign.shows(found, prefix)), None)


def are_diffusers(names: Collection[str]) -> bool:
    """Whether these are that library's names for a diffusion model."""
    return all(any(map(pattern.search, names)) for pattern in (_DIFFUSERS_ATTENTION, _DIFFUSERS_TIME))
