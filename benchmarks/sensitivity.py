"""The figures of `convert/precision/fit/sensitivity.py`.

A small error e in a weight, with no bias and independent from value to value, adds the sum of (g e)^2 to the output's
error, where g is the gradient of a random probe of the output. So a backward pass measures every weight at once.
"""

import statistics
from collections import defaultdict
from pathlib import Path

import torch

from benchmarks.measure import table
from benchmarks.models import ours
from benchmarks.subjects import INFORMING, Subject
from convert.models.family import Role
from convert.models.roles import role_of
from convert.precision.fit.sensitivity import BY_ROLE, in_last_blocks
from readers.tensors.decode import decode
from readers.tensors.dtypes import DType

PROBES = 2


def _probe(subject: Subject, output: torch.Tensor) -> torch.Tensor:
    """Its squared change is, on average, the KL divergence or the relative squared error."""
    if subject.predicts:
        return output.gather(1, torch.multinomial(subject.expected.exp(), 1)).sum() / (2 * len(output)) ** 0.5
    return (output * torch.randn_like(output)).sum() / subject.expected.norm()


def _of_each_weight(subject: Subject) -> dict[str, float]:
    weights = {name: weight for name, weight in subject.weights.items() if weight.ndim == 2 and role_of(name)}
    errors = {}
    for name, weight in weights.items():
        true = weight.detach()
        rounded = torch.from_numpy(decode(DType.Q4_0, ours(true.numpy(), DType.Q4_0))).view_as(true)
        squares = (rounded - true).square()
        errors[name] = squares * true.square().sum() / squares.sum()  # as if the relative error were 1
    output, found = subject.output(), dict.fromkeys(weights, 0.0)
    for _ in range(PROBES):
        gradients = torch.autograd.grad(_probe(subject, output), list(weights.values()), retain_graph=True)
        for name, gradient in zip(weights, gradients, strict=True):
            found[name] += float((gradient.square() * errors[name]).sum()) / PROBES
    return found


def _figures(subject: Subject) -> dict[str, float]:
    found = _of_each_weight(subject)
    in_blocks = [name for name in found if role_of(name) in BY_ROLE]
    last = in_last_blocks(in_blocks)
    others = [name for name in in_blocks if name not in last]
    of_others = sum(found[name] for name in others)
    figures: dict[str, float] = defaultdict(float)
    for name in others:
        figures[role_of(name).value] += 10 * found[name] / of_others
    of_last = sum(found[name] for name in last)
    figures["the last block, over the others' mean"] = (of_last / len(last)) / (of_others / len(others))
    of_table = sum(figure for name, figure in found.items() if role_of(name) is Role.TABLE)
    what = "a table that is also the head" if subject.predicts else "an embedding table"
    return figures | {f"{what}, over all blocks": of_table / (of_others + of_last)}


def run(folder: Path) -> None:
    models = {name.split("/")[1]: _figures(Subject(name)) for name in INFORMING}
    rows = []
    for label in dict.fromkeys(label for figures in models.values() for label in figures):
        cells = [figures.get(label) for figures in models.values()]
        cells.append(statistics.geometric_mean(filter(None, cells)))
        rows.append([label, *(f"{cell:.2f}" if cell else "" for cell in cells)])
    table("Sensitivity, in tenths of a block's", ["Role", *models, "Geometric mean"], rows)
