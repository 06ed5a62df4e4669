"""How much a weight's relative squared error moves the model's output. docs/fit-method.md has the method.

The unit is a tenth of a whole block's. `benchmarks/sensitivity.py` measures the figures.
"""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from convert.models.family import Role, is_among
from convert.models.parts import DIFFUSION
from convert.models.recognise import Model
from convert.models.roles import role_of, roles_of
from convert.precision.curves import diffusion_model
from convert.weights import Draft, Weight

BY_ROLE = {
    Role.QUERIES: 0.4,
    Role.KEYS: 0.4,
    Role.VALUES: 1.9,
    Role.FUSED_QKV: 3.5,
    Role.ATTENTION_OUT: 1.0,
    Role.FEED_FORWARD_IN: 3.3,
    Role.FEED_FORWARD_OUT: 2.0,
    Role.MODULATION: 5.0,  # not measured: its gates scale both outputs, and its scales and shifts move both inputs
}
WITHOUT_ROLE = 2.0
GATED_OUT = 3.1  # the output of a feed-forward that has a gate
LAST_BLOCK = 2.2  # times the role's
OUTER_BLOCK = 4.0  # for those that a family names: worth a bit more for each value, as in the mixes
# Every token passes through these once, however deep the model, so they are shares of all the blocks together.
TABLE_SHARE = 0.06
HEAD_SHARE = 0.6  # measured as 0.3 and as 60; more would starve the blocks of models like the first
HEAD_PER_VALUE = 2.2  # times the blocks', at least: a head may be half of a small model

_FEED_FORWARD = (Role.FEED_FORWARD_IN, Role.FEED_FORWARD_OUT)
_EXPERT_NUMBER = re.compile(r"(?<=experts)\.\d+")
_BLOCK = re.compile(r"(?P<stack>.*?)\.(?P<number>\d{1,9})\.")
_MAY_BE_HEAD = re.compile(r"(^|\.)(wte|embed_tokens|token_embd|tok_embeddings|shared)\.weight$")
_ENCODER, _DECODER = re.compile(r"(^|\.)enc(oder)?\."), re.compile(r"(^|\.)dec(oder)?\.")


def _by_role(names: Sequence[str]) -> dict[str, float]:
    """A feed-forward's gate and up layers share their role's figure, and so do its experts."""
    roles = {name: role for name in names if (role := role_of(name)) in BY_ROLE}
    groups = {
        name: (role, _EXPERT_NUMBER.sub("", name).rsplit(".", 2)[0] if role in _FEED_FORWARD else name)
        for name, role in roles.items()
    }
    members = Counter(groups.values())
    found = {}
    for name, (role, owner) in groups.items():
        is_gated = role is Role.FEED_FORWARD_OUT and members[Role.FEED_FORWARD_IN, owner] > members[role, owner]
        found[name] = (GATED_OUT if is_gated else BY_ROLE[role]) / members[role, owner]
        found[name] += sum(BY_ROLE[second] for second in roles_of(name)[1:])  # it may do the work of two layers
    return found


def in_last_blocks(names: Sequence[str]) -> set[str]:
    places = {name: (found["stack"], int(found["number"])) for name in names if (found := _BLOCK.match(name))}
    last = dict(sorted(places.values()))
    return {name for name, (stack, number) in places.items() if number == last[stack]}


def _table_is_head(names: Sequence[str]) -> bool:
    """A language model that has no head of its own predicts through its embedding table."""
    is_encoder = any(map(_ENCODER.search, names)) and not any(map(_DECODER.search, names))
    return not is_encoder and all(role_of(name) is not Role.HEAD for name in names)


def _of_component(weights: dict[str, Weight], may_predict: bool, factors: Mapping[Weight, float]) -> dict[str, float]:
    names = list(weights)
    found = _by_role(names)
    last = in_last_blocks(list(found))
    for name in found:
        found[name] *= factors.get(weights[name], LAST_BLOCK if name in last else 1)
    # One that is far larger than the rest may be a table or a head, and must not be starved for its size.
    usual_count = statistics.median(weight.values.count for weight in weights.values()) or 1
    for name in names:
        if role_of(name) is None:
            found[name] = WITHOUT_ROLE * max(1, weights[name].values.count / usual_count)
    blocks = sum(found.values()) or 1
    block_values = sum(weights[name].values.count for name in found) or 1
    table_is_head = may_predict and _table_is_head(names)
    for name in names:
        if name not in found:
            is_head = role_of(name) is Role.HEAD or (table_is_head and _MAY_BE_HEAD.search(name))
            as_head = max(HEAD_SHARE, HEAD_PER_VALUE * weights[name].values.count / block_values)
            found[name] = blocks * (as_head if is_head else TABLE_SHARE)
    return found


def measured_factors(draft: Draft) -> dict[Weight, float]:
    """Those of the family's own table, which stand in for the last block's."""
    if not (found := diffusion_model(draft)) or not (family := found.component.family):
        return {}
    rows = reversed([*family.sensitivities.items()])  # so that the first wins
    return {w: factor for pattern, factor in rows for name, w in found.named if re.match(pattern, name)}


def sensitivities(
    weights: Sequence[Weight], model: Model | None, factors: Mapping[Weight, float] | None = None
) -> dict[Weight, float]:
    """The figure of each of a model's matrices."""
    components: dict[str | None, dict[str, Weight]] = defaultdict(dict)
    for weight in weights:
        components[model.part_of(weight.name)[0] if model else None][weight.name] = weight
    found: dict[Weight, float] = {}
    for part, named in components.items():
        figures = _of_component(named, may_predict=model is None or model.kind != DIFFUSION, factors=factors or {})
        outer_blocks = model.family.outer_blocks if model and part == DIFFUSION else ()
        for name, weight in named.items():
            own_name = model.part_of(name)[1] if model else name
            found[weight] = figures[name] * (OUTER_BLOCK if is_among(own_name, outer_blocks) else 1)
    return found
