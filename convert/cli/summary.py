"""A conversion and its plan, in words."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from convert.report import LeftBehind, Report
from convert.targets.comfyui import ComfyUI
from convert.targets.known import NONE, verdict_line
from convert.views.listing import folded_rows, table
from readers.text import counted, listed, size_text

_SMALL_SHARE = 0.001  # of the output
_FOLDED_LINES = 40


def _left_line(group: list[LeftBehind]) -> str:
    names = listed((entry.name for entry in group), 3 if all(entry.tensors == 1 for entry in group) else 20)
    if tensors := sum(entry.tensors for entry in group):
        what = f"{counted(tensors, 'tensor')}, {size_text(sum(entry.nbytes for entry in group))}"
    else:
        what = "plain values" if len(group) > 1 else "plain value"
    return f"left behind: {names} ({what}; {group[0].reason})"


def _left(report: Report) -> Iterator[str]:
    """A line for each reason, the plain values last. Several that hardly weigh anything share one."""
    by_reason: dict[tuple[bool, str], list[LeftBehind]] = defaultdict(list)
    for entry in sorted(report.left_behind, key=lambda entry: not entry.tensors):
        by_reason[not entry.tensors, entry.reason].append(entry)
    groups = list(by_reason.values())
    small = [group for group in groups if sum(entry.nbytes for entry in group) < _SMALL_SHARE * report.nbytes]
    if sum(1 for group in small if group[0].tensors) < 2:
        small = []
    yield from (_left_line(group) for group in groups if group not in small)
    if small:
        entries = [entry for group in small for entry in group]
        size = size_text(sum(entry.nbytes for entry in entries))
        yield f"left behind: {listed((entry.name for entry in entries), 4)} ({size} in all; --json gives each reason)"


def _files_left(report: Report) -> Iterator[str]:
    for reason in dict.fromkeys(file.reason for file in report.files_left_behind):
        files = [file for file in report.files_left_behind if file.reason == reason]
        size = size_text(sum(file.nbytes for file in files))
        yield f"left behind: {listed((file.name for file in files), 12)} ({size}; {reason})"


def _outcome(report: Report) -> str:
    place = report.files[-1] + (f" and {len(report.files) - 1} shards" if len(report.files) > 1 else "")
    if report.folder:
        place = f"{counted(len(report.files), 'file')} in {report.folder}"
    sizes = f"{size_text(report.source_bytes)} -> {size_text(report.nbytes)}"
    if report.is_source:
        return f"nothing was written: {report.source} is the file to use, as it is"
    if report.dry_run:
        return f"dry run: nothing was written to {place} ({sizes})"
    return f"{'wrote and verified' if report.verified else 'wrote'} {place} ({sizes}) in {report.seconds:.1f} s"


def _errand(report: Report) -> Iterator[str]:
    """For someone who named a card or a ComfyUI, and wants few words."""
    card, comfyui = report.card, report.comfyui
    yield f"{report.model}: {card.reason}" if card else f"model: {report.model}"
    yield _outcome(report)
    verdict = next(each for each in report.loads_in if each.program == (card.program if card else ComfyUI.name))
    if comfyui and comfyui.steps:
        yield f"in ComfyUI, {comfyui.steps}"
    elif card and card.flags and report.command:
        yield f"load it with: {report.command} {card.flags}"
    elif verdict_line(verdict) not in report.warnings:
        yield verdict_line(verdict)
    if comfyui and comfyui.lacks:
        yield f"this ComfyUI still lacks {'; '.join(comfyui.lacks)}"
    yield from _left(report)
    yield from (f"warning: {warning}" for warning in report.warnings)


def conversion(report: Report) -> Iterator[str]:
    """What it is, how large, and where it loads; then the details, with the warnings last, where the eye rests."""
    if report.card or report.comfyui:
        yield from _errand(report)
        return
    if report.model:
        yield f"model: {report.model}"
    yield _outcome(report)
    if report.model or report.target != NONE.name:
        yield from (line for line in map(verdict_line, report.loads_in) if line not in report.warnings)
    under = f" under '{report.key}'" if report.key else ""
    yield f"took {counted(report.source_tensors, 'tensor')}{under} from {report.source} ({report.source_format})"
    counts, sizes = Counter(tensor.type for tensor in report.tensors), Counter[str]()
    for tensor in report.tensors:
        sizes[tensor.type] += tensor.nbytes
    yield "types: " + ", ".join(f"{counts[name]:,} {name} ({size_text(size)})" for name, size in sizes.most_common())
    if report.overall_rmse:
        yield f"error: overall relative RMSE {report.overall_rmse:.4g}"
    yield from _left(report)
    yield from _files_left(report)
    yield from (f"note: {note}" for note in report.notes)
    yield from (f"warning: {warning}" for warning in report.warnings)


def _output_size(report: Report) -> str:
    return f"output size: {report.nbytes} bytes ({size_text(report.nbytes)})"


def folded_plan(report: Report) -> Iterator[str]:
    """For a terminal: the tensors by type and reason, the largest share first, with repeated layers on one line."""
    groups: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for tensor in report.tensors:
        groups[tensor.type, tensor.reason].append(vars(tensor))
    is_folded = False
    for (dtype, reason), tensors in sorted(groups.items(), key=lambda pair: -sum(t["nbytes"] for t in pair[1])):
        rows = folded_rows(tensors, max(4, _FOLDED_LINES // len(groups)))
        is_folded |= len(rows) < len(tensors)
        yield f"{dtype}: {reason}"
        yield from table([(name, count, shape, size) for name, count, _, shape, size in rows], "<><>")
    if is_folded:
        yield "(repeated layers share a line; in a pipe or with --json, each tensor has its own)"
    yield _output_size(report)


def plan(report: Report) -> Iterator[str]:
    rows = [
        (
            tensor.name,
            str(list(tensor.shape)),
            tensor.type if tensor.type == tensor.source_type else f"{tensor.source_type} -> {tensor.type}",
            size_text(tensor.nbytes),
            tensor.reason + f"; was {tensor.source_name}" * (tensor.source_name != tensor.name),
        )
        for tensor in report.tensors
    ]
    yield from table(rows, "<<<><")
    yield _output_size(report)
