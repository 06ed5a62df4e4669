"""The type that someone meant."""

import re
from collections.abc import Collection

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
