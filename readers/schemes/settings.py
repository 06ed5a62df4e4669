"""What a file's header, the configuration beside it and the user say about its quantized layers."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from readers import limits
from readers.blobs.remote import places
from readers.blobs.remote.places import Place
from readers.blobs.session import Session
from readers.errors import InputError
from readers.json_text import parse_json
from readers.metadata import QUANTIZED_LAYERS
from readers.schemes.scheme import Dialect, UndecodableError, require
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage

CONFIG_KEY = "quantization_config"
CONFIG_KEYS = (CONFIG_KEY, "compression_config")  # compressed-tensors began with the second
OWN_FILES = ("quantize_config.json", "quant_config.json")  # GPTQ's and AWQ's, which say nothing else
LABEL_BYTES = 1 << 16
_DIFFUSION_PREFIX = "model.diffusion_model."


def json_object(text: Any, what: str) -> dict[str, Any]:
    try:
        found = parse_json(text, what) if isinstance(text, str | bytes) else None
    except InputError:
        found = None
    if not isinstance(found, dict):
        raise UndecodableError(f"{what} is no JSON object")
    return found


def objects_among(holder: Any) -> list[dict[str, Any]]:
    """The JSON objects directly inside an object or a list."""
    items = holder.values() if isinstance(holder, dict) else holder if isinstance(holder, list) else ()
    return [item for item in items if isinstance(item, dict)]


def may_be_label(tensor: TensorStorage) -> bool:
    return tensor.dtype is DType.U8 and len(tensor.shape) == 1 and tensor.count <= 1024


def label_in(tensor: TensorStorage, what: str) -> dict[str, Any]:
    """JSON that is stored as a tensor of bytes."""
    require(tensor.dtype is DType.U8 and tensor.count <= LABEL_BYTES, f"{what} is no JSON object")
    return json_object(bytes(tensor.read()), what)


def object_in(path: Place) -> dict[str, Any]:
    if not places.is_file(path):
        return {}
    try:
        with Session() as session:
            return json_object(session.open(path).read(0, limits.HEADER_BYTES), path.name)
    except InputError as error:
        raise UndecodableError(f"{path.name} cannot be read ({error.args[0]})") from None


def _configs_beside(path: Place) -> list[dict[str, Any]]:
    folder = path if places.is_dir(path) else path.parent
    model = object_in(folder / "config.json")
    parts = (model, *objects_among(model))  # a model of several has a configuration for each
    found = [part[key] for part in parts for key in CONFIG_KEYS if part.get(key)]
    require(all(isinstance(each, dict) for each in found), f"the {CONFIG_KEY} in config.json is no JSON object")
    return [*found, *(object_in(folder / name) for name in OWN_FILES)]


@dataclass(frozen=True)
class Settings:
    """`path` is the input's, and `key` the subtree of it that the tensors' names start from."""

    metadata: Mapping[str, Any] = field(default_factory=dict)
    path: Place | None = None
    key: str = ""
    dialect: Dialect | None = None

    def whole_name(self, name: str) -> str:
        return f"{self.key}.{name}" if self.key else name

    @functools.cached_property
    def _marked_layers(self) -> Mapping[str, Any]:
        try:
            layers = json_object(self.metadata.get(QUANTIZED_LAYERS), QUANTIZED_LAYERS).get("layers")
        except UndecodableError:
            return {}
        return layers if isinstance(layers, dict) else {}

    @property
    def marks_layers(self) -> bool:
        """Whether the header has ComfyUI's record, sound or not."""
        return QUANTIZED_LAYERS in self.metadata

    def marker_of(self, weight_name: str) -> dict[str, Any] | None:
        """From ComfyUI's record, whose names may have the diffusion model's prefix or not."""
        layer = self.whole_name(weight_name).removesuffix(".weight")
        for name in (layer, layer.removeprefix(_DIFFUSION_PREFIX), _DIFFUSION_PREFIX + layer):
            if isinstance(marker := self._marked_layers.get(name), dict):
                return marker
        return None

    @functools.cached_property
    def _configs_or_fault(self) -> list[dict[str, Any]] | str:
        """A fault is kept too, or each layer would read the files again."""
        try:
            if CONFIG_KEY in self.metadata:
                return [json_object(self.metadata[CONFIG_KEY], CONFIG_KEY)]
            return [] if self.path is None else _configs_beside(self.path)
        except UndecodableError as error:
            return str(error)

    @property
    def _configs(self) -> list[dict[str, Any]]:
        if isinstance(self._configs_or_fault, str):
            raise UndecodableError(self._configs_or_fault)
        return self._configs_or_fault

    @functools.cached_property
    def config(self) -> Mapping[str, Any]:
        """Hugging Face's `quantization_config`, and what the libraries' own files add to it."""
        return {key: value for each in reversed(self._configs) for key, value in each.items() if value is not None}

    def stated(self, *keys: str) -> set[str]:
        """All that any of the files says under any of these keys, in lower case."""
        return {str(each[key]).lower() for each in self._configs for key in keys if each.get(key)}

    def of_each_group(self, key: str) -> list[Any]:
        """What compressed-tensors' configuration says of the weights of each group of layers."""
        weights = (group.get("weights") for group in objects_among(self.config.get("config_groups")))
        return [each.get(key) for each in weights if isinstance(each, dict)]
