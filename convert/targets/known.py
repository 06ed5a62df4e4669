"""The values of `--target`."""

from convert.models.recognise import Model
from convert.targets.llama_cpp import LlamaCpp
from convert.targets.sdcpp import StableDiffusionCpp
from convert.targets.target import Target
from writers.formats.format import Format

AUTO = "auto"
NONE = Target()
TARGETS = {target.name: target for target in (StableDiffusionCpp(), NONE)}
_LLAMA_CPP = LlamaCpp()


def target_for(name: str, model: Model | None, format: Format) -> Target:
    if model and name in (AUTO, NONE.name) and _LLAMA_CPP.is_automatic(model, format):
        return _LLAMA_CPP
    if name != AUTO:
        return TARGETS[name]
    return next((target for target in TARGETS.values() if model and target.is_automatic(model, format)), NONE)
