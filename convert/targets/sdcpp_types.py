"""Which weights stable-diffusion.cpp and ComfyUI-GGUF gain nothing from quantizing."""

from convert.models.families import LORA, UNQUANTIZED
from convert.targets.type_rules import Candidate, Rule
from readers.tensors.dtypes import DType
from writers.encodings.rows import encoding_of

SMALL = 1024  # ComfyUI-GGUF's bound
LARGE = 1 << 18  # from here on, F32 is worth avoiding

_TABLES = r"(^|\.)(token_embedding|embed_tokens|shared|token_embd|embed)\.weight$"
_POSITIONS = r"position(al)?_embedding|attention_bias|rel_b"
_ROUTERS = r"(router|ffn_gate_inp|mlp\.gate)\.weight$"
_EXPERTS = r"experts\.|_exps\."


def _f32(candidate: Candidate) -> DType:
    return DType.F32


def _f16(candidate: Candidate) -> DType:
    return DType.F16


def _f32_if_small(candidate: Candidate) -> DType:
    return DType.F32 if candidate.count < LARGE else DType.F16


def _sixteen_bits(candidate: Candidate) -> DType:
    return DType.BF16 if candidate.wanted is DType.BF16 else DType.F16


def _packed_table(candidate: Candidate) -> DType:
    return encoding_of(candidate.wanted).table_type


def _is_bare_parameter(candidate: Candidate) -> bool:
    return not candidate.name.endswith("weight") and not candidate.matches(_EXPERTS + r".*(w\d|proj)$")


def _is_outer_layer(candidate: Candidate) -> bool:
    return candidate.is_among(UNQUANTIZED + (candidate.family.unquantized if candidate.family else ()))


RULES = (
    Rule("--type f32", lambda c: c.wanted in (DType.F32, DType.F64), _f32),
    Rule(
        "biases, norms and other 1-D tensors are F32 in memory", lambda c: c.rank < 2 or c.name.endswith("bias"), _f32
    ),
    Rule("the loaders use it unpacked", lambda c: c.family and c.is_among(c.family.f32), _f32),
    Rule("a position table is F32 in memory", lambda c: c.matches(_POSITIONS), _f32_if_small),
    Rule("a router decides by small differences", lambda c: c.matches(_ROUTERS), _f32_if_small),
    Rule("a bare parameter cannot be packed", _is_bare_parameter, _f32_if_small),
    Rule("convolutions are F16 in memory", lambda c: c.rank > 2 and not c.matches(_EXPERTS), _f16),
    Rule("a LoRA is unpacked when it is applied", lambda c: c.family is LORA, _sixteen_bits),
    Rule("every pixel passes through the VAE", lambda c: c.part == "vae", _f16),
    Rule("an embedding table stays packed in few types", lambda c: c.matches(_TABLES), _packed_table),
    Rule("a first, last or conditioning layer", _is_outer_layer, _sixteen_bits),
    Rule("too small for packing to save memory", lambda c: c.count <= SMALL and c.wanted.is_quantized, _f32),
)
