"""--like: each weight gets the type that it has in another file."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from convert.mixes import REQUESTS, TypeRequest
from convert.option_values import TypeRule
from convert.options import Options
from convert.planning import inputs
from convert.planning.counterparts import counterparts, type_name
from convert.precision.choice import Chosen, choose_encodings
from convert.precision.chooser import Chooser, is_retypable
from convert.precision.fit.offers import quantized_types
from convert.precision.planned import Planned
from convert.reasons import Reason
from convert.remarks import Caution, Note, Remark
from convert.weights import Draft, Weight, source_bytes
from readers.blobs.session import Session
from readers.errors import TensorError, blame
from readers.text import counted, listed
from writers.formats.format import Format
from writers.formats.known import FORMATS

_ANY_NAME = re.compile("")


class _Matches(NamedTuple):
    patterns: dict[Weight, Weight]  # for each of our weights, the one whose type it takes
    unused: list[Weight]


def _matches(draft: Draft, pattern: Draft) -> _Matches:
    # Matching may fuse or split ours. With itself as its origin, each can be found again afterwards.
    ours = {weight.name: weight for weight in draft.weights if not weight.is_marker}
    traced = (replace(weight, origins=(weight.origins[0]._replace(name=name),)) for name, weight in ours.items())
    pairing = counterparts(Draft(tuple(traced)), Draft(tuple(w for w in pattern.weights if not w.is_marker)))
    found: dict[Weight, list[Weight]] = defaultdict(list)
    for own, theirs in pairing.pairs:
        for origin in own.origins:
            found[ours[origin.name]].append(theirs)
    return _Matches({weight: max(each, key=_bits) for weight, each in found.items()}, pairing.only_second)


def _bits(weight: Weight) -> float:
    return 8 * source_bytes(weight) / (weight.values.count or 1)


def _request(pattern: Weight, format: Format) -> TypeRequest:
    """For a type that we cannot write, the smallest with as many bits."""
    if (request := REQUESTS.get(type_name(pattern).lower())) is None:
        held = [*quantized_types(format), REQUESTS["f16"]]
        return next((each for each in held if each.encoding.bits_per_weight >= round(_bits(pattern), 1)), held[-1])
    if not request.encoding.is_held_by(format):
        suffix = next(other.suffixes[0] for other in FORMATS if request.encoding.is_held_by(other))
        raise TensorError(
            f"--like asks for its type {request.name}, which {format.name} lacks; write a {suffix} file",
            path=pattern.path,
        )
    return request


def _remarks(
    draft: Draft, matches: _Matches, requests: dict[Weight, TypeRequest], options: Options
) -> Iterator[Remark]:
    if alone := [weight.name for weight in draft.weights if is_retypable(weight) and weight not in matches.patterns]:
        fate = "--type applies" if options.type else "the type is kept; --type would set it"
        yield Caution(f"--like has no counterpart for {counted(len(alone), 'tensor')}: {listed(alone, 3)}; {fate}")
    if unused := [weight.source_name for weight in matches.unused]:
        yield Note(f"--like has {counted(len(unused), 'tensor')} that the output lacks: {listed(unused, 3)}")
    taken = {type_name(matches.patterns[weight]): request.name for weight, request in requests.items()}
    for theirs, ours in taken.items():
        if theirs.lower() != ours:
            yield Caution(f"--like has the type {theirs}, which cannot be written; {ours} stands in for it")


def open_pattern(path: str, session: Session) -> inputs.Opened:
    with blame(path):
        return inputs.open_input(path, Options(), session, whole_set=True)


def chosen_like(pattern: Draft, chooser: Chooser) -> Chosen:
    """Type rules win. None of the pattern's values is read."""
    draft, options, format = chooser.draft, chooser.options, chooser.format
    matches = _matches(draft, pattern)
    if not matches.patterns:
        raise TensorError(
            f"it was given as --like, and matches no tensor: it has {listed((w.name for w in pattern.weights), 2)}, "
            f"and the model has {listed((w.name for w in draft.weights), 2)}; give a file of the same architecture",
            path=options.like,
        )
    requests = {
        weight: _request(theirs, format)
        for weight, theirs in matches.patterns.items()
        if is_retypable(weight) and is_retypable(theirs)
        if not any(rule.pattern.search(weight.name) for rule in options.tensor_type_rules)
    }
    given: dict[Weight, Planned] = {}
    for request in dict.fromkeys(requests.values()):
        group = draft.holding(weight for weight in requests if requests[weight] is request)
        as_rule = replace(chooser, draft=group).asking(tensor_type_rules=(TypeRule(_ANY_NAME, request),))
        for each in choose_encodings(as_rule).planned:
            is_as_asked = each.is_exact or each.encoding is request.encoding
            given[each.weight] = each._replace(reason=Reason("--like")) if is_as_asked else each
    chosen = choose_encodings(chooser, given)
    return chosen._replace(remarks=(*chosen.remarks, *_remarks(draft, matches, requests, options)))
