"""A weight with the encoding that was chosen for it, and what there is to say about those choices."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convert.options import Options
from convert.precision.chooser import Chooser, is_retypable
from convert.precision.curves import Curve
from convert.reasons import Reason, ReasonKind
from convert.remarks import Caution, Note, Remark
from convert.weights import Weight
from readers.tensors.dtypes import DType
from readers.text import counted, listed
from writers.encodings.encoding import Encoding
from writers.encodings.guide import Guide
from writers.encodings.known import encoding_of

SPENT = "scales and markers, no longer needed"


class Planned(NamedTuple):
    """With no `encoding`, the weight's stored tensors are copied."""

    weight: Weight
    encoding: Encoding | None
    reason: Reason
    guide: Guide | None = None
    curve: Curve | None = None  # of its input, if it is a time-fed layer and is being quantized

    @property
    def is_guided(self) -> bool:
        return self.guide is not None and self.guide.chooses_levels

    @property
    def follows_its_curve(self) -> bool:
        return self.guide is not None and self.guide.needs_exact_inputs

    @property
    def is_surely_guided(self) -> bool:
        """A curve that is partly guessed may bring nothing."""
        return self.follows_its_curve and self.curve is not None and not self.curve.is_guessed

    @property
    def has_importances(self) -> bool:
        """From --imatrix."""
        return self.guide is not None and self.guide.columns is not None

    @property
    def is_copied(self) -> bool:
        return self.encoding is None

    @property
    def is_exact(self) -> bool:
        return self.encoding is None or self.encoding.is_exact

    @property
    def becomes_a_layer(self) -> bool:
        return self.encoding is not None and self.encoding.scheme is not None

    @property
    def takes_importance(self) -> bool:
        return self.encoding is not None and self.encoding.takes_importance and self.weight.values.count > 0

    @property
    def loses_its_scheme(self) -> bool:
        """Whether its codes and scales are decoded."""
        return self.weight.was_packed and not self.is_exact


def _kinds(weights: Sequence[Weight]) -> str:
    names = dict.fromkeys(weight.scheme.kind.value for weight in weights if weight.scheme)
    return f" ({listed(names)})" if names else ""


def _about_scales(planned: Sequence[Planned]) -> Iterator[Remark]:
    decoded = [each.weight for each in planned if each.loses_its_scheme]
    if decoded:
        yield Note(
            f"the scales of {counted(len(decoded), 'quantized weight')}{_kinds(decoded)} were multiplied in; "
            "the precision that was lost stays lost"
        )
    yield from map(Caution, dict.fromkeys(each.scheme.doubt for each in decoded if each.scheme and each.scheme.doubt))
    for weight in decoded:
        yield from (companion.origin.left_out(SPENT) for companion in weight.companions)


def _about_layers(planned: Sequence[Planned], options: Options) -> Iterator[Remark]:
    packed = Counter(each.encoding.name for each in planned if each.encoding and each.becomes_a_layer)
    for name, count in packed.items():
        yield Note(f"{counted(count, 'linear weight')} packed as {name}; --dry-run says why others keep their type")
    if restated := [each.weight for each in planned if each.encoding and each.is_exact]:
        yield Note(f"{counted(len(restated), 'weight')}{_kinds(restated)} put in ComfyUI's form without loss")
    plain = encoding_of(DType.F8_E4M3)
    if options.type and options.type.encoding is plain and any(each.encoding is plain for each in planned):
        yield Caution(
            "f8_e4m3 is a plain cast with no scales, which loses small values; "
            "--type fp8 is the same size, loses less, and leaves norms and biases alone"
        )


def _about_rules(chooser: Chooser) -> Iterator[Remark]:
    if chooser.written is None and (rules := chooser.options.tensor_type_rules):
        used = {chooser.rule_for(weight) for weight in chooser.draft.weights if is_retypable(weight)}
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


def remarks_on(planned: Sequence[Planned], chooser: Chooser) -> Iterator[Remark]:
    yield from _about_scales(planned)
    yield from _about_layers(planned, chooser.options)
    yield from _about_rules(chooser)
    yield from _about_types(planned)
