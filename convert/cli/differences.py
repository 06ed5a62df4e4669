"""The result of `diff`, in words."""

from collections import Counter
from collections.abc import Iterator, Sequence

from convert.checking.compare import Comparison
from convert.checking.diff import Difference, TensorDifference
from convert.report import GUIDED
from convert.views.listing import table
from readers.text import counted, listed

WORST_SHOWN = 10


def _pair(a: object, b: object) -> str:
    return str(a) if a == b else f"{a} -> {b}"


def _row(tensor: TensorDifference) -> tuple[str, ...]:
    remark = f"NaN or infinity on one side in {counted(tensor.not_finite, 'place')}" if tensor.not_finite else ""
    figures = f"{tensor.rmse:.4g}", f"{tensor.largest_error:.3g}"
    return tensor.name_a, _pair(tensor.type_a, tensor.type_b), *figures, remark


def _some(rows: list[str], most: int | None) -> Iterator[str]:
    yield from rows[:most]
    if most is not None and len(rows) > most:
        yield f"  and {len(rows) - most:,} more; --tensors lists each"


def about_guided(tensors: Sequence[TensorDifference | Comparison]) -> Iterator[str]:
    """Why some weights' own errors stand out, and the figure to go by."""
    guided = [tensor for tensor in tensors if tensor.rounding == GUIDED]
    if guided:
        yield (
            f"guided rounding in {counted(len(guided), 'weight')}: their own error is higher on purpose, "
            "so that it cancels on the inputs that they get"
        )
    if along := [tensor.guided_rmse for tensor in tensors if tensor.guided_rmse]:
        yield f"modulation layers' output over the timesteps: relative RMSE {max(along):.3g} at worst"


def lines(found: Difference, every_tensor: bool) -> Iterator[str]:
    most = None if every_tensor else WORST_SHOWN
    for path, names in ((found.a, found.only_in_a), (found.b, found.only_in_b)):
        if names:
            yield f"only in {path}: {counted(len(names), 'tensor')}"
            yield from _some([f"  {name}" for name in names], most)
    if skipped := [tensor for tensor in found.tensors if tensor.not_compared]:
        yield f"not compared: {counted(len(skipped), 'tensor')}"
        rows = [(t.name_a, _pair(list(t.shape_a), list(t.shape_b)), t.not_compared or "") for t in skipped]
        yield from _some(table(rows, "<<<"), most)
    if renamed := [tensor for tensor in found.tensors if tensor.name_a != tensor.name_b]:
        example = f"{renamed[0].name_a} with {renamed[0].name_b}"
        yield f"matched under other names: {counted(len(renamed), 'tensor')}, as {example}"
    if retyped := Counter(_pair(t.type_a, t.type_b) for t in found.tensors if t.type_a != t.type_b):
        yield f"types that differ: {listed((f'{count:,} {pair}' for pair, count in retyped.most_common()), 12)}"
    if changed := [tensor for tensor in found.tensors if tensor.differing]:
        yield "values that differ, worst first:"
        head, *body = table([("tensor", "type", "relative RMSE", "largest error", ""), *map(_row, changed)], "<<>><")
        yield head
        yield from _some(body, most)
        yield from about_guided(changed)
    yield from (f"note: {note}" for note in found.notes)
    compared = len(found.tensors) - len(skipped)
    if found.identical:
        yield f"the same values in {counted(compared, 'tensor')}"
    elif not compared:
        yield "no tensor could be compared"
    else:
        figure = "" if found.overall_rmse is None else f"; overall relative RMSE {found.overall_rmse:.4g}"
        yield f"{counted(compared, 'tensor')} compared, {len(changed):,} with other values{figure}"
