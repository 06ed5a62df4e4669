"""Layers that many families call the same, in their originals or in diffusers."""

import re
from collections.abc import Iterable

from convert.models.anatomy import biased, plain, under
from convert.models.name_table import Rename, Row, Swap, within

TIME_MLP = ("t_embedder.mlp.0", "t_embedder.mlp.2")
TIMESTEP = biased(*TIME_MLP)
LAST = biased("final_layer.linear", "final_layer.adaLN_modulation.1")
SWIGLU = ("w1", "w2", "w3")
SANDWICH = plain("attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2", *under("feed_forward", *SWIGLU))

# transformers'
QKV_PROJ = under("self_attn", "q_proj", "k_proj", "v_proj")
GATED_MLP = ("gate_proj", "up_proj", "down_proj")

# diffusers'
TWO_LAYERS = ("linear_1", "linear_2")
QKV = ("to_q", "to_k", "to_v")
ATTENTION_QKV = under("attn", *QKV)
ADDED_QKV = under("attn", "add_q_proj", "add_k_proj", "add_v_proj")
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
