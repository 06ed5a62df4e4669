"""Each weight's encoding in the output, with its reason."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from convert.options import Options
from convert.precision.asked import Asker, fitted, is_retypable
from convert.reasons import Choice, Reason, ReasonKind, widened
from convert.remarks import Caution, Note, Remark
from convert.targets.target import Target
from convert.weights import Draft, Weight
from readers.errors import TensorError, blame
from readers.tensors.decode import require_decodable
from readers.tensors.dtypes import FP8, DType
from readers.text import counted, listed
from writers.encodings.encode import Importance
from writers.encodings.encoding import Encoding
from writers.encodings.rows import ENCODINGS, encoding_of
from writers.formats.format import Format

_SPENT = "scales and markers, no longer needed"
_KEPT, _NOT_REAL = Reason("kept"), Reason("not floating-point")


class Planned(NamedTuple):
    """With no `encoding`, the weight's stored tensors are copied."""

    weight: Weight
    encoding: Encoding | None
    reason: Reason
    importance: Importance | None = None

    @property
    def is_copied(self) -> bool:
        return self.encoding is None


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
        enough = [e for e in ENCODINGS if e.bits_per_weight >= least and e.dtype not in FP8]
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
        choice = Choice(weight.source_type, Reason("goes with a quantized weight"))
    elif can_copy:
        choice = Choice(weight.source_type, _KEPT if weight.source_type.is_real else _NOT_REAL)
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


def _spent_markers(planned: Sequence[Planned], format: Format, target: Target) -> set[Weight]:
    """A marker stays while any scale does, and in a file that is copied whole."""
    if any(each.weight.companions and each.is_copied for each in planned):
        return set()
    is_changed = any(not each.is_copied and not each.weight.is_marker for each in planned)
    markers = [each.weight for each in planned if each.weight.is_marker]
    return {marker for marker in markers if is_changed or not target.reads_scheme(marker, format)}


def _about_scales(planned: Sequence[Planned]) -> Iterator[Remark]:
    decoded = [each.weight for each in planned if each.weight.was_packed and not each.is_copied]
    if decoded:
        schemes = [weight.scheme for weight in decoded if weight.scheme]
        kinds = f" ({listed(dict.fromkeys(scheme.kind.value for scheme in schemes))})" if schemes else ""
        yield Note(
            f"the scales of {counted(len(decoded), 'quantized weight')}{kinds} were multiplied in; "
            "the precision that was lost stays lost"
        )
        yield from map(Caution, dict.fromkeys(scheme.doubt for scheme in schemes if scheme.doubt))
    for weight in decoded:
        yield from (companion.origin.left_out(_SPENT) for companion in weight.companions)


def _about_rules(asker: Asker) -> Iterator[Remark]:
    if asker.existing_types is None and (rules := asker.options.tensor_type_rules):
        used = {asker.rule_for(weight) for weight in asker.draft.weights if is_retypable(weight)}
        for rule in rules:
            if rule not in used:
                yield Caution(f"the type rule '{rule.pattern.pattern}' decides no floating-point tensor")


def _about_types(planned: Sequence[Planned]) -> Iterator[Remark]:
    def names(kind: ReasonKind) -> list[str]:
        return [each.weight.name for each in planned if each.reason.kind is kind]

    if wider := names(ReasonKind.WIDENED):
        yield Note(f"widened without loss, for want of their type: {listed(wider, 3)}")
    if mixed := names(ReasonKind.MIXED_PIECES):
        yield Note(f"fused from pieces of different types, and given the most precise of those: {listed(mixed, 3)}")
    encoded = (each.weight for each in planned if not each.is_copied)
    if lossy := sum(any(origin.dtype.is_quantized for origin in weight.origins) for weight in encoded):
        yield Note(f"{counted(lossy, 'tensor')} had been quantized before; that precision stays lost")


def choose_encodings(
    draft: Draft, options: Options, format: Format, target: Target, existing_types: Mapping[str, DType] | None
) -> Chosen:
    asker, planned = Asker(draft, options, target, existing_types), []
    for weight in draft.weights:
        with blame(weight.path, weight.source_name):
            planned.append(_planned(weight, asker.choice_for(weight), format, target))
    spent = _spent_markers(planned, format, target)
    markers = [each.weight.origins[0].left_out(_SPENT) for each in planned if each.weight in spent]
    planned = [each for each in planned if each.weight not in spent]
    if not planned:
        raise TensorError(f"none of its tensors is one that {target.program} loads; pass --target none")
    remarks = (*draft.remarks, *_about_scales(planned), *markers, *_about_rules(asker), *_about_types(planned))
    return Chosen(tuple(planned), remarks)
