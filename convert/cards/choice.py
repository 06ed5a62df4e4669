"""--vram: the best file for a card. docs/cards.md lists the steps."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from convert.cards.card import Card
from convert.cards.comfyui import Installation
from convert.cards.trial import Trial, Trials, program_of
from convert.mixes import REQUESTS
from convert.option_values import Budget, Capability
from convert.options import Options
from convert.planning import layout
from convert.targets.comfyui import ComfyUI
from convert.targets.comfyui_loading import layers_since
from convert.targets.verdict import NO, UNKNOWN, YES
from readers.schemes.scheme import Kind
from readers.tensors.dtypes import FP8, DType
from readers.text import size_text
from writers.formats.format import Format
from writers.formats.gguf_file import GGUF
from writers.formats.safetensors_file import SAFETENSORS

# The 8-bit types that cards compute with, the more exact first, and the capability from which they do.
NATIVE_TYPES: dict[str, Capability] = {"int8_convrot": (7, 5), "fp8": (8, 9)}
_NEVER_EMULATED = {Kind.INT8, Kind.INT8_CONVROT, Kind.W4A8, Kind.W4A4}
LEAST_TYPE, LEAST_GUIDED_TYPE = REQUESTS["q3_k"], REQUESTS["q2_k"]
WORTH_A_LOSS = 0.95  # of the size


class Step(StrEnum):
    """Public, as a report's `card.choice`."""

    KEPT = "kept"
    CAST = "cast"
    NATIVE = "native"
    FIT = "fit"


class Pick(NamedTuple):
    """`options` are those of the conversion. For `FIT`, the `trial` is the least that is worth running."""

    step: Step
    trial: Trial
    options: Options


def needs_nvidia(trial: Trial) -> bool:
    return any(weight.scheme and weight.scheme.kind in _NEVER_EMULATED for weight in trial.file.draft.weights)


def has_fp8(trial: Trial) -> bool:
    """Also as the scales of a narrower type."""
    return any(entry.tensor.dtype in FP8 for entry in trial.plan.entries)


def _may_run(trial: Trial, card: Card) -> bool:
    if card.is_mac:
        return not (has_fp8(trial) or needs_nvidia(trial))
    return card.capability is None or card.reaches(NATIVE_TYPES["int8_convrot"]) or not needs_nvidia(trial)


def _least_bytes(least: Trial) -> int:
    """Of a file at the least type, with the weights whose rounding is surely guided one type lower."""
    plan = least.plan
    files = plan.format.files(Path("model"), layout.shards(plan.entries, None), plan.metadata)
    guided_bytes = sum(
        entry.tensor.nbytes
        for entry in plan.entries
        if entry.tensor.dtype is LEAST_TYPE.dtype and entry.planned.is_surely_guided
    )
    saved_share = 1 - LEAST_GUIDED_TYPE.encoding.bits_per_weight / LEAST_TYPE.encoding.bits_per_weight
    return sum(file.nbytes for file in files.values()) - int(saved_share * guided_bytes)


def _candidates(trials: Trials, kept: Trial, format: Format | None, card: Card) -> list[Pick]:
    """Beside the source as it is, the best first."""
    has_bf16 = any(weight.source_type is DType.BF16 for weight in trials.opened.draft.weights)
    sixteen_bits = REQUESTS["bf16" if has_bf16 else "f16"]
    found = [(Step.CAST, trials(kept.plan.format, type=sixteen_bits))]
    if format is not GGUF and program_of(trials.options) == ComfyUI.name:
        for name in (name for name, capability in NATIVE_TYPES.items() if card.reaches(capability)):
            other_type = trials.options.other_type or sixteen_bits
            native = trials(SAFETENSORS, type=REQUESTS[name], other_type=other_type)
            found += [(Step.NATIVE, native)] * any(entry.planned.becomes_a_layer for entry in native.plan.entries)
    if format is not SAFETENSORS and not trials.options.max_shard_size:
        found.append((Step.FIT, trials(GGUF, type=LEAST_TYPE)))
    return [Pick(step, trial, trial.options) for step, trial in found]


def _fitted(least: Pick, nbytes: int) -> Pick:
    text, least_bits = size_text(nbytes).replace(" ", ""), LEAST_TYPE.encoding.bits_per_weight
    budget = Budget(nbytes, is_per_weight=False, text=text, least_bits=least_bits)
    return least._replace(options=replace(least.options, type=None, fit=budget))


def pick(trials: Trials, format: Format | None, card: Card, comfyui: Installation | None) -> Pick:
    """`format` is the one that was asked for, if any."""

    def doubts(each: Pick) -> tuple[bool, int, bool]:
        is_too_new = comfyui is not None and comfyui.is_before(layers_since(each.trial.file))
        return not _may_run(each.trial, card), (YES, UNKNOWN, NO).index(each.trial.verdict), is_too_new

    source = trials(format or trials.own_format)
    kept, free_bytes = Pick(Step.KEPT, source, source.options), source.room.free_on(card.nbytes)
    if source.room.weights <= free_bytes and not any(doubts(kept)):
        return kept
    picks = [kept, *_candidates(trials, source, format, card)]
    fewest = min(map(doubts, picks))
    picks = [each for each in picks if doubts(each) == fewest]
    for each in picks:
        if each.step is not Step.FIT and each.trial.room.weights <= free_bytes:
            return each
    sizes = [
        max(free_bytes, _least_bytes(each.trial)) if each.step is Step.FIT else each.trial.room.weights
        for each in picks
    ]
    # If nothing fits, the least is offloaded; but a file is not made worse for next to nothing.
    enough = free_bytes if min(sizes) <= free_bytes else min(sizes) / WORTH_A_LOSS
    best, nbytes = next((each, nbytes) for each, nbytes in zip(picks, sizes, strict=True) if nbytes <= enough)
    return _fitted(best, nbytes) if best.step is Step.FIT else best
