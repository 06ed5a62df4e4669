"""Which tensors belong together: a weight's codes, and the scales and labels that go with them.

This is wider than the schemes that we decode. Whatever it finds is never taken for plain numbers.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from readers.schemes.arrays.lazy import LONGEST_ROW
from readers.schemes.scheme import Kind, require
from readers.schemes.settings import Settings
from readers.tensors.dtypes import FP8, DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values
from readers.text import listed

INPUT_DIVISORS = "activation's scales"  # the key of a companion that lies in the module before the layer

_MARKER = "scaled_fp8"
_PACKED = {DType.U8, DType.I8, DType.U16, DType.I16, DType.U32, DType.I32, DType.F4, *FP8}
_WEIGHT_LEAVES = ("weight", "qweight", "weight_packed", "weight._data", "_weight_qdata")
_SCALE = re.compile(
    r"scal(e|ing)|absmax|amax|quant_state|quant_map|codebook|zero_?point|(^|[._])q?(zeros?|zp)$"
    r"|^(comfy_quant|SCB|g_idx|weight_s_\w+|s|step|delta)$",
    re.IGNORECASE,
)
_NO_SCALE = re.compile(r"logit_scale|scale_shift|layer_?scale|(up|down|re|time)scal", re.IGNORECASE)
_FOLLOWER = re.compile(r"_?weight[._]|biases$")  # a companion only where there are scales too
_ABOUT_ACTIVATIONS = re.compile(
    r"(input|output|activation|act|[qkv])_(global_)?(scale|zero_point)(_ub)?|scale_input"
    r"|_\w+_act_(quant_)?(scale|zero_point)"
)
# Some libraries hang a weight's parts under its own name, or under a quantizer beside it.
_NAME = re.compile(
    r"(?P<layer>.*?\.|)"
    r"(?P<leaf>weight\.\D.*|[^.]+\._(data|scale|shift).*|\w*(quantizer|fake_quant)\.\w*(scale|amax|zero_point)|[^.]*)",
    re.DOTALL,
)
# How the codes of the parameter `name` are called, where that is not the name itself.
_CODES = tuple(
    map(re.compile, (r"q(?P<name>weight)", r"(?P<name>.+)(_packed|_blocks|\._data)", r"_(?P<name>.+)_qdata"))
)
_ACTIVATION_SCALES = re.compile(r"(?P<parent>.*\.|)(act|gelu)\w*\.scales", re.DOTALL)
_AFTER_ACTIVATION = ("dense_4h_to_h", "down_proj", "c_proj", "fc_out")  # in the models whose activation AWQ scales


class Streams(NamedTuple):
    """A scheme that we only copy, and that has nothing named like scales. Any of its `signs` tells it."""

    kind: Kind
    signs: tuple[str, ...]
    others: tuple[str, ...]


STREAMS = (
    Streams(
        Kind.DFLOAT11, ("sign_mantissa", "encoded_exponent"), ("luts", "gaps", "output_positions", "split_positions")
    ),
    Streams(Kind.EXL3, ("trellis",), ("suh", "svh", "su", "sv", "mcg", "mul1")),
)


@dataclass(frozen=True)
class Layer:
    """`leaf`, the codes' own, and the keys of `companions` are the ends of names, such as `weight_scale`."""

    leaf: str
    codes: TensorStorage
    companions: Mapping[str, TensorStorage]
    settings: Settings
    bias: TensorStorage | None = None
    legacy_marker: TensorStorage | None = None
    strangers: Sequence[str] = ()  # the leaves of a weight's siblings that are neither companions nor biases

    @property
    def parameter(self) -> str:
        return _parameter(self.leaf)

    @property
    def weight_name(self) -> str:
        """That of the true values."""
        return self.codes.name.removesuffix(self.leaf) + self.parameter

    def __contains__(self, leaf: str) -> bool:
        return leaf in self.companions

    def __getitem__(self, leaf: str) -> TensorStorage:
        require(leaf in self.companions, f"its {leaf} is missing")
        return self.companions[leaf]

    def get(self, leaf: str) -> TensorStorage | None:
        return self.companions.get(leaf)

    def allow_only(self, *leaves: str) -> None:
        """A companion that a decoder does not know might change every value."""
        others = [leaf for leaf in self.companions if leaf not in leaves and not _ABOUT_ACTIVATIONS.fullmatch(leaf)]
        require(not others, f"the meaning of its {listed(others, 3)} is not known")


def is_marker(name: str) -> bool:
    """A tensor whose presence tells ComfyUI that the weights beside it have scales."""
    return name.rpartition(".")[2] == _MARKER


def looks_like_scales(name: str) -> bool:
    return bool(_SCALE.search(name)) and not _NO_SCALE.search(name)


def may_be_codes(tensor: TensorStorage) -> bool:
    return tensor.dtype in _PACKED and len(tensor.shape) > 1


def _parameter(leaf: str) -> str:
    return next((found["name"] for pattern in _CODES if (found := pattern.fullmatch(leaf))), leaf)


def _owner(scale_leaf: str, code_leaves: Sequence[str]) -> str | None:
    """The codes that a scale is named after."""

    def is_named_after(leaf: str) -> bool:
        name = _parameter(leaf)
        return scale_leaf.lstrip("_").startswith((f"{name}_", f"{name}.")) or scale_leaf.endswith(f"_{name}")

    return max(filter(is_named_after, code_leaves), key=lambda leaf: len(_parameter(leaf)), default=None)


