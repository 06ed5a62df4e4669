"""The values of `--target`, and the programs that a file is judged for."""

from convert.models.anatomy import Shapes
from convert.models.look_alikes import are_diffusers, look_alike
from convert.models.recognise import Model
from convert.options import AUTO
from convert.remarks import Caution, Remark
from convert.report import LoadsIn
from convert.targets.comfyui import ComfyUI
from convert.targets.llama_cpp import LlamaCpp
from convert.targets.loader import Loader
from convert.targets.sdcpp import StableDiffusionCpp
from convert.targets.target import Target
from convert.targets.verdict import UNKNOWN, YES, ModelFile, gravest
from convert.weights import Draft
from writers.formats.format import Format

NONE = Target()
LOADERS = {loader.name: loader for loader in (StableDiffusionCpp(), ComfyUI())}
TARGETS: dict[str, Target] = {**LOADERS, NONE.name: NONE}
_LLAMA_CPP = LlamaCpp()


def _named(name: str, model: Model | None, format: Format) -> Target:
    if model and name in (AUTO, NONE.name) and _LLAMA_CPP.is_automatic(model, format):
        return _LLAMA_CPP
    if name != AUTO:
        return TARGETS[name]
    return next((target for target in LOADERS.values() if model and target.is_automatic(model, format)), NONE)


def target_for(name: str, model: Model | None, format: Format, makes_layers: bool = False) -> Target:
    """The target that `--target` means for this output. ComfyUI's quantized layers, if it makes any, decide `auto`."""
    if name in (AUTO, ComfyUI.name) and model and makes_layers:
        return ComfyUI(makes_layers=True).for_format(format)
    return _named(name, model, format).for_format(format)


def _not_recognised(shapes: Shapes) -> str:
    name = look_alike(shapes)
    return (
        f"the model looks like {name}, which is neither translated nor judged"
        if name
        else "the model is not recognised"
    )


def if_under_diffusers_names(draft: Draft) -> list[Remark]:
    if draft.model or not are_diffusers(draft.shapes):
        return []
    cause = f"{_not_recognised(draft.shapes)}, so it keeps diffusers' names"
    return [
        Caution(f"{cause}; stable-diffusion.cpp and ComfyUI will probably not load it, so try its original checkpoint")
    ]


def _loads_in(loader: Loader, file: ModelFile) -> LoadsIn:
    loader = loader.for_format(file.format)
    if finding := gravest(loader.findings(file)):
        verdict, reason, remedy = finding
        if remedy and file.made_for == loader.name:
            reason += "; the other options ask for that, so convert without them"
        elif remedy:
            reason += f"; --target {loader.name} {remedy}"
        return LoadsIn(loader.name, verdict, reason)
    return LoadsIn(loader.name, YES, loader.instructions(file))


def without_verdicts(shapes: Shapes) -> list[LoadsIn]:
    """For a model that is not recognised."""
    return [LoadsIn(name, UNKNOWN, _not_recognised(shapes)) for name in LOADERS]


def verdicts(file: ModelFile) -> list[LoadsIn]:
    return [_loads_in(loader, file) for loader in LOADERS.values()]


def command_for(file: ModelFile | None, loads_in: list[LoadsIn]) -> str | None:
    commands = (LOADERS[each.program].command(file) for each in loads_in if file and each.verdict == YES)
    return next(filter(None, commands), None)


def verdict_line(loads_in: LoadsIn) -> str:
    return f"{LOADERS[loads_in.program].program}: {loads_in.verdict}; {loads_in.reason}"
