"""The files that the loaders are asked about: whole models, their variants, checkpoints and LoRAs."""

import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.convert.targets import hollow as models
from tests.convert.targets.hollow import hollow, names_and_shapes, planned, shapes_of, under
from tests.loaders.modules import LTX_2_3, MODULES, MORE_MODULES, PREFIXES
from tests.loaders.records import built

# Each target, and the programs that get its output.
TRIALS = {"none": ("sd.cpp", "comfyui"), "sd.cpp": ("sd.cpp",), "comfyui": ("comfyui",)}
# For a family that only stable-diffusion.cpp has, the tensors from which it builds the rest.
SEEDS = {
    "MiniT2I": {"model.net.img_embedder.proj1.weight": (128, 3, 16, 16)},
    "LingBot-Video": {"patch_embedder.weight": (2048, 64)},
    "LingBot-Video with experts": {"patch_embedder.weight": (2048, 64), "blocks.0.ffn.experts.w1": (8, 512, 2048)},
    "SeFi": {
        "dual_time_embed.semantic_embedder.linear_1.weight": (1536, 256),
        "double_blocks.1.img_attn.proj.weight": (3072, 3072),
        "single_blocks.1.linear2.weight": (3072, 12288),
    },
    "ESRGAN": {"conv_first.weight": (64, 3, 3, 3), "conv_up2.weight": (64, 64, 3, 3), "body.1.rdb1.conv1.bias": (32,)},
}


def _in_a_folder(folder, shapes, config):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config))
    return hollow(shapes, str(Path(folder, "diffusion_pytorch_model.safetensors")), "F32")


class Case(NamedTuple):
    shapes: Callable[[], dict]
    header: dict | None = None  # ComfyUI's arguments, in the metadata
    config: dict | None = None  # diffusers', beside the file
    joined: dict | None = None  # by part, a function for its shapes
    base: "Case | None" = None  # of a LoRA
    trials: dict = TRIALS
    connectors: dict | None = None  # the settings of that folder, in a whole pipeline
    is_incomplete: bool = False  # a loader builds it without a module that it was trained with

    def source(self):
        metadata = None if self.header is None else {"config": json.dumps({"transformer": self.header})}
        if self.config is None:
            return hollow(self.shapes(), dtype="F32", metadata=metadata)
        if self.connectors is None:
            return _in_a_folder(".", self.shapes(), self.config)
        _in_a_folder("pipeline/transformer", self.shapes(), self.config)
        connectors = shapes_of("diffusers", "LTX2TextConnectors", **self.connectors)
        _in_a_folder("pipeline/connectors", connectors, self.connectors)
        return "pipeline"

    def options(self):
        if self.connectors:
            return {"only": "diffusion-model"}
        return {part: hollow(shapes(), f"{part}.safetensors", "F32") for part, shapes in (self.joined or {}).items()}

    def reports(self):
        source, options = self.source(), self.options()
        return {target: planned(source, "out.safetensors", target=target, **options) for target in self.trials}


def of_comfyui(name):
    return lambda: under(PREFIXES.get(name, ""), built("comfyui")[name])


def of_diffusers(name, **settings):
    return functools.cache(lambda: shapes_of("diffusers", name, **settings))


def original(shapes):
    return functools.cache(lambda: names_and_shapes(planned(shapes(), "out.safetensors", only="diffusion-model")))


def with_inputs(shapes, name, size):
    return lambda: {key: (shape[0], size, *shape[2:]) if key == name else shape for key, shape in shapes().items()}


def without(shapes, pattern):
    return lambda: {name: shape for name, shape in shapes().items() if not re.search(pattern, name)}


def plus(shapes, more):
    return lambda: shapes() | more


def xl(**changes):
    return of_diffusers("UNet2DConditionModel", **models.XL | changes)


