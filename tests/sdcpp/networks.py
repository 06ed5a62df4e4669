"""Seeded random weights under the names and shapes that diffusers and transformers give each network."""

import math

import torch


def filled(shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)

    def weight(name, shape):
        noise = torch.randn(shape, generator=generator)
        # Norm gains near 1, biases near 0, and layers that keep the signal's size.
        return noise / math.sqrt(math.prod(shape[1:])) if len(shape) > 1 else noise / 50 + name.endswith("weight")

    return {name: weight(name, shape).to(dtype) for name, shape in shapes.items()}


def weights_of(library, name, dtype=torch.float32, **settings):
    cls = getattr(__import__(library), name)
    with torch.device("meta"):
        model = cls(cls.config_class(**settings)) if library == "transformers" else cls(**settings)
    return filled({name: x.shape for name, x in model.state_dict().items()}, dtype)


def unet():
    return weights_of("diffusers", "UNet2DConditionModel", cross_attention_dim=768)


def unet_xl():
    kinds = {"down_block_types": ["DownBlock2D", *["CrossAttnDownBlock2D"] * 2]}
    kinds["up_block_types"] = [*["CrossAttnUpBlock2D"] * 2, "UpBlock2D"]
    sizes = {"block_out_channels": (320, 640, 1280), "transformer_layers_per_block": (1, 2, 10)}
    sizes |= {"cross_attention_dim": 2048, "use_linear_projection": True, "addition_embed_type": "text_time"}
    sizes |= {"addition_time_embed_dim": 256, "projection_class_embeddings_input_dim": 2816}
    return weights_of("diffusers", "UNet2DConditionModel", torch.half, **kinds, **sizes)


def vae(channels=4):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    sizes = {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2, "latent_channels": channels}
    extras = dict.fromkeys(("use_quant_conv", "use_post_quant_conv"), channels != 16)
    return weights_of("diffusers", "AutoencoderKL", **blocks, **sizes, **extras)


def clip():
    found = weights_of("transformers", "CLIPTextModel", hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    return {f"text_model.{name.removeprefix('text_model.')}": x for name, x in found.items()}


def clip_g():
    sizes = {"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32, "projection_dim": 1280}
    return weights_of("transformers", "CLIPTextModelWithProjection", torch.half, **sizes)


def flux():
    return weights_of("diffusers", "FluxTransformer2DModel", num_layers=1, num_single_layers=1, guidance_embeds=True)


def sd3():
    sizes = {"num_layers": 24, "num_attention_heads": 24, "caption_projection_dim": 1536, "pos_embed_max_size": 192}
    return weights_of("diffusers", "SD3Transformer2DModel", torch.half, **sizes)


def esrgan():
    convolutions = {"conv_first": (64, 3), "conv_last": (3, 64)}
    convolutions |= dict.fromkeys(("conv_body", "conv_up1", "conv_up2", "conv_hr"), (64, 64))
    for block in range(6):
        for i in range(15):
            convolutions[f"body.{block}.rdb{i // 5 + 1}.conv{i % 5 + 1}"] = 64 if i % 5 == 4 else 32, 64 + i % 5 * 32
    shapes = {f"{name}.weight": (*shape, 3, 3) for name, shape in convolutions.items()}
    return filled(shapes | {f"{name}.bias": shape[:1] for name, shape in convolutions.items()})


def wan():
    """The smallest that the program builds: 1.3B."""
    sizes = {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30}
    return weights_of("diffusers", "WanTransformer3DModel", torch.bfloat16, **sizes)


def wan_vae():
    weights = weights_of("diffusers", "AutoencoderKLWan")
    return {name: x / 50 + 1 if name.endswith("gamma") else x for name, x in weights.items()}


def klein():
    """A shallow Flux 2, for three layers of `qwen3`."""
    sizes = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2, "joint_attention_dim": 3 * 256}
    return weights_of("diffusers", "Flux2Transformer2DModel", **sizes, guidance_embeds=False)


def qwen3():
    """Without its head, as in a diffusers folder."""
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 27, "num_key_value_heads": 8}
    return weights_of("transformers", "Qwen3Model", **sizes)
