"""A conversion and its plan, in words."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from convert.report import LeftBehind, Report
from convert.targets.known import NONE, verdict_line
from convert.views.listing import table
from readers.text import counted, listed, size_text


def _left(entries: list[LeftBehind]) -> Iterator[str]:
    groups: dict[tuple[bool, str], list[LeftBehind]] = defaultdict(list)
    for entry in entries:
        groups[not entry.tensors, entry.reason].append(entry)
    for (is_plain, reason), group in sorted(groups.items(), key=lambda pair: pair[0][0]):
        names = listed((entry.name for entry in group), 3 if all(e.tensors == 1 for e in group) else 20)
        if is_plain:
            yield f"left behind: {names} (plain {'values' if len(group) > 1 else 'value'}; {reason})"
        else:
            size = size_text(sum(entry.nbytes for entry in group))
            yield f"left behind: {names} ({counted(sum(e.tensors for e in group), 'tensor')}, {size}; {reason})"


def conversion(report: Report) -> Iterator[str]:
    under = f" under '{report.key}'" if report.key else ""
    source = f"{report.source} ({report.source_format}, {size_text(report.source_bytes)})"
    yield f"took {counted(len(report.tensors), 'tensor')}{under} from {source}"
    if report.model:
        yield f"model: {report.model}"
    yield from _left(report.left_behind)
    for reason in dict.fromkeys(file.reason for file in report.files_left_behind):
        files = [file for file in report.files_left_behind if file.reason == reason]
        size = size_text(sum(file.nbytes for file in files))
        yield f"left behind: {listed((file.name for file in files), 12)} ({size}; {reason})"
    counts, sizes = Counter(tensor.type for tensor in report.tensors), Counter[str]()
    for tensor in report.tensors:
        sizes[tensor.type] += tensor.nbytes
    yield "types: " + ", ".join(f"{counts[name]:,} {name} ({size_text(size)})" for name, size in sizes.most_common())
    yield from (f"note: {note}" for note in report.notes)
    yield from (f"warning: {warning}" for warning in report.warnings)
    place = report.files[-1] + f" and {len(report.files) - 1} shards" * (len(report.files) > 1)
    if report.folder:
        place = f"{counted(len(report.files), 'file')} in {report.folder}"
    if report.dry_run:
        yield f"dry run: nothing was written to {place}"
    else:
        yield f"wrote{' and verified' * report.verified} {place} ({size_text(report.nbytes)}) in {report.seconds:.1f} s"
    if report.model or report.target != NONE.name:
        lines = map(verdict_line, reversed(report.loads_in))  # the command comes last, to be copied
        yield from (line for line in lines if line not in report.warnings)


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
    yield f"output size: {report.nbytes} bytes ({size_text(report.nbytes)})"
