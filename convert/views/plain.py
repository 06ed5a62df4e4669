"""Results as the values that JSON has."""

import dataclasses
import math
from typing import Any


def plain(value: Any) -> Any:
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)  # JSON has no NaN
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return {key: plain(item) for key, item in (vars(value) if dataclasses.is_dataclass(value) else value).items()}
