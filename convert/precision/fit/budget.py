"""What --fit takes: a size of the file, or bits for each weight."""

import re
from fractions import Fraction
from typing import NamedTuple

from readers.errors import UsageError

_FORM = re.compile(
    r"\s*(?P<number>\d{1,30}(\.\d{0,30})?|\.\d{1,30})\s*((?P<bits>bpw)|((?P<prefix>[kmgt])(?P<binary>i?))?b?)\s*",
    re.IGNORECASE,
)
_PREFIXES = ("", "k", "m", "g", "t")


class Budget(NamedTuple):
    """`amount` is in bytes, or if `is_per_weight`, in bits for each value of the weights that may be quantized."""

    amount: float
    is_per_weight: bool
    text: str


def parse_budget(typed: object) -> Budget:
    text = f"{typed:.0f}" if isinstance(typed, float) else str(typed).strip()
    if (found := _FORM.fullmatch(text)) is None or not Fraction(found["number"]):
        raise UsageError(f"--fit takes a size such as 6GB or 5.5GiB, or bits a weight such as 4.5bpw; not '{typed}'")
    unit = (1024 if found["binary"] else 1000) ** _PREFIXES.index((found["prefix"] or "").lower())
    amount = Fraction(found["number"]) * unit
    return Budget(float(amount), True, text) if found["bits"] else Budget(int(amount), False, text)
