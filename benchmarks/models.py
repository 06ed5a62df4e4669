"""Real weights for the quantizer benchmarks, and our encoders called as ggml's are."""

import re
from collections import defaultdict

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from readers.tensors.dtypes import Array, DType
from writers.encodings.known import ENCODINGS, encoding_of
from writers.kernels.arguments import FORMS, Rows

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = (GPT2, SMOL, "google/flan-t5-base", "google/vit-base-patch16-224")
TYPES = [encoding.dtype for encoding in ENCODINGS if encoding.takes_importance and not encoding.scheme]


def is_linear(name: str, shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and shape[0] * shape[1] >= 1 << 16 and bool(re.search(r"\.\d+\..*weight$", name))


def in_rows(weight: Array, dtype: DType) -> Array:
    """Where a row is no whole number of blocks, blocks run on into the next row, for both quantizers."""
    return weight if weight.shape[1] % dtype.block == 0 else weight.reshape(-1, dtype.block)


def sample(model: str, share: int) -> list[Array]:
    """Runs of four rows, one in `share`, of every linear layer; as one matrix for each row length."""
    rows = defaultdict(list)
    with safe_open(hf_hub_download(model, "model.safetensors"), "pt") as file:
        for name in file.keys():  # noqa: SIM118
            if is_linear(name, tuple(file.get_slice(name).get_shape())):
                weight = file.get_tensor(name).to(torch.float32).numpy()
                rows[weight.shape[1]].append(weight[np.arange(len(weight)) // 4 % share == 0])
    return list(map(np.concatenate, rows.values()))


def ours(x: Array, dtype: DType, weights: Array | None = None, out: Array | None = None) -> Array:
    """`weights` has one importance for each value."""
    out = np.zeros(dtype.nbytes(x.size), np.uint8) if out is None else out
    rows = Rows(x, FORMS.index(DType.F32), x.size, x.shape[-1], out, weights)
    if not encoding_of(dtype).encoder.run(dtype.name, dtype, rows):
        raise ValueError(f"the weights do not fit {dtype}")
    return out
