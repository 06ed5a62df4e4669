"""What stable-diffusion.cpp loads, under which names and in which types."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from convert.models.families import EMBEDDING, LLAMA_CPP
from convert.models.parts import DIFFUSION, PARTS, SETTINGS
from convert.models.recognise import Model
from convert.reasons import Choice, Reason, widened
from convert.remarks import Caution, Note, Remark
from convert.targets import sdcpp_command, sdcpp_types
from convert.targets.target import Naming, Target, refuse_long_names
from convert.targets.type_rules import Rule
from convert.weights import Draft, Weight
from readers.metadata import Metadata
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from readers.text import listed
from writers.formats.format import Format
from writers.formats.gguf_file import ARCHITECTURE, GGUF
from writers.formats.safetensors_file import SAFETENSORS

_UNUSED = {
    "schedule tables, which stable-diffusion.cpp computes": re.compile(
        r"^(betas|alphas_cumprod_prev|(sqrt|log)_\w*alphas_cumprod"
        r"|posterior_(variance|log_variance_clipped|mean_coef[12])|denoiser\.sigmas|ztsnr|edm_vpred\.sigma_min|logvar)$"
    ),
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

# It has a reader for each format, and they differ.
_AUTOMATIC_FOR = (GGUF,)
_NAME_BYTES = {GGUF: 159}
_NARROWS_F64_FROM = (SAFETENSORS,)
_SCALED_TYPES = {SAFETENSORS: (DType.I8,)}  # ComfyUI's int8 weights; it applies no other scale

_DIFFUSION_PREFIX = PARTS[DIFFUSION].prefixes[0]


class StableDiffusionCpp(Target):
    name = "sd.cpp"
    program = "stable-diffusion.cpp"
    follows_families = True

    def is_automatic(self, model: Model, format: Format) -> bool:
        return format in _AUTOMATIC_FOR and model.family is not LLAMA_CPP

    def unused(self, draft: Draft) -> Callable[[Weight], str | None]:
        names = {weight.name for weight in draft.weights}
        has_decoder = draft.model is not None and draft.model.family.has_decoder

        def why(weight: Weight) -> str | None:
            name, dtype = weight.name, weight.source_type
            if name in SETTINGS or weight.companions:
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
            is_usual = model.prefix == _DIFFUSION_PREFIX and model.translation is None
            return Naming.AS_THEY_ARE if is_usual else Naming.CHECKPOINT
        if not _loads_untranslated(model):
            return Naming.ORIGINAL
        if model.prefix in (_DIFFUSION_PREFIX, "control_model.") or model.family.keeps_prefix:
            return Naming.AS_THEY_ARE
        return Naming.UNPREFIXED

    def reads_scheme(self, weight: Weight, format: Format) -> bool:
        return weight.source_type in _SCALED_TYPES.get(format, ())

    def required_type(self, model: Model | None) -> Choice | None:
        if model and model.family is EMBEDDING:
            return Choice(DType.F32, Reason("stable-diffusion.cpp reads an embedding's bytes as F32"))
        return None

    def type_rules(self, wanted: DType) -> tuple[Rule, ...]:
        return sdcpp_types.RULES

    def replacement_type(self, weight: Weight, dtype: DType, format: Format) -> Choice | None:
        if dtype.is_quantized and weight.shape[-1] % dtype.block:
            reason = "it had been reshaped to fit its blocks, which stable-diffusion.cpp does not undo"
            return Choice(DType.F16, Reason(reason))
        if dtype is DType.F64 and format not in _NARROWS_F64_FROM:
            return Choice(DType.F32, Reason(f"stable-diffusion.cpp cannot use F64 from {format.name}"))
        if dtype in _WIDENED:
            return widened(dtype, _WIDENED[dtype], lacked_by=self.program)
        return None

    def label(self, model: Model) -> str | None:
        # ComfyUI-GGUF takes a label on trust, so only names that it loads may have one.
        return model.family.label if _loads_untranslated(model) else None

    def review(
        self, model: Model | None, tensors: Sequence[TensorStorage], metadata: Metadata, format: Format
    ) -> list[Remark]:
        refuse_long_names(_NAME_BYTES.get(format), tensors, self.program)
        remarks: list[Remark] = []
        if model and model.family.caveat:
            remarks.append(Caution(f"{model.family.name}: {model.family.caveat}"))
        is_labelled = format.has_standard_keys and ARCHITECTURE in metadata
        if is_labelled and (names := [tensor.name for tensor in tensors if _stays_packed_in_comfyui(tensor)]):
            remarks.append(Note(f"ComfyUI-GGUF cannot use BF16 for {listed(names, 2)}; --type bf16 changes those"))
        return remarks

    def command(self, model: Model | None, path: Path) -> str | None:
        return sdcpp_command.command(model, path)


def _loads_untranslated(model: Model) -> bool:
    """Both programs know diffusers' names for a UNet, and for nothing else that we translate."""
    return model.translation is None or model.family.is_unet


def _stays_packed_in_comfyui(tensor: TensorStorage) -> bool:
    """ComfyUI-GGUF treats BF16 as packed, and unpacks only the weights of linear layers and 2-D convolutions."""
    is_unpacked = tensor.name.endswith("weight") and len(tensor.shape) in (2, 4)
    return tensor.dtype is DType.BF16 and len(tensor.shape) > 1 and not is_unpacked
