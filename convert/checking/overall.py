"""The overall figure of `verify`: the one that `diff` gives for the same two files."""

from collections.abc import Sequence

from convert.checking.compare import Comparison
from convert.checking.distance import distances
from convert.planning.checkpoint import weights_of
from convert.planning.measuring import Measures, overall
from convert.planning.plan import Plan
from convert.planning.selection import select
from convert.weights import Weight
from readers.contents import Contents


def overall_rmse(
    plan: Plan, written: Contents, path: str, results: Sequence[Comparison], measures: Measures, threads: int | None
) -> float | None:
    """Only weights whose error the comparison did not find on its way are read again."""
    by_name = {result.name: result for result in results}
    if not by_name:
        return None
    found = {weight.name: weight for weight in weights_of(written, select(written, None, True, False), path).weights}
    is_sound = not any(result.problem for result in results)
    errors: list[tuple[float, int]] = []
    unknown: list[tuple[Weight, Weight]] = []
    for planned in dict.fromkeys(entry.planned for entry in plan.entries):
        weight = planned.weight
        result, output = by_name.get(weight.name), found.get(weight.name)
        if not (result and output and weight.has_numbers and output.has_numbers):
            continue
        if result.rmse is not None and not result.problem:
            errors.append((result.rmse, weight.values.count))
        elif result.check == "copy" and not result.problem and not output.companions:
            errors.append((0.0, weight.values.count))
        elif is_sound and (rmse := measures.rmse(weight)) is not None:
            errors.append((rmse, weight.values.count))
        elif output.values.count == weight.values.count:
            unknown.append((weight, output))
    measured = distances(unknown, threads, "measure")
    errors += [(each.relative_rmse, weight.values.count) for each, (weight, _) in zip(measured, unknown, strict=True)]
    return overall(errors)
