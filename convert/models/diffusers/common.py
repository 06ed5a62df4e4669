"""What diffusers calls the same in many models."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from convert.models.name_table import Rename, Row, Swap, within
from readers.tensors.tensor import Shape

Shapes: TypeAlias = Mapping[str, Shape]

QKV = ("attn.to_q", "attn.to_k", "attn.to_v")
ADDED_QKV = ("attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj")
# diffusers stores the last modulation as scale and shift, and the originals as shift and scale.
FINAL_LAYER = (Rename("proj_out", "final_layer.linear"), Swap("norm_out.linear", "final_layer.adaLN_modulation.1"))


def embedder(old: str, new: str, first: str = "0", second: str = "2") -> list[Row]:
    """Two linear layers, which most originals hold in a sequence with their activation."""
    return within(old, new, Rename("linear_1", first), Rename("linear_2", second))


def feed_forward(old: str, new: str, first: str = "0", second: str = "2") -> list[Row]:
    return within(old, new, Rename("net.0.proj", first), Rename("net.2", second))


def numbers(pattern: str, names: Iterable[str]) -> list[int]:
    """The pattern's group, for each name that starts so."""
    return [int(found[1]) for name in names if (found := re.match(pattern, name))]
