"""Which metadata an output carries."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from convert.items import Item
from convert.precision.mixes import REQUESTS, Request
from readers.errors import InputError
from readers.formats.gguf_file import plain
from readers.json_text import parse_json
from readers.tensors.dtypes import DType
from writers.formats.gguf_file import u32

SCHEMES = "_quantization_metadata"
IMATRIX_COUNT = "quantize.imatrix.entries_count"

_ABOUT_BYTES = re.compile(
    r"general\.(alignment|file_type|quantization_version)|split\..*|comfy\.gguf\.orig_shape\..*"
    rf"|{SCHEMES}|quantize\.imatrix\..*|ckpt_convert\..*"
    r"|modelspec\.hash_\w+|sshs_(model|legacy)_hash|(general\.)?(hash|sha256|content_hash)(\..*)?",
    re.DOTALL,
)


def describes_bytes(key: str) -> bool:
    """Whether a value would be stale in a file with other bytes."""
    return _ABOUT_BYTES.fullmatch(key) is not None


def carried(source: Mapping[str, Any], items: list[Item]) -> dict[str, Any]:
    metadata = {key: value for key, value in source.items() if not describes_bytes(key)}
    if layers := _layers_still_quantized(plain(source.get(SCHEMES)), items):
        metadata[SCHEMES] = layers
    return metadata


def _layers_still_quantized(text: Any, items: list[Item]) -> str | None:
    """ComfyUI's record of its quantized layers, for those that were copied, under their new names."""
    try:
        record = parse_json(text, SCHEMES) if isinstance(text, str) else None
    except InputError:
        return None
    if not isinstance(record, dict) or not isinstance(layers := record.get("layers"), dict):
        return None
    copied = {item.origin: item.name for item in items if item.is_copied and item.name.endswith(".weight")}
    kept = {}
    for layer, scheme in layers.items():
        for prefix in ("", "model.diffusion_model."):
            if name := copied.get(f"{prefix}{layer}.weight"):
                kept[name.removeprefix(prefix).removesuffix(".weight")] = scheme
    return json.dumps(record | {"layers": kept}) if kept else None


def for_gguf(source: Mapping[str, Any], items: list[Item], request: Request | None) -> dict[str, Any]:
    """The keys that say how a GGUF file's tensors are stored."""
    counts: Counter[DType] = Counter()
    for item in items:
        counts[item.dtype] += item.tensor.count * item.dtype.is_real
    metadata: dict[str, Any] = {}
    unchanged = all(item.is_copied for item in items)
    if request is None or not any(counts[dtype] for dtype in (request.dtype, *request.raised)):
        request = REQUESTS.get(counts.most_common(1)[0][0].name.lower())
    if unchanged and type(plain(source.get("general.file_type"))) is int:
        metadata["general.file_type"] = source["general.file_type"]
    elif request and request.file_type is not None:
        metadata["general.file_type"] = u32(request.file_type)
    if any(dtype.is_quantized for dtype in counts):
        metadata["general.quantization_version"] = u32(2)
    if weighted := sum(item.importance is not None for item in items):
        metadata[IMATRIX_COUNT] = u32(weighted)
    elif any(item.is_copied and item.dtype.is_quantized for item in items):
        metadata |= {key: value for key, value in source.items() if key.startswith("quantize.imatrix.")}
    return metadata
