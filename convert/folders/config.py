"""What a model's `config.json` says about its weights, and keeping that true."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from convert.models.tied_names import Tied
from convert.planning.layout import Entry
from readers.errors import TensorError
from readers.schemes.settings import CONFIG_KEY, CONFIG_KEYS
from readers.tensors.dtypes import DType

Config: TypeAlias = dict[str, Any]

_DTYPE_KEYS = ("dtype", "torch_dtype")  # transformers renamed the second to the first
# A model cannot be built in fp8, so no config names it.
_TORCH_NAMES = {DType.F64: "float64", DType.F32: "float32", DType.F16: "float16", DType.BF16: "bfloat16"}
_OF_THE_TEXT = ("vocab_size", "tie_word_embeddings")
# Their two stacks share one embedding whatever `tie_word_embeddings` says.
_ALWAYS_SHARED = ("t5", "mt5", "umt5")


def _levels(config: Config) -> Iterator[Config]:
    """The config itself, and those of the models that it is composed of."""
    yield config
    for key, value in config.items():
        if isinstance(value, dict) and key not in CONFIG_KEYS and ("model_type" in value or key.endswith("_config")):
            yield from _levels(value)


def is_for_transformers(config: Config) -> bool:
    return "model_type" in config


def tying_for(config: Config) -> Tied:
    """The most that may be left for transformers to tie again. What a model's own code would tie, we cannot know."""
    if not is_for_transformers(config) or "auto_map" in config:
        return Tied.ALL
    if all(level.get("tie_word_embeddings", True) for level in _levels(config)):
        return Tied.AS_TRANSFORMERS
    return Tied.WITH_HEADS if config["model_type"] in _ALWAYS_SHARED else Tied.ALL


def set_dtype(config: Config, entries: Sequence[Entry]) -> str | None:
    """Gives the new type, if any. Where no weight changed its type, the model goes on loading as it did."""
    counts = Counter[str]()
    for entry in entries:
        if entry.tensor.dtype in _TORCH_NAMES and not entry.companion:
            counts[_TORCH_NAMES[entry.tensor.dtype]] += entry.tensor.count
    if not counts or all(entry.tensor.dtype is entry.source_type for entry in entries):
        return None
    ((name, _),) = counts.most_common(1)
    stale = [
        (level, key)
        for level in _levels(config)
        for key in _DTYPE_KEYS
        if isinstance(level.get(key), str) and level[key] != name
    ]
    for level, key in stale:
        level[key] = name
    return name if stale else None


def update(config: Config, settings: Mapping[str, Any]) -> None:
    """A model with several parts keeps what is about its vocabulary in `text_config`, and may repeat it."""
    text = config.get("text_config")
    for key, value in settings.items():
        is_of_text = isinstance(text, dict) and key in _OF_THE_TEXT
        if text and is_of_text:
            text[key] = value
        if not is_of_text or key != "vocab_size" or key in config:
            config[key] = value
    if "id2label" in settings:
        config.pop("num_labels", None)


def is_decoded(entries: Sequence[Entry]) -> bool:
    return any(entry.planned.weight.companions and not entry.planned.is_copied for entry in entries)


def require_all_decoded(entries: Sequence[Entry]) -> None:
    quantized = [entry.planned for entry in entries if entry.planned.weight.companions]
    if kept := next((planned for planned in quantized if planned.is_copied), None):
        decoded = next(planned for planned in quantized if not planned.is_copied)
        raise TensorError(
            f"it would stay quantized while {decoded.weight.name} is decoded, which the config cannot describe; "
            "give one --type for the whole model, or none",
            tensor=kept.weight.source_name,
        )


def drop_quantization(config: Config) -> list[str]:
    """Gives the keys that described quantized layers."""
    found = [(level, key) for level in _levels(config) for key in CONFIG_KEYS if key in level]
    for level, key in found:
        del level[key]
    return list(dict.fromkeys(key for _, key in found))


def is_still_quantized(config: Config) -> bool:
    return any(level.get(CONFIG_KEY) for level in _levels(config))
