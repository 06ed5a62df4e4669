"""What stable-diffusion.cpp loads, under which names and in which types."""

import re
from collections.abc import Callable, Iterator

from convert.lora.keys import Slot
from convert.lora.paths import Found
from convert.models.anatomy import Respellings
from convert.models.families import EMBEDDING, LLAMA_CPP
from convert.models.families.clip import OPEN_CLIP, fused_clip
from convert.models.family import Family, Support
from convert.models.inventory import Component
from convert.models.parts import (
    DERIVED_SCHEDULES,
    DIFFUSION,
    ONLY_COMFYUI,
    PARTS,
    SCHEDULE,
    SETTINGS,
    TOKENIZERS,
    USUAL_PREFIX,
)
from convert.models.recognise import Model
from convert.reasons import Choice, Reason, widened
from convert.targets import comfyui_gguf, mistral_rows, sdcpp_command, sdcpp_types
from convert.targets.loader import Loader
from convert.targets.target import Naming, names_longer_than
from convert.targets.type_rules import Candidate, Rule
from convert.targets.verdict import Finding, ModelFile, no, unknown
from convert.weights import Draft, Weight
from readers.formats.gguf_file import TRUE_SHAPE
from readers.schemes.arrays.rotation import USUAL_RUN
from readers.schemes.scheme import Kind
from readers.tensors.dtypes import FP8, DType
from readers.tensors.values import values
from readers.text import listed
from writers.formats.format import Format
from writers.formats.gguf_file import GGUF, MOST_AXES
from writers.formats.safetensors_file import SAFETENSORS

_NAME_BYTES = 159  # in GGUF
_UNUSED = {
    "schedule tables, which stable-diffusion.cpp computes": DERIVED_SCHEDULES,
    "EMA copies; --ema takes them in place of the weights": re.compile(r"^model_ema\."),
    "training state, which stable-diffusion.cpp never loads": re.compile(
        r"^embedding_manager\.|time_embedding\.cond_proj\.weight$|\._extra_state$|(^|\.)accum_"
    ),
    "position ids, which stable-diffusion.cpp computes": re.compile(r"(^|\.)embeddings\.position_ids$"),
    "encoder outputs that stable-diffusion.cpp never loads": re.compile(
        r"^(cond_stage_model|conditioner)\..*logit_scale$|^text_encoders\.llm\.(output\.weight|lm_head\.)"
    ),
}
_LOADABLE_INTEGERS = (DType.I8, DType.I32, DType.I64)
# For each type that it lacks, the smallest that it has and that holds every value.
_WIDENED = {
    **dict.fromkeys((DType.F8_E4M3FNUZ, DType.F8_E5M2FNUZ, DType.F4), DType.F16),
    DType.F8_E8M0: DType.F32,
    DType.BOOL: DType.I8,
    DType.U8: DType.I32,
    DType.U16: DType.I32,
    DType.U32: DType.I64,
}
_IN_SAFETENSORS = {
    *(DType.F64, DType.F32, DType.F16, DType.BF16, DType.F8_E4M3, DType.F8_E5M2),
    *(DType.I64, DType.I32, DType.I8, DType.U8),
}
_COARSE = (DType.BF16, *FP8)


def _is_spoiled_schedule(weight: Weight) -> bool:
    """Whether its first step has no noise, which makes the sampler divide by zero and the picture white."""
    is_table = weight.name == SCHEDULE and weight.values.dtype.is_real and weight.values.count > 0
    return is_table and not weight.unreadable and bool(values(weight.values, 0, 1)[0] == 1)


