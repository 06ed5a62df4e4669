"""The names that `--type` takes: each encoding's, and the mixes that spend more bits on sensitive weights."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from convert.models.family import Role
from convert.models.roles import role_of
from convert.reasons import Choice, Reason
from readers.errors import UsageError
from readers.tensors.dtypes import DType
from writers.encodings.encoding import Encoding
from writers.encodings.known import ENCODINGS, encoding_of

Q3, Q4, Q5, Q6 = DType.Q3_K, DType.Q4_K, DType.Q5_K, DType.Q6_K


@dataclass(frozen=True, eq=False)
class TypeRequest:
    """One encoding for every weight; or a mix, in which it is that of most."""

    name: str
    encoding: Encoding
    file_type: int | None
    raised: Mapping[Role, DType] = field(default_factory=dict)
    first_values: int = 0  # how many attention values, from the first block on, get Q5_K
    outer_blocks: DType | None = None  # for a family whose first and last blocks are sensitive

    @property
    def dtype(self) -> DType:
        return self.encoding.dtype

    def choice_for(self, name: str, is_first_value: bool) -> Choice:
        if self.raised and (role := role_of(name)):
            dtype = Q5 if is_first_value else self.raised.get(role, self.dtype)
            if dtype is not self.dtype:
                return Choice(dtype, Reason(f"{self.name} raises {role.value}"))
        return Choice(self.dtype, Reason(f"--type {self.name}"))


def _mix(
    name: str,
    dtype: DType,
    file_type: int,
    *,
    values: DType,
    qkv: DType,
    out: DType,
    first_values: int = 0,
    outer_blocks: DType | None = None,
) -> TypeRequest:
    raised = {Role.VALUES: values, Role.FUSED_QKV: qkv, Role.FEED_FORWARD_OUT: out, Role.HEAD: Q6}
    return TypeRequest(name, encoding_of(dtype), file_type, raised, first_values, outer_blocks)


_PLAIN = [TypeRequest(encoding.name, encoding, encoding.file_type) for encoding in ENCODINGS if not encoding.scheme]
_MIXES = [
    _mix("q3_k_s", Q3, 11, values=Q3, qkv=Q3, out=Q3, outer_blocks=Q4),
    _mix("q3_k_m", Q3, 12, values=Q4, qkv=Q4, out=Q4, first_values=2, outer_blocks=Q4),
    _mix("q3_k_l", Q3, 13, values=Q5, qkv=Q4, out=Q5, outer_blocks=Q4),
    _mix("q4_k_s", Q4, 14, values=Q4, qkv=Q4, out=Q5, first_values=4),
    _mix("q4_k_m", Q4, 15, values=Q6, qkv=Q5, out=Q6, outer_blocks=Q5),
    _mix("q5_k_s", Q5, 16, values=Q5, qkv=Q5, out=Q5),
    _mix("q5_k_m", Q5, 17, values=Q6, qkv=Q6, out=Q6, outer_blocks=Q6),
]
_LAYERS = [TypeRequest(encoding.name, encoding, None) for encoding in ENCODINGS if encoding.scheme]
REQUESTS = {request.name: request for request in (*_PLAIN, *_MIXES, *_LAYERS)}
_SPELLINGS = {spelling: encoding.name for encoding in ENCODINGS for spelling in encoding.spellings}
# What other tools call a type, less punctuation.
_OTHER_NAMES = {
    "q2_k": ("q2", "q2ks"),
    "q3_k_m": ("q3",),
    "q4_k_m": ("q4", "q4kl", "4bit", "int4"),
    "q5_k_m": ("q5",),
    "q6_k": ("q6", "q6km"),
    "q8_0": ("q8", "q8k", "q8km", "q81", "8bit"),
    "f16": ("half", "16"),
    "bf16": ("bfloat16", "bfp16"),
    "f32": ("float", "32"),
    "f8_e4m3": ("f8", "e4m3", "e4m3fn"),
    "f8_e5m2": ("e5m2",),
}
_ELSEWHERE = {other: name for name, others in _OTHER_NAMES.items() for other in others}


def _squashed(name: str) -> str:
    return re.sub(r"^(fp|float)(?=\d)", "f", re.sub(r"[^a-z0-9]", "", name.lower()))


def meant_type(typed: str, names: Collection[str]) -> str | None:
    """Never one that merely looks alike: a letter's difference is another precision."""
    squashed = _squashed(typed)
    return next((name for name in names if _squashed(name) == squashed), _ELSEWHERE.get(squashed))


def parse_type(typed: object) -> TypeRequest:
    """Takes any letter case, and torch's names: `FP16`, `float16`, `torch.float8_e4m3fn`."""
    name = str(typed).strip().lower().replace("-", "_").removeprefix("torch.")
    name = _SPELLINGS.get(name, name)
    if name not in REQUESTS:  # `fp8` is a type of its own
        name = re.sub(r"^(fp|float)(?=\d)", "f", name).removesuffix("fn")
    if name not in REQUESTS:
        meant = meant_type(name, REQUESTS)
        way_out = f"did you mean {meant}?" if meant else f"choose one of {', '.join(REQUESTS)}"
        raise UsageError(f"cannot write the type '{typed}'; {way_out}")
    return REQUESTS[name]
