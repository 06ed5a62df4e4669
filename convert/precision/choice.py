"""Each weight's encoding in the output, with its reason."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from convert.precision.chooser import Chooser, fitted, is_narrow
from convert.precision.layers import LayerRequest, layer_request, needed_type, why_kept, without_loss
from convert.precision.leftovers import about_leftovers
from convert.precision.planned import SPENT, Planned, remarks_on
from convert.reasons import AS_IN_THE_OUTPUT, GOES_ALONG, Choice, Reason, ReasonKind, widened
from convert.remarks import Remark
from convert.targets.target import Target
from convert.weights import Weight, source_bytes
from readers import monitor
from readers.errors import TensorError, blame
from readers.schemes.markers import MARKERS
from readers.schemes.scheme import ComfyLayer, Scheme
from readers.tensors.decode import require_decodable
from readers.tensors.dtypes import FP8, DType
from writers.encodings.encoding import Encoding
from writers.encodings.known import BY_SCHEME, ENCODINGS, encoding_of
from writers.encodings.layers import Restated
from writers.formats.format import Format

_KEPT, _NOT_REAL = Reason("kept"), Reason("not floating-point")
_NOT_WIDENED = Reason("--no-widen")


class Chosen(NamedTuple):
    planned: tuple[Planned, ...]
    remarks: tuple[Remark, ...]


def held_by(format: Format, dtype: DType, reason: Reason) -> Choice:
    """The type itself, or what stands in for it in a format that lacks it."""
    if format.holds(dtype):
        return Choice(dtype, reason)
    if dtype.is_quantized:
        return Choice(DType.F16, Reason(f"{format.name} has no {dtype}"))
    if dtype not in format.widened:
        raise TensorError(f"{format.name} has no type that holds {dtype} values; leave it out with --exclude")
    return widened(dtype, format.widened[dtype], lacked_by=format.name)


def _type_of_pieces(weight: Weight) -> Choice:
    """For a weight that was put together from others: the most precise of their types that we can write."""
    types = list(dict.fromkeys(origin.dtype for origin in weight.origins))
    dtype = weight.source_type
    if {DType.F16, DType.BF16} <= set(types) and dtype is not DType.F64:
        dtype = DType.F32  # neither holds the other
    elif dtype in FP8 and len(types) > 1:
        dtype = DType.F16
    elif encoding_of(dtype) not in ENCODINGS:
        least = encoding_of(dtype).bits_per_weight
        enough = [e for e in ENCODINGS if e.bits_per_weight >= least and e.dtype not in FP8 and not e.scheme]
        dtype = (
            min(enough, key=lambda encoding: encoding.bits_per_weight).dtype if dtype.is_real else weight.values.dtype
        )
    if len(types) == 1:
        return Choice(dtype, _KEPT)
    reason = f"the most precise of its pieces' types ({', '.join(map(str, types))})"
    return Choice(dtype, Reason(reason, ReasonKind.MIXED_PIECES))


def _unasked(weight: Weight, can_copy: bool, format: Format, target: Target) -> Choice:
    """The type of a weight that nobody asked to change."""
    if weight.was_packed:
        if can_copy:
            return Choice(weight.source_type, _KEPT if weight.source_type.is_real else _NOT_REAL)
        return Choice(DType.F16, Reason("its scales are multiplied in"))
    if weight.is_marker:
        choice = Choice(weight.source_type, GOES_ALONG)
    elif can_copy and weight.stored:
        choice = Choice(weight.stored.dtype, _KEPT if weight.stored.dtype.is_real else _NOT_REAL)
    else:
        choice = fitted(weight, _type_of_pieces(weight))
    if choice.dtype.is_quantized and not format.holds(choice.dtype):
        return held_by(format, *choice)
    return target.replacement_type(weight, choice.dtype, format) or held_by(format, *choice)


def _can_copy(weight: Weight, format: Format, target: Target) -> bool:
    if not weight.was_packed or weight.stored is None:
        return weight.stored is not None
    if not target.reads_scheme(weight, format):
        weight.require_values(f"{target.program} would load it with wrong values, so get the unquantized model")
        return False
    # No program applies a scheme's scales in a format that has quantized types of its own.
    return format.holds(weight.source_type) and not (format.has_standard_keys and weight.is_decodable)


def _is_stored_as(weight: Weight, dtype: DType) -> bool:
    """bitsandbytes can give its packed bytes any type."""
    stored = weight.stored
    return stored is not None and stored.dtype is dtype and (stored.shape == weight.shape or not dtype.is_real)


def _planned(weight: Weight, asked: Choice | None, format: Format, target: Target) -> Planned:
    can_copy = _can_copy(weight, format, target)
    dtype, reason = asked or _unasked(weight, can_copy, format, target)
    if can_copy and (_is_stored_as(weight, dtype) or (weight.was_packed and not asked)):
        return Planned(weight, None, reason)
    weight.require_values()
    require_decodable(weight.values.dtype)
    return Planned(weight, encoding_of(dtype), reason)


def _restated(weight: Weight, layer: ComfyLayer, reason: Reason) -> Planned:
    if weight.scheme and weight.scheme.is_standard:
        return Planned(weight, None, Reason(f"it is {layer.kind.value} already"))
    encoding = Restated(layer.tensors["weight"].dtype, layer=layer)
    return Planned(weight, encoding, Reason(f"{reason.text}; its codes are kept"))


def _beside_layers(weight: Weight, reason: Reason, chooser: Chooser, sixteen_bits: DType) -> Planned:
    """It keeps its type, as far as a program that loads the layers can use that."""
    format, target = chooser.format, chooser.target
    if not weight.was_packed:
        planned = _planned(weight, needed_type(weight, chooser) or chooser.other_choice(weight), format, target)
        return planned._replace(reason=reason) if planned.is_copied else planned
    if weight.scheme and weight.scheme.kind in MARKERS and _can_copy(weight, format, target):
        return Planned(weight, None, reason)
    weight.require_values()
    dtype = other.dtype if (other := chooser.other_choice(weight)) else sixteen_bits
    return Planned(weight, encoding_of(dtype), Reason(f"{reason.text}; its scales are multiplied in"))


def _as_layer(weight: Weight, request: LayerRequest, chooser: Chooser, sixteen_bits: DType) -> Planned:
    kept, layer = why_kept(weight, request, chooser), without_loss(weight)
    if layer and layer.kind is request.encoding.scheme:
        # Decoding a sensitive layer would bring nothing back. But ComfyUI measures some, so their shape must stay.
        stays = weight.scheme and (weight.scheme.is_standard or layer.tensors["weight"].shape == weight.shape)
        if stays or not kept:
            return _restated(weight, layer, request.reason)
    if kept:
        return _beside_layers(weight, kept, chooser, sixteen_bits)
    weight.require_values()
    require_decodable(weight.values.dtype)
    return Planned(weight, request.encoding, request.reason)


def _is_copy_in(existing: Scheme | None, weight: Weight) -> bool:
    own = weight.stored_scheme
    return (
        own is not None
        and existing is not None
        and (own.kind, own.is_standard) == (existing.kind, existing.is_standard)
    )


def _own_layer(weight: Weight, format: Format, target: Target) -> Encoding | None:
    """A weight that a LoRA changed goes back into its scheme, if that is one that we write."""
    scheme = weight.scheme
    if not (weight.has_lora and scheme and scheme.is_standard and target.reads_scheme(weight, format)):
        return None
    own = BY_SCHEME.get(scheme.kind)
    return own if own and own.is_held_by(format) and own.fits(weight.shape) else None


def _unwidened(planned: Planned, chooser: Chooser, sixteen_bits: DType) -> Planned:
    """--no-widen: a copy in place of more bits, wherever the weight would be copied with no --type."""
    weight, options = planned.weight, chooser.options
    if not (options.type and planned.encoding) or chooser.rule_for(weight) or not weight.values.count:
        return planned
    asked = [request.encoding.bits_per_weight for request in (options.type, options.other_type) if request]
    bits = planned.encoding.bits_per_weight
    # Where a loader's rule gives a bias 32 bits, that is not --type's doing.
    if 8 * source_bytes(weight) / weight.values.count >= (
        bits if is_narrow(planned.encoding) else min(bits, max(asked))
    ):
        return planned
    unasked = chooser.asking(type=None)
    if options.type.encoding.scheme:
        kept = _beside_layers(weight, _NOT_WIDENED, unasked, sixteen_bits)
    else:
        kept = _planned(weight, unasked.choice_for(weight), chooser.format, chooser.target)
    return kept._replace(reason=_NOT_WIDENED) if kept.is_copied else planned


def _each_planned(chooser: Chooser, given: Mapping[Weight, Planned]) -> Iterator[Planned]:
    format = chooser.format
    has_bf16 = any(weight.source_type is DType.BF16 for weight in chooser.draft.weights)
    sixteen_bits = DType.BF16 if has_bf16 else DType.F16
    for weight in chooser.draft.weights:
        monitor.pulse()
        with blame(weight.path, weight.source_name):
            if weight in given:
                planned = given[weight]
            elif _is_copy_in(chooser.written_layer(weight), weight):
                planned = Planned(weight, None, AS_IN_THE_OUTPUT)
            elif request := layer_request(weight, chooser):
                planned = _as_layer(weight, request, chooser, sixteen_bits)
            elif (asked := chooser.choice_for(weight)) is None and (own := _own_layer(weight, format, chooser.target)):
                planned = Planned(weight, own, _KEPT)
            else:
                planned = _planned(weight, asked, format, chooser.target)
            if chooser.options.no_widen and weight not in given:
                planned = _unwidened(planned, chooser, sixteen_bits)
        if weight.has_lora:
            planned = planned._replace(reason=planned.reason._replace(text=f"{planned.reason.text}, with a LoRA"))
        yield planned


def _spent_markers(planned: Sequence[Planned], format: Format, target: Target) -> set[Weight]:
    """A marker stays while any scale does, and in a file that is copied whole."""
    if any(each.weight.companions and each.is_copied for each in planned):
        return set()
    is_changed = any(not each.is_copied and not each.weight.is_marker for each in planned)
    markers = [each.weight for each in planned if each.weight.is_marker]
    return {marker for marker in markers if is_changed or not target.reads_scheme(marker, format)}


def choose_encodings(chooser: Chooser, given: Mapping[Weight, Planned] | None = None) -> Chosen:
    """`given` is from --fit or --like."""
    draft, format, target = chooser.draft, chooser.format, chooser.target
    planned = list(_each_planned(chooser, given or {}))
    spent = _spent_markers(planned, format, target)
    markers = [each.weight.origins[0].left_out(SPENT) for each in planned if each.weight in spent]
    planned = [each for each in planned if each.weight not in spent]
    if not planned:
        raise TensorError(f"none of its tensors is one that {target.program} loads; pass --target none")
    return Chosen(
        tuple(planned), (*draft.remarks, *markers, *remarks_on(planned, chooser), *about_leftovers(planned, chooser))
    )
