"""A batch's results, in words: a line for each model, and then what someone who is tidying up needs to know."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from convert.batches.run import Results
from convert.batches.task import Outcome
from convert.views.listing import table
from readers.opening.paths import stem_of
from readers.text import counted, listed, size_text


def _reason(outcome: Outcome) -> str:
    return " ".join(outcome.reason.split("\n"))


def _table(outcomes: Sequence[Outcome]) -> list[str]:
    rows = [(o.status, o.source, _reason(o) or f"{o.output} ({size_text(o.nbytes)})") for o in outcomes]
    return table(rows, "<<<", widest=50)


def _short_lines(outcome: Outcome) -> Iterator[str]:
    name, output = Path(outcome.source).name, Path(outcome.output)
    if not outcome.output_bytes:
        yield f"  {outcome.status:>18}  {name}"
        yield f"{'':22}{_reason(outcome)}"
        return
    sizes = f"{size_text(outcome.source_bytes)} -> {size_text(outcome.output_bytes):>7}"
    yield f"  {'up to date' if outcome.reason else sizes:>18}  {name}"
    if stem_of(name) != output.stem and name not in (output.name, output.stem):
        yield f"  {'as':>18}  {output.name}"


def _by_folder(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """For a terminal, where two whole paths do not fit on a line."""

    def folders(outcome: Outcome) -> tuple[str, str]:
        return os.path.dirname(outcome.source) or os.curdir, os.path.dirname(outcome.output) or os.curdir

    for (source, output), group in itertools.groupby(sorted(outcomes, key=folders), folders):
        yield f"{source} -> {output}"
        yield from itertools.chain.from_iterable(map(_short_lines, group))


def _warnings(outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield from (f"warning: {outcome.source}: {text}" for outcome in outcomes for text in outcome.warnings)
    for what in dict.fromkeys(outcome.replaces for outcome in outcomes if outcome.replaces):
        group = [outcome for outcome in outcomes if outcome.replaces == what]
        verb = "would replace" if group[0].status == "planned" else "replaced"
        yield f"warning: {verb} {listed((outcome.output for outcome in group), 3)}: {what}"


def problems(found: Results) -> Iterator[str]:
    yield from _table([outcome for outcome in found.results if outcome.status == "failed"])
    yield from _warnings(found.results)


def _originals(outcomes: Sequence[Outcome]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.keep or not outcome.output_bytes:
            by_reason["; ".join(outcome.keep) or "not converted"].append(outcome.source)
    if by_reason:
        yield "keep these originals, which hold what the outputs lack:"
    for reason, sources in by_reason.items():
        yield from (f"  {source}" for source in sources)
        yield f"      {reason}"


def lines(found: Results, is_terminal: bool) -> Iterator[str]:
    outcomes = found.results
    yield from _by_folder(outcomes) if is_terminal else _table(outcomes)
    yield from _warnings(outcomes)
    for group in found.same_weights:
        yield "these hold the same weights:"
        yield from (f"  {source}" for source in group)
    yield from _originals(outcomes)
    if found.other_files:
        kinds = Counter(Path(path).suffix.lower() or "with no suffix" for path in found.other_files)
        counts = listed(f"{count:,} {kind}" for kind, count in kinds.most_common())
        yield f"not copied: {counted(len(found.other_files), 'other file')} ({counts}), such as {found.other_files[0]}"
    counts_of = Counter(outcome.status for outcome in outcomes)
    first = "planned" if counts_of["planned"] else "converted"
    tally = ", ".join(f"{counts_of[status]:,} {status}" for status in (first, "skipped", "failed"))
    total = size_text(sum(outcome.nbytes for outcome in outcomes))
    yield f"{tally}; {total} {'to write' if counts_of['planned'] else 'written'}"
    if found.output_bytes:
        yield f"before: {size_text(found.source_bytes)}; after: {size_text(found.output_bytes)}; the originals stay"
