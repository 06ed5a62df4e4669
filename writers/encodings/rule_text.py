"""The option that a message suggests for tensors which need another type."""

import re
from collections.abc import Sequence

from readers.text import quoted

_MOST_EXACT = 6


def _pattern(name: str) -> str:
    """A comma would end the rule, and an equals sign its pattern."""
    return re.escape(name).replace(",", r"\x2c").replace("=", r"\x3d")


def rule_option(names: Sequence[str], type_name: str) -> str:
    """Ready to be pasted into a shell. Many names are folded by their numbers, and so take in their like."""
    patterns = list(map(_pattern, names))
    if len(patterns) > _MOST_EXACT:
        patterns = list(dict.fromkeys(r"\d+".join(map(_pattern, re.split(r"\d+", name))) for name in names))
    either = patterns[0] if len(patterns) == 1 else f"({'|'.join(patterns)})"
    return f"--tensor-type-rules {quoted(f'^{either}$={type_name}')}"