def _groups(siblings: Mapping[str, TensorStorage], is_labelled: bool) -> dict[str, list[str]]:
    """For the leaf of each tensor of codes, those of its companions. A labelled weight is codes in any type."""
    for _, signs, parts in STREAMS:
        if found := [leaf for leaf in signs if leaf in siblings and siblings[leaf].dtype in _PACKED - FP8]:
            return {found[0]: [*found[1:], *(leaf for leaf in parts if leaf in siblings)]}
    scales = [leaf for leaf in siblings if looks_like_scales(leaf)]
    if not scales and not is_labelled:
        return {}
    weights = (leaf for leaf in _WEIGHT_LEAVES if leaf in siblings)
    main = next((leaf for leaf in weights if is_labelled or siblings[leaf].dtype in _PACKED), None)
    others = [leaf for leaf, tensor in siblings.items() if may_be_codes(tensor) and leaf not in (main, *scales)]
    groups: dict[str, list[str]] = defaultdict(list, {main: []} if main else {})
    unowned = []
    for leaf in scales:
        if owner := _owner(leaf, [*groups, *others]) or main:
            groups[owner].append(leaf)
        elif siblings[leaf].dtype not in FP8:  # or else the whole model was cast, with a parameter of that name
            unowned.append(leaf)
    rest = [leaf for leaf in siblings if leaf not in groups and leaf not in scales]
    if main:
        groups[main] += [leaf for leaf in rest if _FOLLOWER.match(leaf) or leaf in others]
    elif unowned:
        groups |= {leaf: groups.get(leaf, []) + unowned for leaf in others}
    return groups


def _scales_apart(tensors: Sequence[TensorStorage]) -> dict[str, TensorStorage]:
    """Those in a dictionary of their own, by their keys in it."""
    split = ((*tensor.name.partition("."), tensor) for tensor in tensors if tensor.dtype not in _PACKED)
    return {key: tensor for top, _, key, tensor in split if key and looks_like_scales(top)}


def _layers_among_siblings(tensors: Sequence[TensorStorage], settings: Settings) -> Iterator[Layer]:
    markers = {tensor.name.removesuffix(_MARKER): tensor for tensor in tensors if is_marker(tensor.name)}
    by_layer: dict[str, dict[str, TensorStorage]] = defaultdict(dict)
    for tensor in tensors:
        if not is_marker(tensor.name):
            found = _NAME.fullmatch(tensor.name)
            assert found
            by_layer[found["layer"]][found["leaf"]] = tensor
    for prefix, siblings in by_layer.items():
        weight = siblings.get("weight")
        is_labelled = (
            any("quant_state" in leaf for leaf in siblings)
            or (bool(markers) and "scale_weight" in siblings)
            or (weight is not None and weight.dtype in _PACKED - FP8 and settings.marker_of(weight.name) is not None)
        )
        groups = _groups(siblings, is_labelled)
        for leaf, others in groups.items():
            marker = markers.get(max(filter(prefix.startswith, markers), key=len, default=""))
            companions = {other: tensor for other, tensor in siblings.items() if other in others}
            rest = siblings if leaf in _WEIGHT_LEAVES and len(groups) == 1 else ()
            strangers = [each for each in rest if each != leaf and each not in companions and "bias" not in each]
            yield Layer(leaf, siblings[leaf], companions, settings, siblings.get("bias"), marker, strangers)


def _with_companion(layer: Layer, key: str, tensor: TensorStorage) -> Layer:
    return replace(layer, companions={**layer.companions, key: tensor})


def _with_scaled_activations(layers: Iterable[Layer], tensors: Sequence[TensorStorage]) -> Iterator[Layer]:
    """AWQ divides some activations by `scales`. The layer after one takes them, as a plain model has no such place."""
    by_name = {layer.codes.name: layer for layer in layers if layer.leaf == "qweight"}
    unplaced = []
    for tensor in tensors if by_name else ():
        if found := _ACTIVATION_SCALES.fullmatch(tensor.name):
            after = [name for module in _AFTER_ACTIVATION if (name := f"{found['parent']}{module}.qweight") in by_name]
            if len(after) == 1 and INPUT_DIVISORS not in by_name[after[0]]:
                by_name[after[0]] = _with_companion(by_name[after[0]], INPUT_DIVISORS, tensor)
            elif tensor.count > LONGEST_ROW or (values(tensor) != 1).any():
                unplaced.append(tensor)
    for layer in by_name.values():
        # No decoder knows a companion of another name, so the model is then only copied.
        yield _with_companion(layer, unplaced[0].name, unplaced[0]) if unplaced else layer


def find_layers(tensors: Sequence[TensorStorage], settings: Settings) -> Iterator[Layer]:
    """Among the named tensors of one input. Several layers may claim one companion."""
    if not any(tensor.dtype in _PACKED or "quant_state" in tensor.name or is_marker(tensor.name) for tensor in tensors):
        return
    layers = {layer.codes: layer for layer in _layers_among_siblings(tensors, settings)}
    apart = _scales_apart(tensors)
    for codes in filter(may_be_codes, tensors if apart else ()):
        names = (codes.name, codes.name.partition(".")[2])  # the codes may be in a dictionary of their own too
        keys = (*names, *(name.removesuffix(".weight") for name in names))
        scale = next(filter(None, map(apart.get, keys)), None)
        if scale and scale.count < codes.count:
            layer = layers.get(codes) or Layer(codes.name.rpartition(".")[2], codes, {}, settings)
            layers[codes] = _with_companion(layer, scale.name, scale)
    layers |= {layer.codes: layer for layer in _with_scaled_activations(layers.values(), tensors)}
    yield from layers.values()
