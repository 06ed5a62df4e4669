"""Whether lower error means a better model: the KL divergence of logits from the f32 model's."""

import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.measure import goal, table
from benchmarks.models import GPT2, SMOL, TYPES, in_rows, is_linear, ours
from readers.tensors.dtypes import Array, DType
from tests import ggml_peer

TEXTS, TOKENS = 16, 128


def all_ones(x: Array, dtype: DType) -> Array:
    return ggml_peer.quantize(x, dtype, np.ones(x.shape[1], np.float32))


class Subject:
    """A model, with text that it wrote itself: the divergence is then over its own distribution."""

    def __init__(self, name: str) -> None:
        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
        start = torch.full((TEXTS, 1), self.model.config.bos_token_id)
        lengths = {"min_new_tokens": TOKENS - 1, "max_new_tokens": TOKENS - 1, "pad_token_id": 0}
        self.text = self.model.generate(start, attention_mask=torch.ones_like(start), do_sample=True, **lengths)
        self.expected = self.log_probabilities()
        linear = (p for n, p in self.model.named_parameters() if is_linear(n, tuple(p.shape)))
        self.weights = [(parameter, parameter.numpy().copy()) for parameter in linear]

    def log_probabilities(self) -> torch.Tensor:
        return self.model(self.text).logits.log_softmax(-1)

    def divergence(self, quantize: Callable[[Array, DType], Array], dtype: DType) -> float:
        def replace(parameter: torch.Tensor, true: Array) -> None:
            found = ggml_peer.dequantize(quantize(in_rows(true, dtype), dtype), dtype)
            parameter.data = torch.from_numpy(found.reshape(true.shape))

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(replace, *zip(*self.weights, strict=True)))
        total = torch.nn.functional.kl_div(self.log_probabilities(), self.expected, reduction="sum", log_target=True)
        return float(total) / self.text.numel()


def run(folder: Path) -> None:
    found = {dtype: [] for dtype in TYPES}
    for subject in map(Subject, (GPT2, SMOL)):
        for dtype in TYPES:
            found[dtype].append((subject.divergence(ours, dtype), subject.divergence(all_ones, dtype)))
    table(
        "KL divergence from the f32 model, in nats per token",
        ["Type", "gpt2, ours", "gpt2, ggml", "SmolLM2, ours", "SmolLM2, ggml"],
        ([dtype, *(f"{value:.4f}" for pair in pairs for value in pair)] for dtype, pairs in found.items()),
    )
    mean = statistics.geometric_mean(own / peer for pairs in found.values() for own, peer in pairs)
    print(f"\nOurs over ggml's, geometric mean: {mean:.3f}")
    goal("KL divergence", mean <= 1)