def _about_prefix(file: ModelFile) -> Iterator[Finding]:
    main, family = file.main, file.model.family
    if file.is_checkpoint:
        allowed = [USUAL_PREFIX]
    elif family.keeps_prefix:
        allowed = ["model.", *([""] if family.needs else [])]
    else:
        others = {DIFFUSION: USUAL_PREFIX, "controlnet": "control_model.", "vae": "vae."}
        allowed = ["", others.get(main.part, ""), *family.sdcpp.other_prefixes]
        allowed += [PARTS[main.part].prefixes[0]] if main.part in ("t5xxl", "llm") else []
    if main.prefix not in allowed:
        where = f"under '{main.prefix}'" if main.prefix else "without a prefix"
        yield no(f"it does not find this {main.part} {where}", "" if family.keeps_prefix else "renames it")
    for component in file.components[1:]:
        if component.prefix in ONLY_COMFYUI:
            yield no(f"it does not find its {component.part} under '{component.prefix}'", "renames it")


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
        has_no_form = any(each.dtype.is_complex and each.name.endswith("weight") for each in origins)
        yield no(f"it cannot load {listed(unusable, 2)}", "" if has_no_form else "widens or drops such tensors")
    if reshaped := [weight.name for weight in weights if _is_reshaped(weight, file)]:
        yield no(f"it does not undo the reshaping of {listed(reshaped, 2)}", "undoes it")
    if high := [weight.name for weight in weights if len(weight.shape) > MOST_AXES + 1]:
        yield no(f"it reads no tensor of more than {MOST_AXES + 1} axes, as {listed(high, 2)}; use --exclude")
    for name, weight in file.weights_of(file.main):
        candidate = Candidate(name, weight, file.main.part, file.main.family, weight.source_type)
        if sdcpp_types.must_be_f32(candidate, is_gguf=file.format is GGUF):
            yield no(f"it needs {weight.name} as F32, not {weight.source_type}", "widens it")
    if file.format is GGUF and (long := names_longer_than(_NAME_BYTES, [weight.name for weight in weights])):
        yield no(f"it reads names of up to {_NAME_BYTES} bytes, and not {listed(long, 1)}; use --rename")


