"""The results of `verify`, in words."""

from collections import Counter
from collections.abc import Iterator

from convert.checking.files import Verdict
from convert.cli.differences import about_guided
from convert.views.listing import table
from readers.text import counted, listed, size_text

WORST_SHOWN = 10
SCOPE = "this proves that the chosen tensors were written, not that they were the ones to choose"


def verdict(found: Verdict, brief: bool = False) -> Iterator[str]:
    """`brief` is for one of many, and gives only what is wrong."""
    problems = [f"{entry.name}: {entry.problem}" for entry in found.tensors if entry.problem]
    problems += [f"{name}: missing from the output" for name in found.missing]
    problems += [f"{name}: in the output, but not selected from the input" for name in found.extra]
    problems += [f"metadata {entry.key}: {entry.problem}" for entry in found.metadata]
    problems += found.error.split("\n") if found.error else []
    yield from (f"MISMATCH {problem}" if found.output else f"PROBLEM {problem}" for problem in problems)
    for entry in found.not_finite:
        yield f"{entry.name} holds {entry.nan:,} NaN and {entry.infinite:,} infinite values"
    if not brief and (lossy := [entry for entry in found.tensors if entry.rmse is not None]):
        yield "quantized tensors, worst first:"
        rows = [
            (e.name, e.type, f"{e.rmse:.4f}", f"{e.rmse_bound:.4f}", f"{e.largest_error:.3g}")
            for e in lossy[:WORST_SHOWN]
        ]
        yield from table([("tensor", "type", "relative RMSE", "bound", "largest error"), *rows], "<<>>>")
    if not brief:
        yield from about_guided(found.tensors)
    if found.left_behind and brief:
        yield f"not in {found.output}: {listed(entry.name for entry in found.left_behind)}"
    elif found.left_behind:
        yield "in the input, and not in the output:"
        yield from table(
            [(e.name, size_text(e.nbytes) if e.tensors else "plain value", e.reason) for e in found.left_behind], "<><"
        )
    if found.unread_files:
        yield f"files of the input that were not read: {listed(found.unread_files, 6 if brief else 40)}"
    if found.output and found.ok and not brief:
        yield SCOPE
    if found.output is None and not found.error:
        sums = f"{counted(found.checksums, 'checksum')} checked" if found.checksums else "the file has no checksums"
        detail = f"{counted(found.checked, 'tensor')} read, {sums}"
    else:
        checks = Counter(entry.check for entry in found.tensors if not entry.problem)
        words = {"copy": "identical", "cast": "exactly rounded", "quantized": "quantized within bounds"}
        detail = ", ".join(f"{checks[check]:,} {text}" for check, text in words.items() if checks[check])
        detail = detail or f"{counted(found.checked, 'small file')} as expected"
        detail += f"; overall relative RMSE {found.overall_rmse:.4g}" if found.overall_rmse else ""
    names = f"{found.output} against {found.source}" if found.output else found.source
    yield f"OK: {names}: {detail}" if found.ok else f"FAILED: {names}: {counted(len(problems), 'problem')}"
