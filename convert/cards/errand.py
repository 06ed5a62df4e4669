"""A conversion for a card or a ComfyUI: what it comes to in the other options, where it goes, and what to say."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from convert.cards.card import Card, card_of, is_apple_silicon
from convert.cards.choice import Pick, Step, has_fp8, needs_nvidia, pick
from convert.cards.comfyui import Installation
from convert.cards.room import GIB, Room
from convert.cards.trial import Trial, Trials, program_of
from convert.destination import resolve
from convert.models.parts import DIFFUSION
from convert.models.recognise import Model
from convert.options import OPTIONS, Options
from convert.planning.output import OutputPlan, plan_file
from convert.planning.plan import Plan
from convert.planning.reporting import report_of
from convert.precision.labels import labelled
from convert.report import CardReport, ComfyUIReport, LeftBehind, Report
from convert.targets.comfyui import ComfyUI
from convert.targets.comfyui_loading import steps_to_load
from convert.targets.verdict import YES
from readers.blobs.session import Session
from readers.errors import blame
from readers.metadata import describes_bytes
from readers.opening.paths import stem_of
from writers.formats.format import Format
from writers.output import Destination

_LONGEST_LORA_NAME = 24
# With no others than these, a plan that copies everything would give the source again.
_HARMLESS = ("target", "dialect", "drop_ema", "no_widen", "other_type", "rounding", "only")
_SDCPP_FLAGS = "--diffusion-fa --vae-tiling"
_SDCPP_OFFLOADING = "--offload-to-cpu --max-vram -1 --stream-layers"


def _is_a_copy(plan: Plan, options: Options) -> bool:
    contents, defaults = plan.opened.contents, Options()
    changes = (name for name, option in OPTIONS.items() if option.changes_output and name not in _HARMLESS)
    return (
        all(getattr(options, name) == getattr(defaults, name) for name in changes)
        and contents.reader is plan.format.reader
        and Path(plan.source).suffix in plan.format.suffixes  # by which ComfyUI tells the format
        and all(entry.planned.is_copied for entry in plan.entries)
        and {entry.tensor.name for entry in plan.entries} == set(contents.root)
        and all(key in contents.metadata or describes_bytes(key) or key == "format" for key in plan.metadata)
    )


def _what(chosen: Pick, done: Trial) -> str:
    if chosen.step is Step.FIT:
        bits = 8 * sum(entry.tensor.nbytes for entry in done.plan.entries)
        return f"GGUF at {bits / sum(weight.values.count for weight in done.file.draft.weights):.1f} bits a weight"
    if chosen.options.type is None:
        return "its own types"
    return chosen.options.type.name + ", which this card runs natively" * (chosen.step is Step.NATIVE)


def _why(room: Room, card: Card, program: str) -> str:
    """In GiB throughout, or a card of 32 GB would seem to have 32.2 GB to spare."""
    taken = f"the weights take {room.weights / GIB:.1f} GiB of the card's {card.size}"
    if room.nbytes <= card.nbytes:
        return f"{taken}, which leaves room for {room.task}"
    how = "ComfyUI will offload a part" if program == ComfyUI.name else "the flags below offload a part"
    return f"{taken}, which leaves too little for {room.task}; {how}, which is slower and still works"


def _sdcpp_flags(done: Trial, is_offloaded: bool) -> str:
    """The room was reckoned for a fused attention, and for this file alone."""
    main = done.file.main
    if main.part != DIFFUSION:  # it has to leave the card to the diffusion model afterwards
        return f"{_SDCPP_FLAGS} {_SDCPP_OFFLOADING}"
    has_encoders_elsewhere = main.family and set(main.family.needs) - {"vae", *done.file.model.parts}
    return _SDCPP_FLAGS + " --backend te=cpu" * bool(has_encoders_elsewhere) + f" {_SDCPP_OFFLOADING}" * is_offloaded


def _by_component(left: list[LeftBehind], source: Model | None, only: str | None) -> Iterator[LeftBehind]:
    """The rest of a checkpoint is still needed to run it, so it is named as --only knows it."""
    others = defaultdict(list)
    for entry in left:
        part = source.part_of(entry.name)[0] if source and only else None
        if part is None or part == only:
            yield entry
        else:
            others[part].append(entry)
    for part, entries in others.items():
        tensors, nbytes = sum(each.tensors for each in entries), sum(each.nbytes for each in entries)
        yield LeftBehind(part, tensors, nbytes, "--only NAME extracts each")


@dataclass(frozen=True)
class Errand:
    """`trial` has the output's format and model. There is a `card`, and what was `chosen` for it, under --vram."""

    options: Options
    trial: Trial
    comfyui: Installation | None
    card: Card | None = None
    chosen: Pick | None = None
    is_one_file: bool = False

    @classmethod
    def of(cls, source: str, format: Format | None, options: Options, whole_set: bool = False) -> Self:
        """`format` is the one that was asked for, if any."""
        comfyui = None if options.comfyui is None else Installation.at(options.comfyui)
        card = card_of(options) if options.vram else None
        with Session(ignore_checksums=options.ignore_checksums) as session, blame(source):
            trials = Trials(source, options, session, whole_set)
            is_one_file = os.path.isfile(source) and len(session.files) == 1
            if card:
                chosen = pick(trials, format, card, comfyui)
                return cls(chosen.options, chosen.trial, comfyui, card, chosen, is_one_file)
            trial = trials(format or trials.own_format, fit=None)  # which measures nothing
            return cls(replace(trial.options, fit=options.fit), trial, comfyui, is_one_file=is_one_file)

    @property
    def needs_no_file(self) -> bool:
        """Whether the source itself is the answer, where it lies."""
        plan = self.trial.plan
        is_in_sight = self.comfyui is None or self.comfyui.lists(plan.source, self.trial.loading.folder)
        return self.is_one_file and is_in_sight and _is_a_copy(plan, self.options)

    def _named(self, stem: str) -> str:
        """Unless it is only moved into sight, its name tells it from other versions of the model."""
        if _is_a_copy(self.trial.plan, self.options) and self.comfyui:
            return stem
        if self.options.only not in (None, DIFFUSION):  # a checkpoint's encoders share a folder
            stem += f"-{self.options.only}"
        for lora in self.options.lora:
            stem += f"+{stem_of(Path(lora.path.partition('?')[0]).name)[:_LONGEST_LORA_NAME]}-{lora.strength:g}"
        return labelled(stem, f"{self.card.size}GB-card" if self.card else self.options.type or self.options.fit)

    def destination(self, out: str | None) -> Destination:
        plan = self.trial.plan
        if self.comfyui:
            out = os.path.join(self.comfyui.root, "models", self.trial.loading.folder, "")
        return resolve(
            plan.source, out, replace(self.options, to=self.options.to or plan.format.name.lower()), self._named
        )

    def _for_the_card(self, done: Trial) -> CardReport | None:
        if not (self.card and self.chosen):
            return None
        card, room, program = self.card, done.room, program_of(self.options)
        is_offloaded = room.nbytes > card.nbytes
        what = _what(self.chosen, done)
        if self.chosen.step is Step.FIT:
            what += ", the least that is worth running" if is_offloaded else ", the most that fits"
        return CardReport(
            vram=card.nbytes,
            compute_capability=card.capability and ".".join(map(str, card.capability)),
            program=program,
            choice=self.chosen.step.value,
            reason=f"chose {what}: {_why(room, card, program)}",
            needed_bytes=room.nbytes,
            is_offloaded=is_offloaded,
            flags=None if program == ComfyUI.name else _sdcpp_flags(done, is_offloaded),
        )

    def _for_comfyui(self, done: Trial) -> ComfyUIReport | None:
        if self.comfyui is None:
            return None
        steps = "; ".join(steps_to_load(done.file, done.loading)) if done.verdict == YES else None
        return ComfyUIReport(done.loading.node, steps, self.comfyui.lacks(done.loading))

    def _warnings(self, done: Trial) -> Iterator[str]:
        if self.comfyui and self.comfyui.version and self.comfyui.is_before(since := done.loading.since):
            own, needed = (".".join(map(str, version)) for version in (self.comfyui.version, since))
            yield f"this ComfyUI is {own}, and the file needs {needed} or later; update it"
        if self.card is None or self.card.capability:
            return
        if needs_nvidia(done):
            yield "its int8 layers were kept, which not every card runs; pass --vram auto, or --compute-capability"
        elif has_fp8(done) and is_apple_silicon():
            yield "its fp8 was kept, which this Mac cannot run; if the file is for this Mac, pass --vram auto"

    def reported(self, report: Report, plan: OutputPlan) -> Report:
        done = Trial.of(plan.parts[0].plan, self.options, plan.destination.path)
        warnings = [*report.warnings, *self._warnings(done)]
        left = list(_by_component(report.left_behind, done.plan.opened.draft.model, self.options.only))
        card, comfyui = self._for_the_card(done), self._for_comfyui(done)
        return replace(report, warnings=warnings, left_behind=left, card=card, comfyui=comfyui)

    def report_of_the_source(self) -> Report:
        source = self.trial.plan.source
        with Session(ignore_checksums=self.options.ignore_checksums) as session:
            plan = plan_file(source, Path(source), self.options, session)
            report = self.reported(report_of(plan, self.options, session), plan)
        return replace(report, is_source=True, nbytes=report.source_bytes, verified=False)
