"""Which weights stable-diffusion.cpp and ComfyUI-GGUF gain nothing from quantizing."""

from convert.models.families import EMBEDDING, LORA, UNQUANTIZED
from convert.models.parts import SAMPLING_MARKERS
from convert.models.roles import Role, role_of
from convert.reasons import Choice, Reason
from convert.targets.type_rules import Candidate, Rule
from readers.tensors.dtypes import DType
from writers.encodings.known import encoding_of

SMALL = 1024  # ComfyUI-GGUF's bound
LARGE = 1 << 18  # from here on, F32 is worth avoiding

_POSITIONS = r"position(al)?_embedding|attention_bias|rel_b"
_ROUTERS = r"(router|ffn_gate_inp|mlp\.gate)\.weight$"
_MOST_EXPERTS = 1024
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


def _is_table(candidate: Candidate) -> bool:
    return role_of(candidate.name) is Role.TABLE


def _is_router(candidate: Candidate) -> bool:
    """Krea2's `mlp.gate` is a whole feed-forward layer."""
    return candidate.matches(_ROUTERS) and candidate.weight.shape[0] <= _MOST_EXPERTS


def _is_used_unpacked(candidate: Candidate) -> bool:
    return candidate.family is not None and candidate.is_among(candidate.family.f32 + candidate.family.only_f32)


def _unchanged(candidate: Candidate) -> DType:
    """Or 16 bits, if it is stored in a way that the file cannot keep."""
    weight = candidate.weight
    return DType.F16 if weight.was_packed or weight.source_type.is_quantized else weight.source_type


def _is_outer_layer(candidate: Candidate) -> bool:
    return candidate.is_among(UNQUANTIZED + (candidate.family.unquantized if candidate.family else ()))


RULES = (
    Rule("--type f32", lambda c: c.wanted in (DType.F32, DType.F64), _f32),
    Rule(
        "biases, norms and other 1-D tensors are F32 in memory", lambda c: c.rank < 2 or c.name.endswith("bias"), _f32
    ),
    Rule("the loaders use it unpacked", _is_used_unpacked, _f32),
    Rule("a position table is F32 in memory", lambda c: c.matches(_POSITIONS), _f32_if_small),
    Rule("a router decides by small differences", _is_router, _f32_if_small),
    Rule("a bare parameter cannot be packed", _is_bare_parameter, _f32_if_small),
    Rule("convolutions are F16 in memory", lambda c: c.rank > 2 and not c.matches(_EXPERTS), _f16),
    Rule("a LoRA is unpacked when it is applied", lambda c: c.family is LORA, _sixteen_bits),
    Rule("every pixel passes through the VAE", lambda c: c.part == "vae", _f16),
    Rule("an embedding table stays packed in few types", _is_table, _packed_table),
    Rule("a first, last or conditioning layer", _is_outer_layer, _sixteen_bits),
    Rule("too small for packing to save memory", lambda c: c.count <= SMALL and c.wanted.is_quantized, _f32),
)

# For fp8 and ComfyUI's quantized layers, in safetensors.
ONLY_LINEAR_LAYERS = (
    Rule("not a linear layer's weight", lambda c: c.rank != 2 or _is_bare_parameter(c), _unchanged),
    Rule("a table", lambda c: _is_table(c) or c.matches(_POSITIONS), _unchanged),
    Rule("the loaders use it unpacked", _is_used_unpacked, _unchanged),
    Rule("a router decides by small differences", _is_router, _unchanged),
    Rule("a LoRA is unpacked when it is applied", lambda c: c.family is LORA, _unchanged),
    Rule("every pixel passes through the VAE", lambda c: c.part == "vae", _unchanged),
    Rule("a first, last or conditioning layer", _is_outer_layer, _unchanged),
)


def must_be_f32(candidate: Candidate, is_gguf: bool) -> bool:
    """Whether stable-diffusion.cpp aborts on, or misreads, this weight as the type `wanted`."""
    family, dtype = candidate.family, candidate.wanted
    if family is None or dtype is DType.F32 or (dtype is DType.F64 and not is_gguf):
        return False
    if family is LORA and candidate.name.endswith((".alpha", ".scale")):
        narrowed = () if is_gguf else (DType.I64, DType.F8_E4M3, DType.F8_E5M2)
        return dtype not in (DType.F16, DType.BF16, DType.I32, *narrowed)
    return family is EMBEDDING or candidate.is_among(family.only_f32)


def marker_type(candidate: Candidate) -> Choice | None:
    if candidate.name in SAMPLING_MARKERS and candidate.wanted is not DType.F32:
        return Choice(DType.F32, Reason("the loaders read a sampling marker as F32"))
    return None


def needed_type(candidate: Candidate, is_gguf: bool) -> Choice | None:
    if must_be_f32(candidate, is_gguf):
        return Choice(DType.F32, Reason("stable-diffusion.cpp computes with it as F32"))
    return marker_type(candidate)
