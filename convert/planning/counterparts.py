"""Which weight of one model is which of another."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from convert.models.parts import SETTINGS
from convert.models.recognise import by_prefixes
from convert.planning import compose
from convert.weights import Draft, Weight
from readers.errors import TensorError
from writers.encodings.known import BY_SCHEME

DEEPEST_PREFIX = 4

# Weights by their component, where that is known, and their name.
Keyed = dict[tuple[str | None, str], Weight]


class Pairing(NamedTuple):
    """Where it took a translation to pair them, these weights are the translated ones, and may be fused or split."""

    pairs: list[tuple[Weight, Weight]]
    only_first: list[Weight]
    only_second: list[Weight]


def type_name(weight: Weight) -> str:
    """How the input has it: as `--type` spells it, where that can write the same."""
    if weight.scheme is None:
        return f"{weight.source_type} with scales" if weight.was_packed else weight.source_type.name
    kind = weight.scheme.as_comfy.kind if weight.scheme.as_comfy else weight.scheme.kind
    return BY_SCHEME[kind].name if kind in BY_SCHEME else kind.value


def _without_prefixes(draft: Draft) -> Iterator[Keyed]:
    """As they are, and without each prefix that most of them have."""
    counts = Counter(
        prefix
        for weight in draft.weights
        for prefix in itertools.accumulate(f"{level}." for level in weight.name.split(".", DEEPEST_PREFIX)[:-1])
    )
    for prefix in ("", *(prefix for prefix, count in counts.items() if 2 * count > len(draft.weights))):
        yield {(None, weight.name.removeprefix(prefix)): weight for weight in draft.weights}


def _by_component(draft: Draft) -> Keyed:
    """Each component without its prefix, and under its original names."""
    model = draft.model or by_prefixes({weight.name: weight.shape for weight in draft.weights})
    parts: dict[str | None, list[Weight]] = defaultdict(list)
    for weight in draft.weights:
        parts[None if weight.name in SETTINGS else model.part_of(weight.name)[0]].append(weight)
    keyed: Keyed = {}
    for part, weights in parts.items():
        component = Draft(tuple(weights))
        if part is not None:
            try:
                component = compose.alone(component, model.parts[part])
            except TensorError:  # codes that cannot be decoded cannot be fused either
                component = compose.without_prefix(component, model.parts[part])
        keyed |= {(part, weight.name): weight for weight in component.weights}
    return keyed


def _is_whole(keyed: Keyed, draft: Draft) -> bool:
    """Two names may have become one, and then a weight would go unmentioned."""
    found = {origin for weight in keyed.values() for origin in weight.origins}
    return all(origin in found for weight in draft.weights for origin in weight.origins)


def _paired(first: Keyed, second: Keyed) -> Pairing:
    return Pairing(
        [(weight, second[key]) for key, weight in first.items() if key in second],
        [weight for key, weight in first.items() if key not in second],
        [weight for key, weight in second.items() if key not in first],
    )


def _attempts(first: Draft, second: Draft) -> Iterator[tuple[Keyed, Keyed]]:
    yield from itertools.product(_without_prefixes(first), _without_prefixes(second))
    yield _by_component(first), _by_component(second)


def _unpaired(pairing: Pairing) -> int:
    return sum(len(weight.origins) for weight in (*pairing.only_first, *pairing.only_second))


def counterparts(first: Draft, second: Draft) -> Pairing:
    """By the way of naming that leaves fewest over, and of several such, by the one that changes names least."""
    best = Pairing([], list(first.weights), list(second.weights))
    for one, other in _attempts(first, second):
        pairing = _paired(one, other)
        if (
            pairing.pairs
            and _unpaired(pairing) < _unpaired(best)
            and _is_whole(one, first)
            and _is_whole(other, second)
        ):
            best = pairing
        if not _unpaired(best):
            break
    return best
