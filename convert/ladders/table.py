"""STEM-ladder.md, for a model card. It names no folder and no server."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from convert.ladders.results import FAILED, Ladder, Step
from convert.targets.comfyui import ComfyUI
from convert.targets.known import LOADERS
from convert.targets.verdict import NO, YES
from readers.text import printable, size_text
from writers.formats.layout import holding
from writers.output import Destination, Output

_MARK = "<!-- Written by ckpt-convert ladder. Its next run replaces this file. -->"
# All but letters, digits and quiet punctuation; an underscore is quiet inside a word. `www.` would start a link.
_ACTIVE = re.compile(r"[^\w .,;()'\"/-]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.", re.IGNORECASE)
_COLUMNS = {
    "File": ":--",
    "Size": "--:",
    "Bits a weight": "--:",
    "Error": "--:",
    "Guided layers' error": "--:",
    "Loads in": ":--",
    "Card": "--:",
    "SHA-256": ":--",
}
_ERROR = "**Error** is the weights' relative RMSE against the source, measured as the file was written."
_GUIDED = (
    "**Guided layers' error** is that of the modulation layers' output over the timesteps. Where they are guided, "
    "their rounding errors cancel there, at the price of a higher error in their weights."
)


def _as_text(text: str) -> str:
    return _ACTIVE.sub(lambda active: f"&#{ord(active[0])};", printable(text))


def percent(error: float | None) -> str:
    return "-" if error is None else f"{100 * error:.3g}%"


def card(step: Step) -> str:
    return f"{step.card_gb} GB" if step.card_gb else "-"


def _programs(step: Step) -> str:
    verdicts = {each.verdict for each in step.loads_in}
    names = (LOADERS[each.program].program for each in step.loads_in if each.verdict == YES)
    return ", ".join(names) or ("neither" if verdicts == {NO} else "not known")


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cells(step: Step) -> list[str]:
    figures = size_text(step.nbytes), str(step.bits_per_weight), percent(step.overall_rmse), percent(step.guided_rmse)
    return [_as_text(Path(step.output).name), *figures, _programs(step), card(step), f"`{step.sha256}`"]


def _in_comfyui(steps: Sequence[Step]) -> Iterator[str]:
    types_by_way: dict[str, list[str]] = defaultdict(list)
    for step in steps:
        for each in step.loads_in:
            if (each.program, each.verdict) == (ComfyUI.name, YES):
                types_by_way[each.reason].append(step.type)
    for way, types in types_by_way.items():
        yield f"**In ComfyUI** ({_as_text(', '.join(types))}): {_as_text(way)}."


def markdown(ladder: Ladder) -> str:
    steps = sorted((step for step in ladder.results if step.status != FAILED), key=lambda step: step.nbytes)
    legend = [_ERROR]
    if any(step.guided_rmse is not None for step in steps):
        legend.append(_GUIDED)
    if ladder.card_task:
        legend.append(f"**Card** is the smallest on which ComfyUI should hold it whole, beside {ladder.card_task}.")
    lines = [
        _MARK,
        "",
        f"{_as_text(ladder.model or 'The model')}, from a source of {size_text(ladder.source_bytes)}.",
        "",
        _row(_COLUMNS),
        _row(_COLUMNS.values()),
        *(_row(_cells(step)) for step in steps),
        "",
        *(f"- {text}" for text in (*legend, *_in_comfyui(steps))),
    ]
    return "\n".join(lines) + "\n"


def _is_ours(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_MARK)) == _MARK.encode()


def as_output(path: Path, text: str, force: bool) -> Output:
    return Output(Destination(path), {path: holding(text.encode())}, may_replace=lambda old: force or _is_ours(old))
