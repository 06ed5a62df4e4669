"""The type that the options and the target ask for a weight."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from convert.mixes import TypeRequest
from convert.models.family import Role
from convert.models.parts import DERIVED_SCHEDULES, DIFFUSION, SETTINGS
from convert.models.roles import role_of
from convert.option_values import TypeRule
from convert.options import Options
from convert.reasons import AS_IN_THE_OUTPUT, Choice, Reason
from convert.targets.target import Target
from convert.targets.type_rules import Candidate, first_that_applies
from convert.weights import Draft, Weight
from readers.schemes.scheme import Scheme
from readers.tensors.dtypes import DType
from writers.encodings.encoding import Encoding
from writers.encodings.known import ENCODINGS, encoding_of
from writers.formats.format import Format


def is_retypable(weight: Weight) -> bool:
    """Integers are never re-typed, unless they are the codes of a scheme."""
    return not weight.is_marker and (weight.source_type.is_real or weight.was_packed)


def is_narrow(encoding: Encoding) -> bool:
    return encoding.bits_per_weight < 16


def fitted(weight: Weight, choice: Choice) -> Choice:
    """The choice, or its fallback if the weight's shape does not fit it."""
    dtype, shape = choice.dtype, weight.shape
    encoding = encoding_of(dtype)
    if encoding.fits(shape):
        return choice
    if len(shape) < 2:
        is_so_already = weight.stored is not None and weight.stored.dtype is dtype
        return choice if is_so_already else Choice(DType.F32, Reason("1-D tensors are not quantized"))
    while not encoding.fits(shape):
        encoding = encoding_of(encoding.fallback)
    return Choice(encoding.dtype, Reason(f"rows of {shape[-1]} do not fit {dtype}'s blocks of {dtype.block}"))


