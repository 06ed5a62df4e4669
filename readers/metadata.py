"""A file's keys and values."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

QUANTIZED_LAYERS = "_quantization_metadata"  # ComfyUI's record of them

_ABOUT_BYTES = re.compile(
    r"general\.(alignment|file_type|quantization_version)|split\..*|comfy\.gguf\.orig_shape\..*"
    rf"|{QUANTIZED_LAYERS}|quantize\.imatrix\..*|ckpt_convert\..*"
    r"|modelspec\.hash_\w+|sshs_(model|legacy)_hash|(general\.)?(hash|sha256|content_hash)(\..*)?",
    re.DOTALL,
)


def describes_bytes(key: str) -> bool:
    """Whether a value would be stale in a file with other bytes."""
    return _ABOUT_BYTES.fullmatch(key) is not None


class Metadata(Mapping[str, Any]):
    """Plain Python values by key.

    GGUF gives each value a type that Python does not tell apart, such as u16 or u32. `gguf_bytes` has the type
    and value of those that came from one, as stored, so that the GGUF writer can put them back exactly. `gguf_replaced`
    has the same for those that were given another value since, which is to keep their type.
    """

    def __init__(
        self,
        values: Mapping[str, Any] | None = None,
        gguf_bytes: Mapping[str, bytes] | None = None,
        gguf_replaced: Mapping[str, bytes] | None = None,
    ) -> None:
        self._values = dict(values or {})
        self.gguf_bytes = {key: data for key, data in (gguf_bytes or {}).items() if key in self._values}
        self.gguf_replaced = {key: data for key, data in (gguf_replaced or {}).items() if key in self._values}

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __or__(self, later: Mapping[str, Any]) -> "Metadata":
        stored = {key: data for key, data in self.gguf_bytes.items() if key not in later}
        replaced = self.gguf_replaced | {key: data for key, data in self.gguf_bytes.items() if key in later}
        if isinstance(later, Metadata):
            stored |= later.gguf_bytes
            replaced |= later.gguf_replaced
        return Metadata({**self, **later}, stored, replaced)

    def where(self, is_wanted: Callable[[str], bool]) -> "Metadata":
        values = {key: value for key, value in self.items() if is_wanted(key)}
        return Metadata(values, self.gguf_bytes, self.gguf_replaced)
