"""Our encoders of ComfyUI's layers beside comfy-kitchen's: speed, error, memory, and the error of a model's output."""

import functools
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoTokenizer, T5EncoderModel

from benchmarks.measure import CONVERT, cost, goal, table
from readers.blobs.scratch import Scratch
from readers.tensors.tensor import TensorStorage
from tests.readers.schemes.layers import kitchen_decoded, kitchen_quantized
from tests.support import storage
from writers.encodings.encode import chunk_values
from writers.encodings.known import BY_SCHEME
from writers.encodings.layers import LayerEncoding
from writers.workers import for_each_chunk

T5, BERT = "google/flan-t5-base", "google-bert/bert-base-uncased"
MOST_RMSE = {"nvfp4": 0.88, "w4a4": 0.85}  # over comfy-kitchen's; for the others, 1
MOST_MEGABYTES = 256
TIMED_SHARE = 5  # one layer in so many, which meets every kind of layer in T5's blocks of seven
PROMPTS = (
    "A lighthouse on a basalt cliff at dusk, long exposure, mist rolling in over a cold grey sea.",
    "Portrait of an elderly clockmaker bent over his bench, lit by one brass lamp, shallow depth of field.",
    "Three red pandas asleep in a maple tree in late autumn, painted in watercolour on rough paper.",
    "An isometric cutaway of a submarine's galley, with every pipe, valve and saucepan labelled.",
    "A shop sign that reads OPEN ALL NIGHT in flickering green neon, reflected in a wet street.",
    "The camera follows a cyclist downhill through a market, then rises slowly above the rooftops.",
    "Macro photograph of frost on a spider's web, with a blurred wheat field behind it at sunrise.",
    "A blue cube on top of a yellow sphere, to the left of a glass pyramid that is half full of sand.",
)

Quantize = Callable[[torch.Tensor, LayerEncoding], torch.Tensor]


def _encoded(weight: torch.Tensor, encoding: LayerEncoding) -> list[TensorStorage]:
    return encoding.encode(replace(storage(weight.numpy()), name="l.weight"))


def _ours(weight: torch.Tensor, encoding: LayerEncoding) -> torch.Tensor:
    """As comfy-kitchen decodes it."""
    tensors = {
        each.name: torch.frombuffer(each.read(), dtype=getattr(torch, each.dtype.torch_name)).reshape(each.shape)
        for each in _encoded(weight, encoding)
    }
    return kitchen_decoded(tensors, "l", weight.shape)


def _theirs(weight: torch.Tensor, encoding: LayerEncoding) -> torch.Tensor:
    return kitchen_quantized(weight, encoding.name).dequantize()


class Subject:
    """A text encoder, whose output is what a diffusion model is given."""

    def __init__(self, name: str) -> None:
        self.model = (T5EncoderModel if name == T5 else AutoModel).from_pretrained(name, dtype=torch.float32).eval()
        self.text = AutoTokenizer.from_pretrained(name)(list(PROMPTS), padding=True, return_tensors="pt")
        self.expected = self.output()
        layers = (layer for layer in self.model.encoder.modules() if isinstance(layer, torch.nn.Linear))
        self.weights = [(layer.weight, layer.weight.data.contiguous()) for layer in layers]

    def output(self) -> torch.Tensor:
        return self.model(**self.text).last_hidden_state[self.text["attention_mask"].bool()]

    def errors(self, quantize: Quantize, encoding: LayerEncoding) -> tuple[float, float]:
        """The relative RMSE of the weights, and of the output."""
        error = signal = 0.0
        for parameter, true in self.weights:
            parameter.data = quantize(true, encoding)
            error += float((parameter.data - true).square().sum(dtype=torch.float64))
            signal += float(true.square().sum(dtype=torch.float64))
        return (error / signal) ** 0.5, float((self.output() - self.expected).norm() / self.expected.norm())


def _stream(weights: list[torch.Tensor], encoding: LayerEncoding) -> None:
    """Through the workers that a conversion uses, scales and all."""
    tensors = [tensor for weight in weights for tensor in _encoded(weight, encoding)]

    def work(index: int, start: int, count: int) -> None:
        with Scratch(tensors[index].dtype.nbytes(count)) as out:
            tensors[index].source.read_into(start, out)

    for_each_chunk(tensors, work, 1, "write", chunk_values)


def _peer(weights: list[torch.Tensor], encoding: LayerEncoding) -> None:
    for weight in weights:
        kitchen_quantized(weight, encoding.name)


def speeds(weights: list[torch.Tensor], encoding: LayerEncoding) -> list[float]:
    """Ours and comfy-kitchen's, in millions of weights a second: the best of three turns each."""
    jobs = [functools.partial(job, weights, encoding) for job in (_stream, _peer)]
    seconds = np.zeros((3, len(jobs)))
    for turn, index in np.ndindex(seconds.shape):
        started = time.perf_counter()
        jobs[index]()
        seconds[turn, index] = time.perf_counter() - started
    return list(sum(weight.numel() for weight in weights) / seconds.min(axis=0) / 1e6)


def _speed_table(weights: list[torch.Tensor], folder: Path) -> None:
    rows, ratios = [], []
    for encoding in BY_SCHEME.values():
        own, peer = speeds(weights, encoding)
        command = [*CONVERT, hf_hub_download(T5, "model.safetensors"), folder / "out.safetensors", "--force"]
        _, whole = (cost([*command, "--type", encoding.name]) for _ in range(2))  # the first fills the kernel cache
        ratios.append(own / peer)
        rows.append([encoding.name, f"{own:,.0f}", f"{peer:,.1f}", f"{own / peer:.1f}", f"{whole.megabytes:.0f}"])
        goal(f"{encoding.name} speed", own >= peer)
        goal(f"{encoding.name} memory", whole.megabytes < MOST_MEGABYTES)
    head = ["Type", "Ours", "comfy-kitchen", "Ours / its", "Peak MB of a whole conversion"]
    table("Quantized layers: million weights a second, one thread", head, rows)
    print(f"\nOurs / comfy-kitchen's, geometric mean: {statistics.geometric_mean(ratios):.1f}")
    goal("mean speed of quantized layers", statistics.geometric_mean(ratios) >= 5)


def error_table(name: str, subject: Subject) -> None:
    rows = []
    for encoding in BY_SCHEME.values():
        (own, own_output), (peer, peer_output) = (subject.errors(each, encoding) for each in (_ours, _theirs))
        figures = (own, peer, own / peer, own_output, peer_output, own_output / peer_output)
        rows.append([encoding.name, *(f"{figure:.4f}" for figure in figures)])
        goal(f"{encoding.name} error on {name}", round(own / peer, 4) <= MOST_RMSE.get(encoding.name, 1))
        if encoding.name in MOST_RMSE:  # elsewhere the weights' errors are too close for the outputs to tell them apart
            goal(f"{encoding.name} output error on {name}", own_output < peer_output)
    head = ["Type", "Weights, ours", "comfy-kitchen", "Ratio", "Output, ours", "comfy-kitchen", "Ratio"]
    table(f"Quantized layers: relative RMSE on {name}", head, rows)


def run(folder: Path) -> None:
    torch.set_grad_enabled(False)
    threads, t5 = torch.get_num_threads(), Subject(T5)
    torch.set_num_threads(1)
    _speed_table([true for _, true in t5.weights[::TIMED_SHARE]], folder)
    torch.set_num_threads(threads)
    error_table(T5, t5)
    error_table(BERT, Subject(BERT))
