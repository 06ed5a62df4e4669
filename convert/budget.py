"""What --fit takes: a size of the file, or bits for each weight."""

import re
from typing import NamedTuple

from readers.errors import UsageError
from readers.text import DECIMAL, size_in

_BITS = re.compile(rf"(?P<number>{DECIMAL})\s*bpw", re.IGNORECASE)


class Budget(NamedTuple):
    """`amount` is in bytes, or if `is_per_weight`, in bits for each value of the weights that may be quantized."""

    amount: float
    is_per_weight: bool
    text: str


def parse_budget(typed: object) -> Budget:
    text = f"{typed:.0f}" if isinstance(typed, float) else str(typed).strip()
    if (found := _BITS.fullmatch(text)) and (bits := float(found["number"])):
        return Budget(bits, True, text)
    if nbytes := size_in(text):
        return Budget(nbytes, False, text)
    raise UsageError(f"--fit takes a size such as 6GB or 5.5GiB, or bits a weight such as 4.5bpw; not '{typed}'")
