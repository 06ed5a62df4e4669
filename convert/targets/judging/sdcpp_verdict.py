"""Why stable-diffusion.cpp would refuse a file, or load it and draw wrongly."""

from collections.abc import Iterator

from convert.lora.keys import Slot
from convert.models.components import GEMMA3, MISTRAL, OPEN_CLIP
from convert.models.encoder_names import fused_clip
from convert.models.families import ANIMA, EMBEDDING, LORA
from convert.models.inventory import Component
from convert.models.parts import DIFFUSION, PARTS, SCHEDULE, USUAL_PREFIX
from convert.targets import sdcpp_types
from convert.targets.judging.adapters import about_lora
from convert.targets.judging.verdict import (
    Finding,
    ModelFile,
    about_anatomy,
    about_container,
    no,
    unknown,
    unread_names,
    unrecognised,
)
from convert.targets.target import names_longer_than
from convert.targets.type_rules import Candidate
from convert.weights import Weight
from readers.formats.gguf_file import TRUE_SHAPE
from readers.tensors.dtypes import DType
from readers.tensors.values import values
from readers.text import listed
from writers.formats.gguf_file import GGUF, MOST_AXES

NAME_BYTES = 159  # in GGUF

_HELP = "--target sd.cpp"
_IN_SAFETENSORS = {
    *(DType.F64, DType.F32, DType.F16, DType.BF16, DType.F8_E4M3, DType.F8_E5M2),
    *(DType.I64, DType.I32, DType.I8, DType.U8),
}
_LLAMA_CPP_ONLY = {
    MISTRAL: "it needs the rows of Mistral's Q and K in llama.cpp's order; converting to GGUF gives them that",
    GEMMA3: "it needs Gemma 3's norms as llama.cpp names and shifts them; use a GGUF that llama.cpp made",
}


def is_spoiled_schedule(weight: Weight) -> bool:
    """A first step with no noise makes its sampler divide by zero, and the picture white."""
    is_table = weight.name == SCHEDULE and weight.values.dtype.is_real and weight.values.count > 0
    return is_table and not weight.unreadable and bool(values(weight.values, 0, 1)[0] == 1)


def _reads_untranslated(component: Component) -> bool:
    assert component.model
    if component.model.family is OPEN_CLIP:
        return component.prefix.endswith(".model.")  # as in a checkpoint
    return component.model.translation is fused_clip or component.model.family.sdcpp.reads_diffusers


def _about_component(component: Component) -> Iterator[Finding]:
    model, family = component.model, component.family
    if model is None or family is None:
        yield unrecognised(component)
        return
    yield from about_anatomy(component, family.sdcpp)
    if model.translation and not _reads_untranslated(component):
        yield unread_names(component, "sd.cpp")
    if family in _LLAMA_CPP_ONLY and not component.has_llama_cpp_names:
        yield no(_LLAMA_CPP_ONLY[family])


def _about_prefix(file: ModelFile) -> Iterator[Finding]:
    main, family = file.main, file.model.family
    if file.is_checkpoint:
        allowed = [USUAL_PREFIX]
    elif family.keeps_prefix:
        allowed = ["model.", *([""] if family.needs else [])]
    else:
        others = {DIFFUSION: USUAL_PREFIX, "controlnet": "control_model.", "vae": "vae."}
        allowed = ["", others.get(main.part, ""), *(["net."] if family is ANIMA else [])]
        allowed += [PARTS[main.part].prefixes[0]] if main.part in ("t5xxl", "llm") else []
    if main.prefix not in allowed:
        where = f"under '{main.prefix}'" if main.prefix else "without a prefix"
        yield no(f"it does not find this {main.part} {where}" + f"; {_HELP} renames it" * (not family.keeps_prefix))


def _is_unusable(name: str, dtype: DType, file: ModelFile) -> bool:
    if file.format is not GGUF:
        return dtype not in _IN_SAFETENSORS
    return name.endswith(("weight", "bias")) and (dtype is DType.F64 or not dtype.is_real or dtype.name == "Q2_0")


def _is_reshaped(weight: Weight, file: ModelFile) -> bool:
    if weight.source_type.is_quantized and weight.shape[-1] % weight.source_type.block:
        return True
    return TRUE_SHAPE + weight.name in file.metadata and len(weight.shape) <= MOST_AXES


def _about_types(file: ModelFile) -> Iterator[Finding]:
    weights = file.draft.weights
    origins = [origin for weight in weights for origin in weight.inputs]
    if unusable := [f"{each.name} ({each.dtype})" for each in origins if _is_unusable(each.name, each.dtype, file)]:
        yield no(f"it cannot load {listed(unusable, 2)}; {_HELP} widens or drops such tensors")
    if reshaped := [weight.name for weight in weights if _is_reshaped(weight, file)]:
        yield no(f"it does not undo the reshaping of {listed(reshaped, 2)}; {_HELP} does")
    if high := [weight.name for weight in weights if len(weight.shape) > MOST_AXES + 1]:
        yield no(f"it reads no tensor of more than {MOST_AXES + 1} axes, as {listed(high, 2)}; use --exclude")
    for name, weight in file.weights_of(file.main):
        candidate = Candidate(name, weight, file.main.part, file.main.family, weight.source_type)
        if sdcpp_types.must_be_f32(candidate, is_gguf=file.format is GGUF):
            yield no(f"it needs {weight.name} as F32, not {weight.source_type}; {_HELP} widens it")
    if file.format is GGUF and (long := names_longer_than(NAME_BYTES, [weight.name for weight in weights])):
        yield no(f"it reads names of up to {NAME_BYTES} bytes, and not {listed(long, 1)}; use --rename")


def findings(file: ModelFile) -> Iterator[Finding]:
    yield from about_container(file)
    main = file.main
    if main.family is LORA:
        yield from about_lora(file, ignored=(Slot.MAGNITUDE, Slot.KRON_2_CORE, Slot.REPLACEMENT))
    elif main.family is not EMBEDDING:
        for component in file.components:
            yield from _about_component(component)
    yield from _about_prefix(file)
    if file.format:
        yield from _about_types(file)
    if file.is_sharded and not file.path.name.endswith(".json"):
        yield no("it reads shards only through a safetensors index; write one file")
    if "edm_mean" in file.by_name:
        yield no("it does not sample as Playground does")
    if SCHEDULE in file.by_name and is_spoiled_schedule(file.by_name[SCHEDULE]):
        yield no(f"its {SCHEDULE} was rounded to 1, which draws a white picture; leave it out with --exclude")
    if main.family and main.family.name == "Ministral" and main.has_llama_cpp_names:
        yield unknown("it may want the rows of Q and K in transformers' order")
