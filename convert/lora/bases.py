"""Which model a LoRA was trained on, as far as its own names and sizes tell."""

import re
from typing import NamedTuple

from convert.lora.adapter import Adapter
from convert.lora.keys import address_of
from convert.models.diffusers import aura_flow, flux, hunyuan_video, ltx, lumina, sd3, unet, wan
from convert.models.name_table import NameTable, Translation


class Base(NamedTuple):
    """`pattern` is looked for in the modules' paths, with underscores for dots. `inputs` is a further test."""

    name: str
    translation: Translation | None
    pattern: str
    inputs: tuple[int, ...] = ()  # the sizes that those modules may take in
    diffusers_class: str | None = None  # as PEFT's configuration names it, which settles the matter
    once_loaded: NameTable = NameTable()  # from the original names to those that a LoRA must have

    @property
    def kohya_loads(self) -> bool:
        """Whether stable-diffusion.cpp can put the dots back into this family's names."""
        return self.translation in (unet.unet, flux.flux1, flux.chroma, sd3.sd3)


_CROSS_KEYS = r"(down|up|mid|input|output|middle)_block.*_attn2_to_[kv]$"
_JOINT = r"^transformer_blocks_\d+_(attn_(to_[qkv]|add_[qkv]_proj|to_out_0)|ff_net_0_proj)$"

# The first that fits decides.
BASES = (
    Base("SD 1", unet.unet, _CROSS_KEYS, (768,)),
    Base("SD 2", unet.unet, _CROSS_KEYS, (1024,)),
    Base("SDXL", unet.unet, _CROSS_KEYS, (2048, 1280)),
    Base(
        "an SD UNet",
        unet.unet,
        r"^((down|up|input|output)_blocks|mid_block|middle_block)_\w",
        (),
        "UNet2DConditionModel",
    ),
    Base(
        "Wan", wan.wan, r"^(vace_)?blocks_\d+_((self|cross)_attn_[qkvo]|attn[12]_to_\w+)$", (), "WanTransformer3DModel"
    ),
    Base(
        "HunyuanVideo",
        hunyuan_video.hunyuan_video,
        r"token_refiner|(img|txt)_mlp_fc[12]$|_mod_linear$",
        (),
        "HunyuanVideoTransformer3DModel",
        hunyuan_video.ONCE_LOADED,
    ),
    Base("Flux 2", flux.flux2, r"to_qkv_mlp_proj|_linear_(in|out)$|_stream_modulation", (), "Flux2Transformer2DModel"),
    Base("Flux 2", flux.flux2, r"^double_blocks_\d+_img_attn", (4096, 6144)),
    Base("Chroma", flux.chroma, r"^distilled_guidance_layer", (), "ChromaTransformer2DModel"),
    Base(
        "AuraFlow", aura_flow.aura_flow, r"^(joint_transformer_blocks|double_layers)_", (), "AuraFlowTransformer2DModel"
    ),
    Base(
        "Flux 1", flux.flux1, r"^(double_blocks|single_blocks|single_transformer_blocks)_", (), "FluxTransformer2DModel"
    ),
    Base("SD3", sd3.sd3, r"^joint_blocks_", (), "SD3Transformer2DModel"),
    Base("SD3", sd3.sd3, _JOINT, (1536, 2432)),
    # Flux 1 is as wide, and has 19 of these blocks.
    Base("Qwen-Image", None, r"^transformer_blocks_(\d+_(img|txt)_m|[2-5]\d_attn_)", (), "QwenImageTransformer2DModel"),
    Base("LTX", ltx.ltx, r"^transformer_blocks_\d+_attn1_", (2048, 4096), "LTXVideoTransformer3DModel"),
    Base("Lumina 2", lumina.lumina2, r"^layers_\d+_(attn_to_|attention_)", (2304,), "Lumina2Transformer2DModel"),
    Base("Z-Image", lumina.z_image, r"^layers_\d+_attention_(to_[qkv]|qkv)$", (), "ZImageTransformer2DModel"),
)


def base_of(adapter: Adapter) -> Base | None:
    paths: dict[str, int] = {}
    for patch in adapter.patches:
        address = address_of(patch.module)
        if not address.encoders and not patch.is_bias:
            paths[address.path.replace(".", "_")] = patch.shape[1]
    named = adapter.config.base_name if adapter.config else None
    by_class = next((base for base in BASES if named and base.diffusers_class == named), None)
    for base in BASES:
        if by_class and base.translation is not by_class.translation:
            continue
        sizes = {size for path, size in paths.items() if re.search(base.pattern, path)}
        if sizes and (not base.inputs or sizes.intersection(base.inputs)):
            return base
    return by_class


def likely_base(adapter: Adapter) -> str | None:
    """For people."""
    if base := base_of(adapter):
        return base.name
    if adapter.config and adapter.config.base_name:
        return adapter.config.base_name
    is_for_encoders = adapter.patches and all(address_of(patch.module).encoders for patch in adapter.patches)
    return "a text encoder" if is_for_encoders else None