class StableDiffusionCpp(Loader):
    name = "sd.cpp"
    program = "stable-diffusion.cpp"
    refuses_long_names = True
    ignored_in_loras = (Slot.MAGNITUDE, Slot.KRON_2_CORE, Slot.REPLACEMENT)

    def is_automatic(self, model: Model, format: Format) -> bool:
        return format is GGUF and model.family is not LLAMA_CPP

    def for_format(self, format: Format | None) -> Loader:
        return _BothFromGguf() if format is GGUF else self

    def unused(self, draft: Draft) -> Callable[[Weight], str | None]:
        names = {weight.name for weight in draft.weights}
        has_decoder = draft.model is not None and draft.model.family.has_decoder

        def why(weight: Weight) -> str | None:
            name, dtype = weight.name, weight.source_type
            if dtype in _COARSE and _is_spoiled_schedule(weight):
                return "a schedule that was rounded too far to draw with; stable-diffusion.cpp computes its own"
            if name in SETTINGS or name.rpartition(".")[2] in TOKENIZERS or weight.was_packed:
                return None
            if not dtype.is_real and dtype not in _LOADABLE_INTEGERS:
                return None if name.endswith("weight") else f"{dtype}, which stable-diffusion.cpp does not load"
            twin = name.removesuffix("encoder.embed_tokens.weight") + "shared.weight"
            if twin in names and not has_decoder:
                return "a copy of T5's shared.weight"
            return next((reason for reason, pattern in _UNUSED.items() if pattern.search(name)), None)

        return why

    def _naming_alone(self, model: Model) -> Naming:
        # Of the names that we translate, both programs read only diffusers' for a UNet.
        if model.translation and not model.family.is_unet:
            return Naming.ORIGINAL
        if model.prefix in (USUAL_PREFIX, "control_model.") or model.family.keeps_prefix:
            return Naming.AS_THEY_ARE
        return Naming.UNPREFIXED

    def prefix_for(self, component: Component, main: Component) -> str:
        return PARTS[component.part].prefixes[0] if component.prefix in ONLY_COMFYUI else component.prefix

    def reads_scheme(self, weight: Weight, format: Format) -> bool:
        """It reads ComfyUI's int8 from safetensors, with a marker tensor that spells everything out."""
        scheme = weight.scheme
        if format is not SAFETENSORS or scheme is None or scheme.kind not in (Kind.INT8, Kind.INT8_CONVROT):
            return False
        return scheme.is_standard and scheme.rotation in (0, USUAL_RUN)

    def required_type(self, model: Model | None) -> Choice | None:
        if model and model.family is EMBEDDING:
            return Choice(DType.F32, Reason("stable-diffusion.cpp reads an embedding's bytes as F32"))
        return None

    def type_rules(self, wanted: DType) -> tuple[Rule, ...]:
        return sdcpp_types.RULES

    def needed_type(self, candidate: Candidate) -> Choice | None:
        return sdcpp_types.needed_type(candidate, is_gguf=False)

    def replacement_type(self, weight: Weight, dtype: DType, format: Format) -> Choice | None:
        if dtype.is_quantized and weight.shape[-1] % dtype.block:
            reason = "it had been reshaped to fit its blocks, which stable-diffusion.cpp does not undo"
            return Choice(DType.F16, Reason(reason))
        if dtype is DType.F64 and format is not SAFETENSORS:
            return Choice(DType.F32, Reason(f"stable-diffusion.cpp cannot use F64 from {format.name}"))
        if dtype in _WIDENED and weight.name.rpartition(".")[2] not in TOKENIZERS:  # it skips U8
            return widened(dtype, _WIDENED[dtype], lacked_by=self.program)
        return None

    def name_bytes(self, format: Format) -> int | None:
        return _NAME_BYTES if format is GGUF else None

    def _finds(self, found: Found) -> bool | None:
        return found.sdcpp

    def _support(self, family: Family) -> Support:
        return family.sdcpp

    def _reads_untranslated(self, model: Model, prefix: str) -> bool:
        if model.family is OPEN_CLIP:
            return prefix.endswith(".model.")  # as in a checkpoint
        return model.translation is fused_clip or super()._reads_untranslated(model, prefix)

    def findings(self, file: ModelFile) -> Iterator[Finding]:
        yield from self._about_model(file, file.components)
        yield from _about_prefix(file)
        if file.format:
            yield from _about_types(file)
        if file.is_sharded and not file.path.name.endswith(".json"):
            yield no("it reads shards only through a safetensors index; write one file")
        if "edm_mean" in file.by_name:
            yield no("it does not sample as Playground does")
        if SCHEDULE in file.by_name and _is_spoiled_schedule(file.by_name[SCHEDULE]):
            yield no(f"its {SCHEDULE} was rounded to 1, which draws a white picture; leave it out with --exclude")
        main = file.main
        if main.family and main.family.sdcpp.llama_cpp_doubt and main.has_llama_cpp_names:
            yield unknown(main.family.sdcpp.llama_cpp_doubt)
        yield from self._about_scales(file)

    def instructions(self, file: ModelFile) -> str:
        return f"load it with: {self.command(file)}"

    def command(self, file: ModelFile) -> str | None:
        return sdcpp_command.command(file)


class _BothFromGguf(StableDiffusionCpp):
    """For GGUF, with each change that costs stable-diffusion.cpp nothing and lets ComfyUI-GGUF load the same file."""

    def respellings(self, family: Family) -> Respellings:
        return family.comfyui.respellings + family.sdcpp.respellings

    def rearranged(self, draft: Draft) -> Draft:
        return mistral_rows.in_llama_cpp_order(draft)

    def prepared(self, draft: Draft) -> Draft:
        return comfyui_gguf.prepared(draft)

    def needed_type(self, candidate: Candidate) -> Choice | None:
        return sdcpp_types.needed_type(candidate, is_gguf=True) or comfyui_gguf.needed_type(candidate)

    def label(self, model: Model) -> str | None:
        return comfyui_gguf.label_of(model)
