"""Which weights stable-diffusion.cpp and ComfyUI-GGUF gain nothing from quantizing."""

from convert.models.families import EMBEDDING, LORA
from convert.models.family import Role
from convert.models.parts import SAMPLING_MARKERS
from convert.models.roles import role_of
from convert.reasons import Choice, Reason
from convert.targets.type_rules import Candidate, Rule
from readers.tensors.dtypes import DType
from writers.encodings.known import encoding_of

SMALL = 1024  # ComfyUI-GGUF's bound
LARGE = 1 << 18  # from here on, F32 is worth avoiding

# Left unquantized in every family: stable-diffusion.cpp's own list, and the names that diffusers gives those layers.
_UNQUANTIZED = (
    *("img_in.", "txt_in.", "time_in.", "vector_in.", "guidance_in.", "final_layer.", "x_embedder.", "t_embedder."),
    *("y_embedder.", "pos_embed", "context_embedder.", "time_embed.", "label_emb.", "embedding", "time_text_embed."),
    *("^proj_out.", "^norm_out.", "^proj_in.", "patch_embed", "condition_embedder.", "time_guidance_embed."),
    *("text_projection", "visual_projection"),
)
_POSITIONS = r"position(al)?_embedding|attention_bias|rel_b"
_ROUTERS = r"(router|ffn_gate_inp|mlp\.gate)\.weight$"
_MOST_EXPERTS = 1024
_EXPERTS = r"experts\.|_exps\."


def _f32_if_small(candidate: Candidate) -> DType:
    return DType.F32 if candidate.count < LARGE else DType.F16


def _sixteen_bits(candidate: Candidate) -> DType:
    return DType.BF16 if candidate.wanted is DType.BF16 else DType.F16


def _packed_table(candidate: Candidate) -> DType:
    return encoding_of(candidate.wanted).table_type


def _is_vector(candidate: Candidate) -> bool:
    return candidate.rank < 2 or candidate.name.endswith("bias")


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
    """Its own type, or 16 bits if it is stored in a way that the file cannot keep."""
    weight = candidate.weight
    return DType.F16 if weight.was_packed or weight.source_type.is_quantized else weight.source_type


def _is_outer_layer(candidate: Candidate) -> bool:
    return candidate.is_among(_UNQUANTIZED + (candidate.family.unquantized if candidate.family else ()))


# For fp8 and ComfyUI's quantized layers in safetensors, these hold too, and keep a weight as it is.
_UNPACKED = Rule("the loaders use it unpacked", _is_used_unpacked, DType.F32)
_ROUTER = Rule("a router decides by small differences", _is_router, _f32_if_small)
_IN_A_LORA = Rule("a LoRA is unpacked when it is applied", lambda c: c.family is LORA, _sixteen_bits)
_IN_THE_VAE = Rule("every pixel passes through the VAE", lambda c: c.part == "vae", DType.F16)
_OUTER = Rule("a first, last or conditioning layer", _is_outer_layer, _sixteen_bits)

RULES = (
    Rule("--type f32", lambda c: c.wanted in (DType.F32, DType.F64), DType.F32),
    Rule("biases, norms and other 1-D tensors are F32 in memory", _is_vector, DType.F32),
    _UNPACKED,
    Rule("a position table is F32 in memory", lambda c: c.matches(_POSITIONS), _f32_if_small),
    _ROUTER,
    Rule("a bare parameter cannot be packed", _is_bare_parameter, _f32_if_small),
    Rule("convolutions are F16 in memory", lambda c: c.rank > 2 and not c.matches(_EXPERTS), DType.F16),
    _IN_A_LORA,
    _IN_THE_VAE,
    Rule("an embedding table stays packed in few types", _is_table, _packed_table),
    _OUTER,
    Rule("too small for packing to save memory", lambda c: c.count <= SMALL and c.wanted.is_quantized, DType.F32),
)
ONLY_LINEAR_LAYERS = (
    Rule("not a linear layer's weight", lambda c: c.rank != 2 or _is_bare_parameter(c), _unchanged),
    Rule("a table", lambda c: _is_table(c) or c.matches(_POSITIONS), _unchanged),
    *(rule._replace(dtype=_unchanged) for rule in (_UNPACKED, _ROUTER, _IN_A_LORA, _IN_THE_VAE, _OUTER)),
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
