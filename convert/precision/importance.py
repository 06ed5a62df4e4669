"""--imatrix: finding each quantized weight's entry."""

import functools
from collections.abc import Mapping

from convert.precision.choice import Chosen
from convert.precision.planned import Planned
from convert.remarks import Caution
from convert.targets.sdcpp_importance import DIFFUSION_MODELS, recorded_names
from convert.weights import Draft, Weight
from readers.errors import TensorError
from readers.formats.imatrix import Importance
from readers.text import counted, listed
from writers.encodings.guide import Guide


def _only_prefix(draft: Draft, matrix: Mapping[str, Importance], path: str) -> str:
    """Of the one diffusion model in the matrix that has this model's names."""
    other_names = recorded_names(draft)

    def is_candidate(prefix: str) -> bool:
        names = (name for weight in draft.weights for name in other_names(weight.name, prefix))
        return any(name.startswith(prefix) and name in matrix for name in names)

    candidates = list(filter(is_candidate, DIFFUSION_MODELS))
    if len(candidates) > 1:
        choices = " or ".join(f"--imatrix-prefix {prefix}" for prefix in candidates)
        raise TensorError(f"it has entries for {len(candidates)} models with these names; give {choices}", path=path)
    return (*candidates, DIFFUSION_MODELS[0])[0]


def _entries_of(
    draft: Draft, matrix: Mapping[str, Importance], path: str, given: str | None
) -> dict[Weight, Importance]:
    prefix = _only_prefix(draft, matrix, path) if given is None else given.removesuffix(".") + "."
    if given is not None and not any(name.startswith(prefix) for name in matrix):
        raise TensorError(
            f"no entry starts with the --imatrix-prefix '{prefix}'; it has {listed(matrix, 2)}", path=path
        )
    # A weight's own name may be that of the other model's entry.
    others = tuple(other for other in DIFFUSION_MODELS if other != prefix and prefix != DIFFUSION_MODELS[0])
    other_names, entries = recorded_names(draft), {}
    for weight in draft.weights:
        own = [name for name in (weight.name, weight.source_name) if not name.startswith(others)]
        names = (*([prefix + weight.name] if given else []), *other_names(weight.name, prefix), *own)
        if entry := next(filter(None, map(matrix.get, names)), None):
            entries[weight] = entry
    if not entries:
        raise TensorError(
            f"the importance matrix matches no tensor: it has {listed(matrix, 2)}, and the model has "
            f"{listed((weight.name for weight in draft.weights), 2)}; collect one for this model",
            path=path,
        )
    return entries


def _weighted(planned: Planned, entry: Importance, path: str) -> Planned:
    shape = planned.weight.shape
    columns = shape[-1]
    experts = shape[-3] if len(shape) > 2 else 1
    if entry.sums.count not in (columns, columns * experts):
        raise TensorError(
            f"its entry has {entry.sums.count} values, and its rows have {columns}; collect the matrix for this model",
            path=path,
            tensor=planned.weight.name,
        )
    reason = planned.reason._replace(text=f"{planned.reason.text}, with importances")
    return planned._replace(reason=reason, guide=Guide(functools.partial(entry.columns, columns)))


def with_importances(
    chosen: Chosen, draft: Draft, matrix: Mapping[str, Importance], path: str, prefix: str | None = None
) -> Chosen:
    entries = _entries_of(draft, matrix, path, prefix)
    planned = tuple(
        _weighted(each, entries[each.weight], path) if each.takes_importance and each.weight in entries else each
        for each in chosen.planned
    )
    searched = [each for each in planned if each.takes_importance]
    remarks = chosen.remarks
    if not searched:
        remarks += (Caution("--imatrix has no effect, as no tensor gets a type that uses one"),)
    elif without := [each.weight.name for each in searched if each.guide is None]:
        remarks += (
            Caution(f"the importance matrix has no entry for {counted(len(without), 'tensor')}: {listed(without)}"),
        )
    return Chosen(planned, remarks)
