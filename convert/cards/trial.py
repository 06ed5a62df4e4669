"""Plans that are made only to be looked at: would this file load, and how much of a card would it take?"""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from convert.cards.room import Room, room_on_card
from convert.models.parts import DIFFUSION
from convert.models.recognise import Model
from convert.options import AUTO, Options
from convert.planning import inputs
from convert.planning.plan import Plan, make_plan
from convert.planning.reporting import as_model_file
from convert.targets.comfyui import ComfyUI
from convert.targets.comfyui_loading import Loading, loading
from convert.targets.known import verdicts
from convert.targets.sdcpp import StableDiffusionCpp
from convert.targets.verdict import ModelFile
from readers.blobs.session import Session
from readers.errors import TensorError
from writers.formats.format import Format
from writers.formats.gguf_file import GGUF
from writers.formats.safetensors_file import SAFETENSORS


def program_of(options: Options) -> str:
    return StableDiffusionCpp.name if options.target == StableDiffusionCpp.name else ComfyUI.name


def for_its_program(options: Options, format: Format, model: Model | None) -> Options:
    """What --vram and --comfyui imply, in the other options. `model` is the source's."""
    options = replace(options, vram=None, compute_capability=None, comfyui=None)
    if program_of(options) != ComfyUI.name:
        return options
    if format is not GGUF:
        return replace(options, target=ComfyUI.name) if options.target == AUTO else options
    # ComfyUI-GGUF takes nothing else from a checkpoint.
    is_checkpoint = model is not None and model.kind == DIFFUSION and len(model.parts) > 1
    return replace(options, only=DIFFUSION) if is_checkpoint and not (options.only or options.joined) else options


@dataclass(frozen=True)
class Trial:
    options: Options
    plan: Plan
    file: ModelFile

    @classmethod
    def of(cls, plan: Plan, options: Options, path: Path | None = None) -> Self:
        file = as_model_file(plan, [path or Path("model")])
        if file is None:
            cause = "--vram and --comfyui need a model that is recognised, and this is not; use --fit or --type"
            raise TensorError(cause, path=plan.source)
        return cls(options, plan, file)

    @functools.cached_property
    def room(self) -> Room:
        room = room_on_card(self.plan, for_sdcpp=program_of(self.options) != ComfyUI.name)
        assert room
        return room

    @functools.cached_property
    def verdict(self) -> str:
        return next(each.verdict for each in verdicts(self.file) if each.program == program_of(self.options))

    @property
    def loading(self) -> Loading:
        return loading(self.file)


class Trials:
    """Of one source, which is opened once."""

    def __init__(self, source: str, options: Options, session: Session, whole_set: bool) -> None:
        self.source, self.options, self.session = source, options, session
        self.opened = inputs.open_input(source, options, session, whole_set)

    @property
    def own_format(self) -> Format:
        return GGUF if self.opened.contents.reader is GGUF.reader else SAFETENSORS

    def __call__(self, format: Format, **changes: Any) -> Trial:
        options = replace(for_its_program(self.options, format, self.opened.draft.model), **changes)
        return Trial.of(make_plan(self.source, format, options, self.session, opened=self.opened), options)
