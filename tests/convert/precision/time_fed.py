"""A tiny Qwen-Image whose embedder is smooth and has a few loud channels, as a trained one does."""

import numpy as np
import torch
from safetensors.torch import save_file

from tests.support import relative_rmse, seeded

WIDTH = 256
EMBEDDER = "time_text_embed.timestep_embedder"
IMAGE, TEXT, PLAIN = (f"transformer_blocks.0.{name}.weight" for name in ("img_mod.1", "txt_mod.1", "img_mlp.net.2"))


def model():
    layers = {"img_mod.1": 6 * WIDTH, "txt_mod.1": 64, "img_mlp.net.2": 6 * WIDTH, "attn.add_q_proj": 16}
    layers = {f"transformer_blocks.0.{name}": rows for name, rows in layers.items()}
    layers |= {f"{EMBEDDER}.linear_1": WIDTH, f"{EMBEDDER}.linear_2": WIDTH, "img_in": 16, "txt_in": 16}
    weights = {
        f"{name}.weight": seeded(rows, WIDTH, seed=seed) / 16 for seed, (name, rows) in enumerate(layers.items())
    }
    weights[f"{EMBEDDER}.linear_1.weight"] *= 2 * (torch.arange(256) % 128 > 70)  # the slow waves
    weights[f"{EMBEDDER}.linear_2.bias"] = 5.0 * (torch.arange(WIDTH) % 50 == 0)
    return weights | {"txt_norm.weight": torch.ones(WIDTH)}


def saved_model(weights=None, path="in.safetensors"):
    save_file(weights or model(), path)
    return path


def inputs_by(weights):
    """As diffusers computes them, for 64 timesteps."""
    angles = torch.linspace(3, 997, 64)[:, None] * torch.exp(-np.log(10_000) * torch.arange(128) / 128)
    x = torch.cat([angles.cos(), angles.sin()], dim=1)
    for layer in ("linear_1", "linear_2"):
        x = x @ weights[f"{EMBEDDER}.{layer}.weight"].T + weights.get(f"{EMBEDDER}.{layer}.bias", 0)
        x = torch.nn.functional.silu(x)
    return x.T


def output_error(found, true=None, name=IMAGE):
    """With the embedder as it is in `found`."""
    inputs = inputs_by(found)
    return relative_rmse((found[name] @ inputs).numpy(), ((true or model())[name] @ inputs).numpy())