_ONE_EACH = {"num_layers": 1, "num_single_layers": 1}
_COSMOS_2 = {"num_attention_heads": 16, "extra_pos_embed_type": None}
_LTX_2_3 = dict.fromkeys(("gated_attn", "audio_gated_attn", "cross_attn_mod", "audio_cross_attn_mod"), True)
_LTX_2_3 |= {"use_prompt_embeddings": False, "num_layers": 1}
_ltx_2_3 = of_diffusers("LTX2VideoTransformer3DModel", **_LTX_2_3)
_CONNECTORS = {f"{stream}_connector_num_attention_heads": 32 for stream in ("video", "audio")}
_CONNECTORS |= {"audio_connector_attention_head_dim": 64, "video_gated_attn": True, "audio_gated_attn": True}
_CONNECTORS |= {"per_modality_projections": True, "proj_bias": True}
_ovis, _xlabs = of_comfyui("Ovis-Image"), of_comfyui("XLabs' ControlNet")
_flux, _wan = of_comfyui("Flux 1"), without(of_comfyui("Wan 1.3B"), "^vace")
_wan_i2v = of_diffusers(
    "WanTransformer3DModel", **models.WAN_1_3B, in_channels=36, image_dim=1280, added_kv_proj_dim=1536
)
_koala = xl(layers_per_block=1, transformer_layers_per_block=(1, 2, 5), mid_block_type=None)
_ssd = xl(
    transformer_layers_per_block=(1, 2, 4),
    reverse_transformer_layers_per_block=((4, 4, 10), (2, 1, 1), 1),
    mid_block_type="UNetMidBlock2D",
)
_vega = xl(transformer_layers_per_block=(1, 1, 2), mid_block_type="UNetMidBlock2D")
_refiner = xl(
    block_out_channels=(384, 768, 1536, 1536),
    down_block_types=("DownBlock2D", *["CrossAttnDownBlock2D"] * 2, "DownBlock2D"),
    up_block_types=("UpBlock2D", *["CrossAttnUpBlock2D"] * 2, "UpBlock2D"),
    transformer_layers_per_block=4,
    cross_attention_dim=1280,
    projection_class_embeddings_input_dim=2560,
)
_sd2 = of_diffusers("UNet2DConditionModel", cross_attention_dim=1024, use_linear_projection=True)
_shallow_sd3 = of_diffusers("SD3Transformer2DModel", num_layers=3, num_attention_heads=3, caption_projection_dim=192)
_sd35 = models.SD3 | {"pos_embed_max_size": 384}
_sd35 |= {"qk_norm": "rms_norm", "dual_attention_layers": (0,)}
_vae_16 = of_diffusers(
    "AutoencoderKL", **models.KL, latent_channels=16, use_quant_conv=False, use_post_quant_conv=False
)


