"""A ladder's results, in words."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from convert.ladders.results import CONVERTED, FAILED, PLANNED, SKIPPED, Ladder, Step
from convert.ladders.table import card, percent
from convert.views.listing import table
from readers.text import listed, size_text


def _said_once(found: Ladder, texts_of: Callable[[Step], list[str]]) -> Iterator[str]:
    """With the types that it is about, unless it is about all."""
    steps = [step for step in found.results if step.status != FAILED]
    types_by_text: dict[str, list[str]] = defaultdict(list)
    for step in steps:
        for text in texts_of(step):
            types_by_text[text].append(step.type)
    for text, types in types_by_text.items():
        yield text if len(types) == len(steps) else f"{listed(types, 12)}: {text}"


def problems(found: Ladder) -> Iterator[str]:
    yield from (f"warning: {text}" for text in _said_once(found, lambda step: step.warnings))
    types_by_reason: dict[str, list[str]] = defaultdict(list)
    for step in found.results:
        if step.status == FAILED:
            types_by_reason[step.reason].append(step.type)
    for reason, types in types_by_reason.items():
        yield from f"error: {listed(types, 12)}: {reason}".split("\n")


def _row(step: Step) -> tuple[str, ...]:
    if step.status == FAILED:
        return Path(step.output).name, FAILED, "", "", "", ""
    figures = size_text(step.nbytes), str(step.bits_per_weight), percent(step.overall_rmse), percent(step.guided_rmse)
    return Path(step.output).name, *figures, card(step)


def lines(found: Ladder) -> Iterator[str]:
    if found.model:
        yield f"model: {found.model}"
    yield from table([("file", "size", "bits", "error", "guided", "card"), *map(_row, found.results)], "<>>>>>")
    yield from (f"note: {text}" for text in _said_once(found, lambda step: step.notes))
    yield from problems(found)
    counts = Counter(step.status for step in found.results)
    made = PLANNED if found.dry_run else CONVERTED
    total = size_text(sum(step.nbytes for step in found.results if step.status == made))
    tally = f"{counts[made]} {made}, {counts[SKIPPED]} up to date, {counts[FAILED]} failed"
    yield f"{tally}; {total} {'to write' if found.dry_run else 'written'}"
    if found.table:
        yield f"the table for the model card is {found.table}"
