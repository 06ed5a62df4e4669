"""Weights that mean nothing without a companion tensor: scaled fp8, which we fold, and schemes that we cannot."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from convert.items import Item, Remarks
from readers.errors import TensorError
from readers.tensors.dtypes import FP8, Array, DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import Computed, values
from readers.text import counted, listed

MARKER = "scaled_fp8"
_SCALES = ("scale_weight", "weight_scale")
_UNNEEDED = ("scale_input", "input_scale", "comfy_quant")  # about activations, or only a label
_PACKED = {DType.U8, DType.I8, DType.I32, DType.F4, *FP8}
_COMPANION = re.compile(r"scale|absmax|quant_state|quant_map|^comfy_quant$|^SCB$|^qzeros$|^g_idx$")


@dataclass(eq=False)
class Scheme:
    """Shared by a weight and its companions. `scale` is None where we cannot decode it."""

    weight: Item
    companions: list[Item] = field(default_factory=list)
    scale: TensorStorage | None = None
    folded: bool = False

    def refusal(
        self, way_out: str = "convert it to safetensors without --type, or get the unquantized model"
    ) -> TensorError:
        names = listed(item.origin for item in self.companions)
        return TensorError(
            f"it is quantized by a scheme that cannot be decoded ({self.weight.source_dtype} with {names}), "
            f"so it can only be copied; {way_out}",
            path=self.weight.path,
            tensor=self.weight.origin,
        )


def _split(name: str) -> tuple[str, str]:
    """Layer and leaf. bitsandbytes hangs its companions under the weight's own name."""
    found = re.fullmatch(r"(.*?\.|)(weight\.(?:nested_)?(?:absmax|quant_).*|[^.]*)", name, re.DOTALL)
    assert found
    return found[1], found[2]


def _is_marker(item: Item) -> bool:
    return item.origin.rpartition(".")[2] == MARKER


def find_schemes(items: list[Item]) -> None:
    """Mark each weight that has companions, and those companions. For the tensors of one input."""
    layers: dict[str, dict[str, Item]] = defaultdict(dict)
    marked = any(map(_is_marker, items))
    if not marked and not any(item.dtype in _PACKED or "quant_state" in item.name for item in items):
        return
    for item in items:
        if not _is_marker(item):
            prefix, leaf = _split(item.name)
            layers[prefix][leaf] = item
    for layer in layers.values():
        suspects = {leaf: item for leaf, item in layer.items() if _COMPANION.search(leaf)}
        for leaf, item in layer.items() if suspects else ():
            if leaf in ("weight", "qweight", "weight_packed"):
                packed = item.dtype in _PACKED or any("quant_state" in other for other in suspects)
                found = suspects if packed or (marked and "scale_weight" in suspects) else {}
            else:
                own = (f"{leaf}_scale", f"{leaf}_scales", f"{leaf}_scale_inv", f"{leaf}_weight_scale")
                found = {name: suspects[name] for name in own if name in suspects and item.dtype in _PACKED}
            if found:
                _mark(item, found)


def _mark(weight: Item, companions: dict[str, Item]) -> None:
    scheme = Scheme(weight, list(companions.values()))
    for item in (weight, *scheme.companions):
        item.scheme = scheme
    shape, dtype = weight.tensor.shape, weight.dtype
    if not dtype.is_real or dtype.block > 1:
        return
    match [(leaf, item.tensor) for leaf, item in companions.items() if leaf not in _UNNEEDED]:
        case []:
            scheme.scale = TensorStorage("", DType.F32, (), Computed("float32", lambda *_: np.ones(1)))
        case [(leaf, scale)] if leaf in _SCALES and scale.dtype.is_real:
            per_row = len(shape) > 1 and scale.shape[:1] == shape[:1] and scale.count == shape[0]
            if scale.count == 1 or per_row:
                scheme.scale = scale


def fold(item: Item) -> None:
    """Make a weight hold its true values."""
    scheme, stored = item.scheme, item.tensor
    if scheme is None or scheme.folded:
        return
    if (scale := scheme.scale) is None:
        raise scheme.refusal()
    run = math.prod(stored.shape[1:]) if scale.count > 1 else stored.count

    def product(start: int, count: int) -> Array:
        first, last = start // run, (start + count - 1) // run
        factors = values(scale, first, last + 1 - first).astype(np.float32)
        if first != last:
            edges: Array = np.clip(np.arange(first, last + 2) * run, start, start + count)
            factors = np.repeat(factors, edges[1:] - edges[:-1])
        codes = values(stored, start, count).astype(np.float32, copy=False)
        result: Array = codes * factors
        if not np.isfinite(result).all() and (np.isfinite(codes) & ~np.isfinite(result)).any():
            raise TensorError("its scale is not finite, or far too large; the file is damaged, so get it again")
        return result

    scheme.folded = True
    item.tensor = replace(stored, dtype=DType.F32, source=Computed("float32", product))


def is_companion(item: Item) -> bool:
    return _is_marker(item) or (item.scheme is not None and item.scheme.weight is not item)


def drop_spent(items: list[Item], remarks: Remarks, always: bool) -> list[Item]:
    """Drop the companions of folded weights, and the marker once nothing is scaled. `always` is for sd.cpp."""
    present = {id(item) for item in items}
    schemes = [item.scheme for item in items if item.scheme and item.scheme.weight is item]
    if folded := sum(scheme.folded for scheme in schemes):
        remarks.notes.append(f"the scales of {counted(folded, 'fp8 weight')} were multiplied in")
    if orphans := [
        s.weight.origin for s in schemes if not s.folded and not all(id(c) in present for c in s.companions)
    ]:
        remarks.warnings.append(f"copied without the scales that give them their values: {listed(orphans)}")
    spent = folded == len(schemes) and (always or any(not item.is_copied for item in items))

    def why(item: Item) -> str | None:
        if is_companion(item) and (item.scheme.folded if item.scheme else spent):
            return "fp8 scales and markers, no longer needed"
        return None

    return remarks.drop(items, why)
