"""The overall figure of `verify`: the one that `diff` gives for the same two files."""

from collections.abc import Sequence

from convert.checking.compare import Comparison
from convert.checking.distance import distances, overall
from convert.planning.checkpoint import weights_of
from convert.planning.plan import Plan
from convert.planning.selection import select
from convert.weights import Weight
from readers.contents import Contents
from readers.tensors.decode import UNDECODABLE


def _has_numbers(weight: Weight) -> bool:
    dtype = weight.values.dtype
    is_readable = weight.is_decodable and not weight.unreadable and dtype not in UNDECODABLE
    return is_readable and not weight.is_marker and (dtype.is_real or dtype.is_complex)


def overall_rmse(
    plan: Plan, written: Contents, path: str, results: Sequence[Comparison], threads: int | None
) -> float | None:
    """Only weights whose error the comparison did not find on its way are read again."""
    by_name = {result.name: result for result in results}
    if not by_name:
        return None
    found = {weight.name: weight for weight in weights_of(written, select(written, None, True, False), path).weights}
    errors: list[tuple[float, int]] = []
    unknown: list[tuple[Weight, Weight]] = []
    for planned in dict.fromkeys(entry.planned for entry in plan.entries):
        weight = planned.weight
        result, output = by_name.get(weight.name), found.get(weight.name)
        if not (result and output and _has_numbers(weight) and _has_numbers(output)):
            continue
        if result.rmse is not None and not result.problem:
            errors.append((result.rmse, weight.values.count))
        elif result.check == "copy" and not result.problem and not output.companions:
            errors.append((0.0, weight.values.count))
        elif output.values.count == weight.values.count:
            unknown.append((weight, output))
    measured = distances(unknown, threads, "measure")
    errors += [(each.relative_rmse, weight.values.count) for each, (weight, _) in zip(measured, unknown, strict=True)]
    return overall(errors)
