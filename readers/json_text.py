"""JSON from a file, within the limits."""

import json
from typing import Any

from readers import limits
from readers.errors import damaged


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] is not value and found[key] != value:  # NaN differs from itself
            raise ValueError(f"'{key}' occurs twice")
        found[key] = value
    return found


def parse_json(data: bytes | str, what: str) -> Any:
    """Bytes may be UTF-8, -16 or -32, with or without a byte order mark."""
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
        limits.check(sum(map(text.count, ",[{")), limits.JSON_ITEMS, f"items in {what}")
        return json.loads(text, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise damaged(f"{what} is not valid JSON ({error})") from None
