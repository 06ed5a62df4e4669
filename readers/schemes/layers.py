"""Which tensors belong together: a weight's codes, and the scales and labels that go with them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from readers.tensors.dtypes import FP8, DType
from readers.tensors.tensor import TensorStorage

_MARKER = "scaled_fp8"
_PACKED = {DType.U8, DType.I8, DType.I32, DType.F4, *FP8}
_WEIGHT_LEAVES = ("weight", "qweight", "weight_packed")
_COMPANION = re.compile(r"scale|absmax|quant_state|quant_map|^comfy_quant$|^SCB$|^qzeros$|^g_idx$")
# bitsandbytes hangs its companions under the weight's own name.
_NAME = re.compile(r"(?P<layer>.*?\.|)(?P<leaf>weight\.(?:nested_)?(?:absmax|quant_).*|[^.]*)", re.DOTALL)


@dataclass(frozen=True)
class Layer:
    """`companions` are by the last part of their names, such as `weight_scale`."""

    codes: TensorStorage
    companions: dict[str, TensorStorage]


def is_marker(name: str) -> bool:
    """A tensor whose presence tells ComfyUI that the weights beside it have scales."""
    return name.rpartition(".")[2] == _MARKER


def _layers_among(siblings: dict[str, TensorStorage], is_marked: bool) -> Iterator[Layer]:
    suspects = {leaf: tensor for leaf, tensor in siblings.items() if _COMPANION.search(leaf)}
    if not suspects:
        return
    has_state = any("quant_state" in leaf for leaf in suspects)
    has_marked_scale = is_marked and "scale_weight" in suspects
    for leaf, tensor in siblings.items():
        if leaf in _WEIGHT_LEAVES:
            if tensor.dtype in _PACKED or has_state or has_marked_scale:
                yield Layer(tensor, suspects)
        elif tensor.dtype in _PACKED:
            own = (f"{leaf}_scale", f"{leaf}_scales", f"{leaf}_scale_inv", f"{leaf}_weight_scale")
            if companions := {name: suspects[name] for name in own if name in suspects}:
                yield Layer(tensor, companions)


def find_layers(tensors: Sequence[TensorStorage]) -> Iterator[Layer]:
    """Among the named tensors of one input."""
    is_marked = any(is_marker(tensor.name) for tensor in tensors)
    if not is_marked and not any(tensor.dtype in _PACKED or "quant_state" in tensor.name for tensor in tensors):
        return
    by_layer: dict[str, dict[str, TensorStorage]] = defaultdict(dict)
    for tensor in tensors:
        if not is_marker(tensor.name):
            found = _NAME.fullmatch(tensor.name)
            assert found
            by_layer[found["layer"]][found["leaf"]] = tensor
    for siblings in by_layer.values():
        yield from _layers_among(siblings, is_marked)
