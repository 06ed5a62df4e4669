"""Seeded random weights under the names and shapes that diffusers and transformers give each network."""

import math

import torch


def filled(shapes):
    generator = torch.Generator().manual_seed(0)

    def weight(name, shape):
        noise = torch.randn(shape, generator=generator)
        # Norm gains near 1, biases near 0, and layers that keep the signal's size.
        return noise / math.sqrt(math.prod(shape[1:])) if len(shape) > 1 else noise / 50 + name.endswith("weight")

    return {name: weight(name, shape) for name, shape in shapes.items()}


def _weights(library, name, **settings):
    cls = getattr(__import__(library), name)
    with torch.device("meta"):
        model = cls(cls.config_class(**settings)) if library == "transformers" else cls(**settings)
    return filled({name: x.shape for name, x in model.state_dict().items()})


def unet():
    return _weights("diffusers", "UNet2DConditionModel", cross_attention_dim=768)


def vae(channels=4):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    sizes = {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2, "latent_channels": channels}
    extras = dict.fromkeys(("use_quant_conv", "use_post_quant_conv"), channels == 4)
    return _weights("diffusers", "AutoencoderKL", **blocks, **sizes, **extras)


def clip():
    found = _weights("transformers", "CLIPTextModel", hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    return {f"text_model.{name.removeprefix('text_model.')}": x for name, x in found.items()}


def flux():
    return _weights("diffusers", "FluxTransformer2DModel", num_layers=1, num_single_layers=1, guidance_embeds=True)


def sd3():
    sizes = {"num_layers": 4, "num_attention_heads": 4, "caption_projection_dim": 256, "pos_embed_max_size": 192}
    return _weights("diffusers", "SD3Transformer2DModel", **sizes)


def esrgan():
    convolutions = {"conv_first": (64, 3), "conv_last": (3, 64)}
    convolutions |= dict.fromkeys(("conv_body", "conv_up1", "conv_up2", "conv_hr"), (64, 64))
    for block in range(6):
        for i in range(15):
            convolutions[f"body.{block}.rdb{i // 5 + 1}.conv{i % 5 + 1}"] = 64 if i % 5 == 4 else 32, 64 + i % 5 * 32
    shapes = {f"{name}.weight": (*shape, 3, 3) for name, shape in convolutions.items()}
    return filled(shapes | {f"{name}.bias": shape[:1] for name, shape in convolutions.items()})
