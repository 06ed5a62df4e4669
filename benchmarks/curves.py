"""Models with a trained time curve. The only trained diffusion model at hand is a small UNet, so its curve is lent."""

import functools

import torch
from diffusers import QwenImageTransformer2DModel, UNet2DModel

from tests.sdcpp.networks import filled

DDPM = "google/ddpm-cifar10-32"
EMBEDDER = "time_text_embed.timestep_embedder"
HEAD = 128

Weights = dict[str, torch.Tensor]


@functools.cache
def ddpm() -> UNet2DModel:
    return UNet2DModel.from_pretrained(DDPM).eval().requires_grad_(False)


def time_fed_rows() -> torch.Tensor:
    return torch.cat([x for name, x in ddpm().state_dict().items() if name.endswith("time_emb_proj.weight")])


def qwen_image(blocks: int, width: int) -> QwenImageTransformer2DModel:
    """With no weights."""
    with torch.device("meta"):
        return QwenImageTransformer2DModel(
            num_layers=blocks, num_attention_heads=width // HEAD, joint_attention_dim=512
        )


def _trained_embedder(model: QwenImageTransformer2DModel) -> Weights:
    """Its first layer is fitted to ddpm's by least squares. A wider model repeats the channels."""
    steps, theirs = torch.linspace(0, 999, 4000), ddpm().time_embedding
    wanted = theirs.linear_1(ddpm().time_proj(steps)).double()
    waves = model.time_text_embed.time_proj(steps / 1000).double()
    waves = torch.cat([waves, torch.ones(len(steps), 1)], dim=1)
    fitted = torch.linalg.solve(waves.T @ waves + torch.eye(waves.shape[1]), waves.T @ wanted).T.float()
    copies = model.inner_dim // len(fitted)
    layers = {
        "linear_1.weight": fitted[:, :-1].repeat(copies, 1),
        "linear_1.bias": fitted[:, -1].repeat(copies),
        "linear_2.weight": theirs.linear_2.weight.repeat(copies, copies) / copies,
        "linear_2.bias": theirs.linear_2.bias.repeat(copies),
    }
    return {f"{EMBEDDER}.{name}": x for name, x in layers.items()}


def qwen_weights(blocks: int, width: int, is_trained: bool) -> Weights:
    """In BF16, and random but for the embedder."""
    model = qwen_image(blocks, width)
    weights = filled({name: x.shape for name, x in model.state_dict().items()}, torch.bfloat16)
    return weights | {name: x.bfloat16() for name, x in (_trained_embedder(model) if is_trained else {}).items()}


def modulation_inputs(weights: Weights, count: int = 200) -> torch.Tensor:
    """By diffusers' own module, at timesteps that no rounding has seen."""
    width = len(weights[f"{EMBEDDER}.linear_2.bias"])
    embedder = qwen_image(1, width).time_text_embed
    own = {name.partition(".")[2]: x.float() for name, x in weights.items() if name.startswith(EMBEDDER)}
    embedder.load_state_dict(own, assign=True)
    sigmas = torch.rand(count, generator=torch.Generator().manual_seed(1))
    return torch.nn.functional.silu(embedder(sigmas, sigmas)).detach()
