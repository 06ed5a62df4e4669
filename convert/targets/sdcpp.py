"""What stable-diffusion.cpp loads, under which names and in which types."""

import re
from collections.abc import Callable, Iterator, Sequence

from convert.models.families import EMBEDDING, LLAMA_CPP
from convert.models.parts import DERIVED_SCHEDULES, DIFFUSION, SETTINGS, TOKENIZERS, USUAL_PREFIX
from convert.models.recognise import Model
from convert.reasons import Choice, Reason, widened
from convert.remarks import Remark
from convert.targets import comfyui_gguf, mistral_rows, sdcpp_command, sdcpp_types
from convert.targets.judging import schemes, sdcpp_verdict
from convert.targets.judging.verdict import Finding, ModelFile
from convert.targets.target import Naming, Target, refuse_long_names
from convert.targets.type_rules import Candidate, Rule
from convert.weights import Draft, Weight
from readers.metadata import Metadata
from readers.tensors.dtypes import FP8, DType
from readers.tensors.tensor import TensorStorage
from writers.formats.format import Format
from writers.formats.gguf_file import GGUF
from writers.formats.safetensors_file import SAFETENSORS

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

_NARROWS_F64_FROM = (SAFETENSORS,)
_COARSE = (DType.BF16, *FP8)


class StableDiffusionCpp(Target):
    name = "sd.cpp"
    program = "stable-diffusion.cpp"
    translates_encoders = True
    respells_loras = True
    follows_families = True

    def is_automatic(self, model: Model, format: Format) -> bool:
        return format is GGUF and model.family is not LLAMA_CPP

    def for_format(self, format: Format | None) -> Target:
        return _BothFromGguf() if format is GGUF else self

    def unused(self, draft: Draft) -> Callable[[Weight], str | None]:
        names = {weight.name for weight in draft.weights}
        has_decoder = draft.model is not None and draft.model.family.has_decoder

        def why(weight: Weight) -> str | None:
            name, dtype = weight.name, weight.source_type
            if dtype in _COARSE and sdcpp_verdict.is_spoiled_schedule(weight):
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

    def naming(self, model: Model) -> Naming:
        """Names that load as they are stay as they are."""
        if model.kind == DIFFUSION and len(model.parts) > 1:
            is_usual = model.prefix == USUAL_PREFIX and model.translation is None
            return Naming.AS_THEY_ARE if is_usual else Naming.CHECKPOINT
        if not _loads_untranslated(model):
            return Naming.ORIGINAL
        if model.prefix in (USUAL_PREFIX, "control_model.") or model.family.keeps_prefix:
            return Naming.AS_THEY_ARE
        return Naming.UNPREFIXED

    def reads_scheme(self, weight: Weight, format: Format) -> bool:
        return format is SAFETENSORS and schemes.is_read_by_sdcpp(weight)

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
        if dtype is DType.F64 and format not in _NARROWS_F64_FROM:
            return Choice(DType.F32, Reason(f"stable-diffusion.cpp cannot use F64 from {format.name}"))
        if dtype in _WIDENED and weight.name.rpartition(".")[2] not in TOKENIZERS:  # it skips U8
            return widened(dtype, _WIDENED[dtype], lacked_by=self.program)
        return None

    def findings(self, file: ModelFile) -> Iterator[Finding]:
        yield from sdcpp_verdict.findings(file)
        if format := file.format:
            yield from schemes.about_scales(file.draft.weights, lambda each: self.reads_scheme(each, format), self.name)

    def instructions(self, file: ModelFile) -> str:
        return f"load it with: {self.command(file)}"

    def command(self, file: ModelFile) -> str | None:
        return sdcpp_command.command(file)


class _BothFromGguf(StableDiffusionCpp):
    """With each change that costs stable-diffusion.cpp nothing, and lets ComfyUI-GGUF load the same file."""

    def rearranged(self, draft: Draft) -> Draft:
        return mistral_rows.in_llama_cpp_order(draft)

    def prepared(self, draft: Draft) -> Draft:
        return comfyui_gguf.with_tokenizers_signed(comfyui_gguf.with_markers_in_sight(draft))

    def needed_type(self, candidate: Candidate) -> Choice | None:
        return sdcpp_types.needed_type(candidate, is_gguf=True) or comfyui_gguf.needed_type(candidate)

    def label(self, model: Model) -> str | None:
        return comfyui_gguf.label_of(model)

    def review(
        self, model: Model | None, tensors: Sequence[TensorStorage], metadata: Metadata, format: Format
    ) -> list[Remark]:
        refuse_long_names(sdcpp_verdict.NAME_BYTES, tensors, self.program)
        return []


def _loads_untranslated(model: Model) -> bool:
    """Of the names that we translate, both programs read only diffusers' for a UNet."""
    return model.translation is None or model.family.is_unet
