"""Which weights become ComfyUI's quantized layers, and why the others do not."""

from typing import NamedTuple

import numpy as np

from convert.options import Options
from convert.precision.chooser import Chooser, Written, is_retypable
from convert.reasons import AS_IN_THE_OUTPUT, Choice, Reason
from convert.targets.sdcpp_types import ONLY_LINEAR_LAYERS
from convert.weights import Draft, Weight
from readers.schemes.arrays.lazy import constant
from readers.schemes.scheme import ComfyLayer, Kind
from readers.tensors.dtypes import DType
from writers.encodings.encoding import Encoding
from writers.encodings.known import BY_SCHEME

_TABLES = r"embed|(^|\.)(wte|wpe|shared|lm_head|\w*_emb|emb)\.weight$"
_NORMS = r"(norm\w*|(^|\.)ln(_\w+)?)\.weight$"
_UNPACKED_PARTS = ("clip_l", "clip_g", "clip_vision", "controlnet", "upscaler", "embedding")
# ComfyUI takes sizes from the rows of these, which are half as long at 4 bits.
_MEASURED = r"transformer_blocks\.0\.attn2\.to_k\.weight$|(^|\.)(cond_in|latent_in|project_in|input_proj)\.weight$"


class LayerRequest(NamedTuple):
    """`is_forced` overrides the reasons of taste for which a weight keeps its type."""

    encoding: Encoding
    reason: Reason
    is_forced: bool


def makes_layers(draft: Draft, options: Options, written: Written | None) -> bool:
    """Whether they are asked for; or an output that is being verified has some that a copy would not have."""
    own = {weight.scheme.kind for weight in draft.weights if weight.scheme}
    copied = own | ({Kind.FP8} if Kind.HUNYUAN_FP8 in own else set())
    is_asked = any(request.encoding.scheme for request in options.type_requests)
    found = {scheme.kind for scheme in written.layers.values()} if written else set()
    return is_asked or not (found - copied).isdisjoint(BY_SCHEME)


def layer_request(weight: Weight, chooser: Chooser) -> LayerRequest | None:
    if not is_retypable(weight):
        return None
    if (scheme := chooser.written_layer(weight)) and scheme.kind in BY_SCHEME:
        return LayerRequest(BY_SCHEME[scheme.kind], AS_IN_THE_OUTPUT, is_forced=True)
    rule = chooser.rule_for(weight)
    request = rule.request if rule else chooser.options.type
    if request is None or not request.encoding.scheme:
        return None
    text = f"the rule {rule.pattern.pattern}={request.name}" if rule else f"--type {request.name}"
    return LayerRequest(request.encoding, Reason(text), is_forced=rule is not None)


def is_linear(weight: Weight) -> bool:
    return len(weight.shape) == 2 and weight.name.rpartition(".")[2] == "weight"


def needed_type(weight: Weight, chooser: Chooser) -> Choice | None:
    """For a weight that is not packed, where the target cannot use the type that it has."""
    model, target = chooser.draft.model, chooser.target
    return (
        (target.required_type(model) or target.needed_type(chooser.candidate(weight, weight.source_type)))
        if model
        else None
    )


def _by_its_place(weight: Weight, encoding: Encoding, chooser: Chooser) -> str | None:
    candidate, model = chooser.candidate(weight, weight.source_type), chooser.draft.model
    if rule := next((rule for rule in ONLY_LINEAR_LAYERS if rule.applies(candidate)), None):
        return rule.reason
    if candidate.matches(_TABLES):
        return "a table, or a layer that embeds"
    if candidate.matches(_NORMS):
        return "not a linear layer's weight"
    if (kind := candidate.part or (model and model.kind)) in _UNPACKED_PARTS:
        return f"ComfyUI applies no scales in a {kind}"
    if encoding.bits_per_weight < 8 and candidate.matches(_MEASURED):
        return "ComfyUI tells the model by this layer's shape"
    return None


def why_kept(weight: Weight, request: LayerRequest, chooser: Chooser) -> Reason | None:
    encoding = request.encoding
    if not is_linear(weight):
        return Reason("not a linear layer's weight")
    if not request.is_forced and (text := _by_its_place(weight, encoding, chooser)):
        return Reason(text)
    if not encoding.fits(weight.shape):
        rows, columns = encoding.multiples
        sizes = f"rows of a multiple of {columns}" if rows == 1 else f"both sizes to be multiples of {columns}"
        return Reason(f"{encoding.name} needs {sizes}")
    return None


def without_loss(weight: Weight) -> ComfyLayer | None:
    """The weight's own codes as one of ComfyUI's layers, if they can be."""
    if weight.stored is None or not is_linear(weight):
        return None
    if weight.scheme:
        return weight.scheme.as_comfy
    if weight.stored.dtype is DType.F8_E4M3:
        return ComfyLayer(Kind.FP8, {"weight": weight.stored, "weight_scale": constant(np.ones((), np.float32))})
    return None
