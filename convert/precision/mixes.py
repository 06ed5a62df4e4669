"""The names that `--type` takes, and the mixes that spend more bits on sensitive weights."""

import re
from collections import Counter
from dataclasses import dataclass

from readers.errors import UsageError
from readers.tensors.dtypes import DType
from writers.encodings.encode import ENCODABLE

Q3, Q4, Q5, Q6 = DType.Q3_K, DType.Q4_K, DType.Q5_K, DType.Q6_K

# The first group that matches takes the tensor.
GROUPS = {
    "attention values": r"attn_v\.weight|\.(to_v|v|attn\.w[12]v|add_v_proj)\.weight|_attn\.v_proj\.weight",
    "fused QKV": r"(attn[_.]|attention\.)qkv\.weight",
    "feed-forward output": r"ffn_down|experts\..*w2\.weight|\.(ffn\.2|(ff|img_mlp|txt_mlp)\.net\.2|mlp\.layer2"
    r"|adaln_modulation_mlp\.2|feed_forward\.w2)\.weight",
    "language model head": r"^output\.weight$",
}


@dataclass(frozen=True)
class Request:
    """A type, or a mix: `raised` has a type for each of GROUPS, and `first_values` of the first group get Q5_K."""

    name: str
    dtype: DType
    file_type: int | None = None  # GGUF's general.file_type, which has numbers of its own
    raised: tuple[DType, ...] = ()
    first_values: int = 0
    outer_blocks: DType | None = None  # for a family whose first and last blocks are sensitive

    def for_weight(self, name: str, seen: Counter[str]) -> tuple[DType, str]:
        for (group, pattern), dtype in zip(GROUPS.items(), self.raised, strict=False):
            if re.search(pattern, name):
                seen[group] += 1
                if group == "attention values" and seen[group] <= self.first_values:
                    dtype = Q5
                if dtype is not self.dtype:
                    return dtype, f"{self.name} raises {group}"
                break
        return self.dtype, f"--type {self.name}"


_FILE_TYPES = {
    "F32": 0,
    "F16": 1,
    "BF16": 32,
    "Q4_0": 2,
    "Q4_1": 3,
    "Q8_0": 7,
    "Q5_0": 8,
    "Q5_1": 9,
    "Q2_K": 10,
    "Q3_K": 11,
    "Q4_K": 14,
    "Q5_K": 16,
    "Q6_K": 18,
    "IQ4_NL": 25,
    "IQ4_XS": 30,
}
REQUESTS = {
    request.name: request
    for request in (
        *(Request(d.name.lower(), d, _FILE_TYPES.get(d.name)) for d in DType if d in ENCODABLE),
        Request("q3_k_s", Q3, 11, (Q3, Q3, Q3, Q6), outer_blocks=Q4),
        Request("q3_k_m", Q3, 12, (Q4, Q4, Q4, Q6), first_values=2, outer_blocks=Q4),
        Request("q3_k_l", Q3, 13, (Q5, Q4, Q5, Q6), outer_blocks=Q4),
        Request("q4_k_s", Q4, 14, (Q4, Q4, Q5, Q6), first_values=4),
        Request("q4_k_m", Q4, 15, (Q6, Q5, Q6, Q6), outer_blocks=Q5),
        Request("q5_k_s", Q5, 16, (Q5, Q5, Q5, Q6)),
        Request("q5_k_m", Q5, 17, (Q6, Q6, Q6, Q6), outer_blocks=Q6),
    )
}
_SPELLINGS = {"half": "f16", "float": "f32", "single": "f32", "double": "f64", "bfloat16": "bf16"}


def parse_type(given: object) -> Request:
    name = str(given).strip().lower().replace("-", "_").removeprefix("torch.")
    name = re.sub(r"^(fp|float)(?=\d)", "f", _SPELLINGS.get(name, name)).removesuffix("fn")
    if name not in REQUESTS:
        raise UsageError(f"cannot write the type '{given}'; choose one of {', '.join(REQUESTS)}")
    return REQUESTS[name]