@functools.cache
def clip(width=768, depth=12):
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "projection_dim": width, "num_hidden_layers": depth}
    return shapes_of("transformers", "CLIPTextModelWithProjection", num_attention_heads=width // 64, **sizes)


_clip_g = functools.partial(clip, 1280, 32)
_sd1_whole = Case(original(models.sd1), joined={"vae": models.vae, "clip_l": clip})
_sd2_whole = Case(original(_sd2), joined={"clip_l": functools.partial(clip, 1024, 24)})
_sdxl_whole = Case(original(models.sdxl), joined={"vae": models.vae, "clip_l": clip, "clip_g": _clip_g})
_flux_whole = Case(models.flux, joined={"vae": _vae_16, "clip_l": clip, "t5xxl": models.t5})
_sd3_whole = Case(models.sd3, joined={"vae": _vae_16, "clip_l": clip, "clip_g": _clip_g, "t5xxl": models.t5})
_chroma_whole = Case(models.chroma, joined={"vae": _vae_16, "t5xxl": models.t5})


def _released_pid():
    """ComfyUI cuts one layer of each pixel block in two."""
    halves = without(of_comfyui("PiD"), "modulation_mlp")()
    return {n.replace("_msa", ".0"): (2 * x[0], *x[1:]) if "_msa" in n else x for n, x in halves.items()}


WHOLE = {name: Case(of_comfyui(name)) for name in MODULES | MORE_MODULES}
WHOLE |= {"LTX-2": Case(of_comfyui("LTX-2"), {}), "LTX-2.3": Case(of_comfyui("LTX-2.3"), LTX_2_3)}
WHOLE |= {name: Case(lambda name=name: built("sdcpp")[name]) for name in SEEDS}
WHOLE["PiD as released"] = Case(_released_pid)
WHOLE["ESRGAN"] = WHOLE["ESRGAN"]._replace(trials={"none": ("sd.cpp",)})  # ComfyUI leaves upscalers to spandrel
IN_DIFFUSERS = {
    "SD 1": Case(models.sd1),
    "SD 2": Case(_sd2),
    "SDXL": Case(models.sdxl),
    "KOALA": Case(_koala),
    "SD3": Case(models.sd3),
    "SD3 of three blocks": Case(_shallow_sd3),
    "SD3.5": Case(of_diffusers("SD3Transformer2DModel", **_sd35)),
    "Flux 1": Case(models.flux),
    "Flux 2": Case(models.flux2),
    "Chroma": Case(models.chroma),
    "LongCat": Case(of_diffusers("LongCatImageTransformer2DModel", **_ONE_EACH)),
    "Ovis-Image": Case(of_diffusers("OvisImageTransformer2DModel", **_ONE_EACH)),
    "Wan from images": Case(_wan_i2v),
    "HunyuanVideo": Case(models.hunyuan_video),
    "HunyuanVideo 1.5": Case(of_diffusers("HunyuanVideo15Transformer3DModel", num_layers=2)),
    "HunyuanImage 2.1": Case(of_diffusers("HunyuanImageTransformer2DModel", **_ONE_EACH, text_embed_2_dim=1472)),
    "LTX": Case(models.ltx),
    "LTX-2": Case(of_diffusers("LTX2VideoTransformer3DModel", num_layers=1), config={"rope_type": "split"}),
    "LTX-2.3": Case(_ltx_2_3, config=_LTX_2_3, is_incomplete=True),
    "LTX-2.3, whole": Case(_ltx_2_3, config=_LTX_2_3, connectors=_CONNECTORS),
    "Cosmos": Case(of_diffusers("CosmosTransformer3DModel", **_COSMOS_2)),
    "Cosmos 1": Case(of_diffusers("CosmosTransformer3DModel")),
    "Z-Image": Case(models.z_image),
    "Lumina 2": Case(models.lumina),
    "AuraFlow": Case(models.aura_flow),
    "Qwen-Image-Edit-2511": Case(models.qwen_image, config={"zero_cond_t": True}),
    "Krea2": Case(of_diffusers("Krea2Transformer2DModel", num_layers=2)),
    "Ideogram 4": Case(of_diffusers("Ideogram4Transformer2DModel", num_layers=2)),
}
VARIANTS = {
    "SSD-1B": Case(original(_ssd)),
    "Vega": Case(original(_vega)),
    "KOALA": Case(original(_koala)),
    "KOALA 1B": Case(original(xl(layers_per_block=1, transformer_layers_per_block=(1, 2, 6)))),
    "Ovis-Image with semantic_txt_norm": Case(plus(without(_ovis, "^txt_norm"), {"semantic_txt_norm.weight": (2048,)})),
    "XLabs' ControlNet with scales": Case(
        lambda: {re.sub(r"norm.weight$", "norm.scale", n): x for n, x in _xlabs().items()}
    ),
    "SD 1 for inpainting": Case(with_inputs(original(models.sd1), "input_blocks.0.0.weight", 9)),
    "Flux Fill": Case(with_inputs(_flux, "img_in.weight", 384)),
    "Flux schnell": Case(without(_flux, "^guidance_in")),
    "Wan Fun Control": Case(with_inputs(original(_wan_i2v), "patch_embedding.weight", 48)),
    "Wan with 36 inputs and no image encoder": Case(with_inputs(_wan, "patch_embedding.weight", 36)),
    "Wan with 20 inputs and an image encoder": Case(with_inputs(original(_wan_i2v), "patch_embedding.weight", 20)),
    "Wan with ref_conv": Case(plus(_wan, {"ref_conv.weight": (1536, 16, 2, 2), "ref_conv.bias": (1536,)})),
    "Wan 2.2 Fun Camera": Case(
        with_inputs(without(of_comfyui("Wan Fun Camera"), "_img|img_"), "patch_embedding.weight", 36)
    ),
    "Wan SCAIL 1": Case(without(of_comfyui("Wan SCAIL"), "patch_embedding_mask")),
    "Qwen-Image with 128 inputs": Case(with_inputs(of_comfyui("Qwen-Image"), "img_in.weight", 128)),
    "Z-Image with 132 inputs": Case(with_inputs(original(models.z_image), "x_embedder.weight", 132)),
    "SD3 with 33 channels": Case(with_inputs(original(models.sd3), "x_embedder.proj.weight", 33)),
    "Cosmos from images": Case(with_inputs(of_comfyui("Cosmos"), "x_embedder.proj.1.weight", 72)),
    "LTX-2 without its metadata": Case(of_comfyui("LTX-2.3")),
}
_INPUT = r"(^|^net\.)(img_in|x_embedder|patch_embedding|patchify_proj|first|input_proj|init_x_linear|video_patch_proj"
_INPUT += r"|visual_embeddings\.in_layer|patch_embedder)(\.proj(\.1)?)?\.weight$"


def with_more_inputs(case):
    def shapes():
        own = case.shapes()
        return own | {name: (x[0], 3 * x[1], *x[2:]) for name, x in own.items() if re.search(_INPUT, name)}

    return case._replace(shapes=shapes, trials={"none": TRIALS["none"]})


_OF_PIXELS = ("Chroma Radiance", "HiDream-O1", "PiD", "PiD as released", "MiniT2I", "ESRGAN", "Z-Image in pixel space")
VARIANTS |= {f"{name}, more inputs": with_more_inputs(case) for name, case in WHOLE.items() if name not in _OF_PIXELS}
CHECKPOINTS = {
    "SD 1": _sd1_whole,
    "SD 2": _sd2_whole,
    "SDXL": _sdxl_whole,
    "SDXL refiner": Case(original(_refiner), joined={"vae": models.vae, "clip_g": _clip_g}),
    "SD3": _sd3_whole,
    "Flux 1": _flux_whole,
    "Flux 1 without T5": Case(models.flux, joined={"vae": _vae_16, "clip_l": clip}),
    "Chroma": _chroma_whole,
    "Wan": Case(_wan, joined={"vae": models.wan_vae, "t5xxl": plus(models.umt5, {"spiece_model": (4,)})}),
    "Z-Image": Case(models.z_image, joined={"vae": _vae_16, "llm": models.qwen3}),
    "Qwen-Image": Case(models.qwen_image, joined={"vae": models.wan_vae}),
    "Cosmos": Case(of_comfyui("Cosmos"), joined={"vae": models.wan_vae, "t5xxl": models.t5}),
    "HiDream-I1": Case(of_comfyui("HiDream-I1"), joined={"t5xxl": models.t5}),
}


def lora(base, *parts):
    """Of rank 1. Each part is a prefix and a model, whose linear layers it has but for the later blocks'."""

    def shapes():
        found = {}
        for prefix, layers in parts:
            for name, shape in layers().items():
                if len(shape) == 2 and name.endswith(".weight") and not re.search(_NOT_ADAPTED, name):
                    path = name.removesuffix(".weight")
                    module = prefix + (path.replace(".", "_") if prefix.endswith("_") else path)
                    found |= {f"{module}.lora_down.weight": (1, shape[1]), f"{module}.lora_up.weight": (shape[0], 1)}
        return found

    return Case(shapes, base=base)


_NOT_ADAPTED = r"(?<!put_)(?<!down_)(?<!up_)(blocks?|layers)\.[1-9]"
_NOT_ADAPTED += r"|embeddings\.\w+_embedding|shared|embed_tokens|_bias|text_projection"
_KOHYA, _PEFT = "lora_unet_", "transformer."
_flux_blocks = without(_flux, r"^(?!\w+_blocks)")
_sd3, _sdxl = original(models.sd3), original(models.sdxl)
LORAS = {
    "kohya's for Flux 1": lora(_flux_whole, (_KOHYA, _flux_blocks), ("lora_te1_", clip), ("lora_te3_", models.t5)),
    "kohya's for all of Flux 1": lora(WHOLE["Flux 1"], (_KOHYA, _flux)),
    "with Flux's T5 as the second encoder": lora(_flux_whole, (_KOHYA, _flux_blocks), ("lora_te2_", models.t5)),
    "kohya's for Chroma": lora(WHOLE["Chroma"], (_KOHYA, of_comfyui("Chroma"))),
    "with Chroma's T5": lora(_chroma_whole, (_KOHYA, of_comfyui("Chroma")), ("lora_te3_", models.t5)),
    "kohya's for SD3": lora(_sd3_whole, (_KOHYA, _sd3)),
    "with SD3's CLIPs": lora(_sd3_whole, ("diffusion_model.", _sd3), ("lora_te1_", clip), ("lora_te2_", _clip_g)),
    "kohya's for SD 1": lora(_sd1_whole, (_KOHYA, without(models.sd1, "^time")), ("lora_te_", clip)),
    "kohya's for SDXL": lora(_sdxl_whole, (_KOHYA, without(_sdxl, "^(time|label)")), ("lora_te2_", _clip_g)),
    "with a UNet's time_embed": lora(_sdxl_whole, (_KOHYA, without(_sdxl, "^label"))),
    "with a UNet's label_emb": lora(_sdxl_whole, ("diffusion_model.", without(_sdxl, "^time"))),
    "kohya's for Wan": lora(WHOLE["Wan 1.3B"], (_KOHYA, _wan)),
    "kohya's for Qwen-Image": lora(WHOLE["Qwen-Image"], (_KOHYA, of_comfyui("Qwen-Image"))),
    "kohya's for Krea2": lora(WHOLE["Krea2"], (_KOHYA, of_comfyui("Krea2"))),
    "kohya's for Kandinsky 5": lora(WHOLE["Kandinsky 5"], (_KOHYA, of_comfyui("Kandinsky 5"))),
    **{
        f"diffusers' for {name}": lora(IN_DIFFUSERS[name], (_PEFT, IN_DIFFUSERS[name].shapes))
        for name in ("Flux 1", "Flux 2", "Z-Image", "Krea2", "AuraFlow")
    },
}
CASES = {
    **WHOLE,
    **{f"diffusers' {name}": case for name, case in IN_DIFFUSERS.items()},
    **VARIANTS,
    **{f"joined {name}": case for name, case in CHECKPOINTS.items()},
    **{f"LoRA, {name}": case for name, case in LORAS.items()},
}
