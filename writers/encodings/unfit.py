"""Values that a type cannot store, and the option that gives their tensors another."""

import re
from collections.abc import Sequence

import numpy as np

from readers.errors import TensorError
from readers.tensors.dtypes import Array, DType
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


class UnfitError(TensorError):
    """A value that a type cannot store."""

    cause: str  # the text without its way out
    wider: str  # a type that can store it

    def __str__(self) -> str:
        """The way out names the tensor, which is known only after the error was raised."""
        option = rule_option([self.tensor or ""], self.wider)
        cause = f"{self.cause}; give it another type with {option}, or use --exclude"
        return str(TensorError(cause, path=self.path, tensor=self.tensor))


def unfit(values: Array, dtype: DType) -> UnfitError:
    """Why these values have no encoding."""
    bad = values[~np.isfinite(values)]
    keeps_nan = not dtype.is_quantized
    if dtype is DType.F8_E4M3:
        bad = bad[~np.isnan(bad)]
    if len(bad) and (not keeps_nan or dtype is DType.F8_E4M3):
        cause = f"it holds {'NaN' if np.isnan(bad[0]) else 'infinity'}, which {dtype} cannot store"
        wider = "f16"
    else:
        finite = values[np.isfinite(values)]
        peak = float(finite[np.abs(finite).argmax()])
        cause = f"its value {peak:.6g} is too large for {dtype}"
        wider = "bf16" if abs(peak) < 3.38e38 else "f32" if abs(peak) < 3.4e38 else "f64"
    error = UnfitError(cause)
    error.cause, error.wider = cause, wider
    return error