def _with_numbers_in_order(name: str) -> list[str]:
    """Sorts `blocks.2` before `blocks.10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


class Written(NamedTuple):
    """How an output that is being verified stores each weight."""

    types: Mapping[str, DType]
    layers: Mapping[str, Scheme]


@dataclass(frozen=True)
class Chooser:
    """All that decides the weights' types. What is `written` already wins over everything else."""

    draft: Draft
    options: Options
    format: Format
    target: Target
    written: Written | None = None

    def asking(self, **changes: Any) -> Self:
        """The same under other options."""
        return replace(self, options=replace(self.options, **changes))

    def written_layer(self, weight: Weight) -> Scheme | None:
        return self.written.layers.get(weight.name) if self.written else None

    def choice_for(self, weight: Weight) -> Choice | None:
        if not is_retypable(weight):
            return self._needed(weight)
        if existing := self._written_type(weight):
            return Choice(existing, AS_IN_THE_OUTPUT)
        if rule := self.rule_for(weight):
            dtype = rule.request.choice_for(weight.name, weight in self._first_values).dtype
            return fitted(weight, Choice(dtype, Reason(f"the rule {rule.pattern.pattern}={rule.request.name}")))
        if required := self.target.required_type(self.draft.model):
            return required
        request = self.options.type
        if request is None:
            return self._needed(weight)
        choice = self._by_request(weight, request)
        is_left_alone = choice is None or not is_narrow(encoding_of(choice.dtype))
        return (self.other_choice(weight) if is_left_alone else None) or choice

    def _by_request(self, weight: Weight, request: TypeRequest) -> Choice | None:
        if self._is_setting(weight):
            return self._needed(weight) or self._never_narrowed(weight, request)
        return fitted(weight, self._by_target(weight, request) or self._by_mix(weight, request))

    def other_choice(self, weight: Weight) -> Choice | None:
        """--other-type, for a weight that a quantized --type leaves alone. The loaders' rules hold as for --type."""
        request, other = self.options.type, self.options.other_type
        if not (request and other and is_narrow(request.encoding)) or self._is_setting(weight):
            return None
        candidate = self.candidate(weight, other.dtype)
        if candidate.family and candidate.is_among(candidate.family.only_f32):
            return None
        choice = self._by_target(weight, other)
        if choice and choice.dtype is not other.dtype:
            return choice
        return Choice(other.dtype, Reason(f"--other-type {other.name}"))

    def _needed(self, weight: Weight) -> Choice | None:
        if self.draft.model is None or weight.was_packed or weight.is_marker:
            return None
        return self.target.needed_type(self.candidate(weight, weight.source_type))

    def _is_setting(self, weight: Weight) -> bool:
        if (model := self.draft.model) is None:
            return False
        return weight.name.removeprefix(model.prefix) in SETTINGS or bool(DERIVED_SCHEDULES.match(weight.name))

    def _never_narrowed(self, weight: Weight, request: TypeRequest) -> Choice | None:
        """A schedule starts within a thousandth of 1, which BF16 and fp8 round to 1."""
        if request.dtype is DType.F64:
            return Choice(DType.F64, Reason(f"--type {request.name}"))
        dtype = weight.source_type
        takes_f32 = dtype is DType.F32 or request.dtype is DType.F32 or self.target.type_rules(request.dtype)
        if takes_f32 and dtype is not DType.F64:
            return Choice(DType.F32, Reason("schedules and sampling markers are never narrowed"))
        return None

    def rule_for(self, weight: Weight) -> TypeRule | None:
        return next((rule for rule in self.options.tensor_type_rules if rule.pattern.search(weight.name)), None)

    def _written_type(self, weight: Weight) -> DType | None:
        found = self.written.types.get(weight.name) if self.written else None
        if found and (found is weight.source_type or found.is_quantized or encoding_of(found) in ENCODINGS):
            return found
        return None

    def candidate(self, weight: Weight, wanted: DType) -> Candidate:
        if (model := self.draft.model) is None:
            return Candidate(weight.name, weight, None, None, wanted)
        part, name = model.part_of(weight.name)
        # A family's lists are about its diffusion model, not about the encoders beside it.
        is_beside = model.kind == DIFFUSION and part != DIFFUSION
        return Candidate(name, weight, part, None if is_beside else model.family, wanted)

    def _by_target(self, weight: Weight, request: TypeRequest) -> Choice | None:
        rules = self.target.type_rules(request.dtype)
        return first_that_applies(rules, self.candidate(weight, request.dtype)) if rules else None

    def _by_mix(self, weight: Weight, request: TypeRequest) -> Choice:
        choice = request.choice_for(self.target.name_in_mix(weight.name, self._names), weight in self._first_values)
        if request.outer_blocks and self.target.follows_families:
            candidate = self.candidate(weight, request.dtype)
            is_outer = candidate.family and candidate.is_among(candidate.family.outer_blocks)
            if (
                is_outer
                and encoding_of(request.outer_blocks).bits_per_weight > encoding_of(choice.dtype).bits_per_weight
            ):
                return Choice(request.outer_blocks, Reason(f"{request.name} raises the first and last blocks"))
        return choice

    def _mix_of(self, weight: Weight) -> TypeRequest | None:
        """The request that decides a weight, unless one of the target's rules does."""
        if rule := self.rule_for(weight):
            return rule.request
        request = self.options.type
        return None if request is None or self._by_target(weight, request) else request

    @functools.cached_property
    def _names(self) -> set[str]:
        return {weight.name for weight in self.draft.weights}

    @functools.cached_property
    def _first_values(self) -> set[Weight]:
        """The attention values that a mix raises for being first: by block number, the diffusion model's first."""
        requests = [request for request in self.options.type_requests if request.first_values]
        if not requests:
            return set()

        def place(weight: Weight) -> tuple[bool, list[str]]:
            part, _ = self.draft.model.part_of(weight.name) if self.draft.model else (None, weight.name)
            return part != DIFFUSION, _with_numbers_in_order(weight.name)

        values = [w for w in self.draft.weights if is_retypable(w) and role_of(w.name) is Role.VALUES]
        values.sort(key=place)
        first: set[Weight] = set()
        for request in requests:
            first.update([weight for weight in values if self._mix_of(weight) is request][: request.first_values])
        return first
