"""Pictures of a trained diffusion model whose time-fed layers alone are quantized."""

import copy
import math
from pathlib import Path

import numpy as np
import torch
from diffusers import DDIMScheduler

from benchmarks.curves import DDPM, ddpm
from benchmarks.measure import goal, table
from convert.models.time_curve import Embedder, frequencies, silu, waves
from convert.precision.curves import Curve
from readers.tensors.dtypes import Array, DType
from readers.tensors.values import values
from tests.support import storage
from writers.encodings.guide import Guide
from writers.encodings.known import encoding_of

COUNT, STEPS = 8, 20
TYPES = (DType.Q6_K, DType.Q4_K, DType.Q3_K, DType.Q2_K)
PLOT = Path("build/guided-rounding.png")


def _formula(model: Embedder) -> Array:
    """No loader of ours runs this model, so it has no family."""
    cosines, sines = waves(frequencies(64, shift=1), 999 * model.sigma)
    return silu(model.mlp(("time_embedding.linear_1", "time_embedding.linear_2"), np.vstack([sines, cosines])))


def _drawn(dtype: DType, guide: Guide | None) -> torch.Tensor:
    model = copy.deepcopy(ddpm())
    for name, weight in model.state_dict().items():
        if name.endswith("time_emb_proj.weight"):
            (stored,) = encoding_of(dtype).encode(storage(weight.numpy().copy()), guide=guide)
            weight.copy_(torch.from_numpy(values(stored)).reshape(weight.shape))
    scheduler = DDIMScheduler.from_pretrained(DDPM)
    scheduler.set_timesteps(STEPS)
    x = torch.randn((COUNT, 3, 32, 32), generator=torch.Generator().manual_seed(0))
    for step in scheduler.timesteps:
        x = scheduler.step(model(x, step).sample, step, x).prev_sample
    return (x / 2 + 0.5).clamp(0, 1)


def _plot(rows: dict[str, torch.Tensor]) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(len(rows), figsize=(8.08, 0.95 * len(rows)), layout="constrained")
    for axis, (title, pictures) in zip(axes, rows.items(), strict=True):
        axis.imshow(torch.cat(list(pictures), dim=2).permute(1, 2, 0), interpolation="nearest")
        axis.set(xticks=[], yticks=[])
        axis.set_ylabel(title, rotation=0, ha="right", va="center")
    figure.savefig(PLOT, dpi=100, metadata={"Software": None})


def run(folder: Path) -> None:
    layers = {name: storage(x.numpy()) for name, x in ddpm().state_dict().items()}
    guides = {"nearest": None, "guided": Guide(None, Curve(_formula, 1536, layers, is_guessed=False).find_directions)}
    original = _drawn(DType.F32, None)
    pictures = {(way, dtype): _drawn(dtype, guide) for way, guide in guides.items() for dtype in TYPES}
    psnr = {key: -10 * math.log10((each - original).square().mean()) for key, each in pictures.items()}
    rows = ([way, *(f"{psnr[way, dtype]:.1f}" for dtype in TYPES)] for way in guides)
    table(f"PSNR in dB of {COUNT} pictures of {DDPM}", ["Rounding", *map(str, TYPES)], rows)
    goal("guided Q2_K draws better than nearest Q4_K", psnr["guided", DType.Q2_K] > psnr["nearest", DType.Q4_K])
    shown = [(way, DType.Q2_K) for way in guides]
    _plot(
        {"original": original}
        | {f"{way} {dtype}\n{psnr[way, dtype]:.0f} dB": pictures[way, dtype] for way, dtype in shown}
    )
    print(f"\nThe pictures are in {PLOT}.")
