"""Which tensors a loader gains nothing from quantizing. The first row that matches decides."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

from convert.models.families import UNQUANTIZED, Family
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage

SMALL = 1024  # ComfyUI-GGUF's bound
LARGE = 1 << 18  # from here on, F32 is worth avoiding


@dataclass(frozen=True, slots=True)
class Case:
    """`name` is the tensor's within its component, and `wanted` the type that `--type` would give it."""

    name: str
    tensor: TensorStorage
    part: str | None
    family: Family | None
    wanted: DType

    def named(self, pattern: str) -> bool:
        return re.search(pattern, self.name) is not None

    def listed(self, parts: str) -> bool:
        return bool(parts) and self.named(_pattern(parts))

    @property
    def rank(self) -> int:
        return len(self.tensor.shape)


@functools.cache
def _pattern(parts: str) -> str:
    return "|".join(part.replace(".", r"\.") for part in parts.split())


Rule = tuple[str, Callable[[Case], object], Callable[[Case], DType]]

_TABLES = r"(^|\.)(token_embedding|embed_tokens|shared|token_embd|embed)\.weight$"
_EXPERTS = r"experts\.|_exps\."
# stable-diffusion.cpp keeps a table packed in these types only, and widens any other to F32.
_PACKED_TABLE = {
    **{dtype: dtype for dtype in (DType.Q4_0, DType.Q4_1, DType.Q5_0, DType.Q5_1, DType.Q8_0)},
    DType.Q2_K: DType.Q4_0,
    DType.Q3_K: DType.Q4_0,
    DType.IQ4_NL: DType.Q4_1,
    DType.IQ4_XS: DType.Q4_1,
    DType.Q4_K: DType.Q5_0,
    DType.Q5_K: DType.Q5_1,
    DType.Q6_K: DType.Q8_0,
}


def _f32(case: Case) -> DType:
    return DType.F32


def _f16(case: Case) -> DType:
    return DType.F16


def _f32_if_small(case: Case) -> DType:
    return DType.F32 if case.tensor.count < LARGE else DType.F16


def _sixteen_bits(case: Case) -> DType:
    return DType.BF16 if case.wanted is DType.BF16 else DType.F16


def _unchanged(case: Case) -> DType:
    return case.tensor.dtype


def _is_bare(case: Case) -> bool:
    return not case.name.endswith("weight") and not case.named(_EXPERTS + r".*(w\d|proj)$")


SDCPP: list[Rule] = [
    ("--type f32", lambda c: c.wanted in (DType.F32, DType.F64), _f32),
    ("biases, norms and other 1-D tensors are F32 in memory", lambda c: c.rank < 2 or c.name.endswith("bias"), _f32),
    ("the loaders use it unpacked", lambda c: c.family and c.listed(c.family.f32), _f32),
    (
        "a position table is F32 in memory",
        lambda c: c.named(r"position(al)?_embedding|attention_bias|rel_b"),
        _f32_if_small,
    ),
    (
        "a router decides by small differences",
        lambda c: c.named(r"(router|ffn_gate_inp|mlp\.gate)\.weight$"),
        _f32_if_small,
    ),
    ("a bare parameter cannot be packed", _is_bare, _f32_if_small),
    ("convolutions are F16 in memory", lambda c: c.rank > 2 and not c.named(_EXPERTS), _f16),
    ("a LoRA is unpacked when it is applied", lambda c: c.family and c.family.kind == "lora", _sixteen_bits),
    ("every pixel passes through the VAE", lambda c: c.part == "vae", _f16),
    (
        "an embedding table stays packed in few types",
        lambda c: c.named(_TABLES),
        lambda c: _PACKED_TABLE.get(c.wanted, DType.F16),
    ),
    ("a first, last or conditioning layer", lambda c: c.listed(UNQUANTIZED), _sixteen_bits),
    ("a first, last or conditioning layer", lambda c: c.family and c.listed(c.family.unquantized), _sixteen_bits),
    ("too small for packing to save memory", lambda c: c.tensor.count <= SMALL and c.wanted.is_quantized, _f32),
]

_LLAMA_UNPACKED = (
    r"ffn_gate_inp|pos(ition)?_embd|token_types|_norm\b|conv|attn_rel_b|patch_embd|altup|laurel|per_layer_model_proj"
    r"|time_mix_(first|lerp|[wavg]\d|decay_w\d)"
)
LLAMA: list[Rule] = [
    ("llama.cpp computes with 1-D tensors as they are", lambda c: c.rank < 2, _unchanged),
    ("llama.cpp keeps routers, positions and convolutions unquantized", lambda c: c.named(_LLAMA_UNPACKED), _unchanged),
    ("llama.cpp packs only weights", lambda c: not c.name.endswith("weight"), _unchanged),
]


def apply(rules: list[Rule], case: Case) -> tuple[DType, str] | None:
    return next(((choose(case), reason) for reason, matches, choose in rules if matches(case)), None)
