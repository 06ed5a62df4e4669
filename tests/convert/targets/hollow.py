"""Whole models at their real sizes, as sparse files: the names and shapes are diffusers' and transformers' own."""

import functools
import math
import os

import torch

import convert
from tests.support import write_safetensors

_BYTES = {"F32": 4, "F16": 2, "BF16": 2, "I64": 8, "I8": 1, "U8": 1, "BOOL": 1, "F8_E4M3": 1}


def hollow(shapes, path="in.safetensors", dtype="BF16", types=None, metadata=None):
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for name, shape in shapes.items():
        own = (types or {}).get(name, dtype)
        start, end = end, end + math.prod(shape) * _BYTES[own]
        header[name] = {"dtype": own, "shape": list(shape), "data_offsets": [start, end]}
    write_safetensors(path, header)
    os.truncate(path, os.path.getsize(path) + end)
    return path


def shapes_of(library, name, **settings):
    cls = getattr(__import__(library), name)
    with torch.device("meta"):
        model = cls(cls.config_class(**settings)) if library == "transformers" else cls(**settings)
    return {name: tuple(x.shape) for name, x in model.state_dict().items()}


def under(prefix, shapes):
    return {prefix + name: shape for name, shape in shapes.items()}


def planned(shapes, out="out.gguf", **options):
    source = shapes if isinstance(shapes, str) else hollow(shapes)
    return convert.convert(source, out, dry_run=True, **options)


def verdicts(report):
    assert [each.program for each in report.loads_in] == ["sd.cpp", "comfyui"]
    assert (report.command is not None) == (report.loads_in[0].verdict == "yes")
    return tuple(each.verdict for each in report.loads_in)


def names_and_shapes(report):
    return {tensor.name: tensor.shape for tensor in report.tensors}


def _known(library, name, **settings):
    return functools.cache(functools.partial(shapes_of, library, name, **settings))


_diffusers, _transformers = functools.partial(_known, "diffusers"), functools.partial(_known, "transformers")
KL = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
KL |= {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2}
XL = {"down_block_types": ["DownBlock2D", *["CrossAttnDownBlock2D"] * 2], "block_out_channels": (320, 640, 1280)}
XL |= {"up_block_types": [*["CrossAttnUpBlock2D"] * 2, "UpBlock2D"], "transformer_layers_per_block": (1, 2, 10)}
XL |= {"cross_attention_dim": 2048, "use_linear_projection": True, "addition_embed_type": "text_time"}
XL |= {"addition_time_embed_dim": 256, "projection_class_embeddings_input_dim": 2816}
_T5 = {"d_model": 4096, "d_ff": 10240, "num_heads": 64, "num_layers": 24, "feed_forward_proj": "gated-gelu"}
SD3 = {"num_layers": 24, "num_attention_heads": 24, "caption_projection_dim": 1536, "pos_embed_max_size": 192}
WAN_1_3B = {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30}
QWEN3_4B = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "num_key_value_heads": 8}


def _language(width, depth, **more):
    return {
        "hidden_size": width,
        "num_hidden_layers": depth,
        "num_attention_heads": 32,
        "intermediate_size": 256,
    } | more


sd1 = _diffusers("UNet2DConditionModel", cross_attention_dim=768)
sdxl = _diffusers("UNet2DConditionModel", **XL)
controlnet = _diffusers("ControlNetModel", cross_attention_dim=768)
vae = _diffusers("AutoencoderKL", **KL)
wan_vae = _diffusers("AutoencoderKLWan")
sd3 = _diffusers("SD3Transformer2DModel", **SD3)
flux = _diffusers("FluxTransformer2DModel", num_layers=3, num_single_layers=3)
flux2 = _diffusers("Flux2Transformer2DModel", num_layers=2, num_single_layers=2)
chroma = _diffusers("ChromaTransformer2DModel", num_layers=2, num_single_layers=2)
wan = _diffusers("WanTransformer3DModel", **WAN_1_3B)
wan_i2v = _diffusers("WanTransformer3DModel", in_channels=36, image_dim=1280, added_kv_proj_dim=5120)
z_image = _diffusers("ZImageTransformer2DModel", n_layers=2)
qwen_image = _diffusers("QwenImageTransformer2DModel", num_layers=2)
hunyuan_video = _diffusers("HunyuanVideoTransformer3DModel", num_layers=2, num_single_layers=2)
ltx = _diffusers("LTXVideoTransformer3DModel", num_layers=2)
lumina = _diffusers("Lumina2Transformer2DModel", num_layers=2, cap_feat_dim=2304)
aura_flow = _diffusers("AuraFlowTransformer2DModel", num_single_dit_layers=2)
clip = _transformers("CLIPTextModel", hidden_size=768, intermediate_size=3072, num_attention_heads=12)
t5 = _transformers("T5EncoderModel", **_T5)
umt5 = _transformers("UMT5EncoderModel", **_T5, vocab_size=256384)
qwen3 = _transformers("Qwen3Model", **QWEN3_4B)
qwen25_vl = _transformers(
    "Qwen2_5_VLForConditionalGeneration",
    text_config=_language(3584, 28, num_attention_heads=28, num_key_value_heads=4),
    vision_config={"depth": 1},
)
mistral = _transformers(
    "Mistral3ForConditionalGeneration",
    text_config=_language(5120, 40, model_type="mistral", vocab_size=131072, head_dim=128, num_key_value_heads=8),
    vision_config={"num_hidden_layers": 1},
)
gemma2 = _transformers("Gemma2ForCausalLM", **_language(2304, 26, num_attention_heads=8))
gemma3 = _transformers(
    "Gemma3ForConditionalGeneration", text_config=_language(3840, 48), vision_config={"num_hidden_layers": 1}
)
