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
LABEL_BYTES = 1 << 16
_DIFFUSION_PREFIX = "model.diffusion_model."
_OWN_FILES = ("quantize_config.json", "quant_config.json")  # AutoGPTQ's and AutoAWQ's


def json_object(text: Any, what: str) -> dict[str, Any]:
    try:
        found = parse_json(text, what) if isinstance(text, str | bytes) else None
    except InputError:
        found = None
    if not isinstance(found, dict):
        raise UndecodableError(f"{what} is no JSON object")
    return found


def may_be_label(tensor: TensorStorage) -> bool:
    return tensor.dtype is DType.U8 and len(tensor.shape) == 1 and tensor.count <= 1024


def label_in(tensor: TensorStorage, what: str) -> dict[str, Any]:
    """JSON that is stored as a tensor of bytes."""
    require(tensor.dtype is DType.U8 and tensor.count <= LABEL_BYTES, f"{what} is no JSON object")
    return json_object(bytes(tensor.read()), what)


def _object_in(path: Place) -> dict[str, Any]:
    if not places.is_file(path):
        return {}
    try:
        with Session() as session:
            return json_object(session.open(path).read(0, limits.HEADER_BYTES), path.name)
    except InputError:
        raise UndecodableError(f"{path.name} cannot be read") from None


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

    def of_each_group(self, key: str) -> list[Any]:
        """What compressed-tensors' configuration says of the weights of each group of layers."""
        groups = self.config.get("config_groups")
        weights = (
            [each.get("weights") for each in groups.values() if type(each) is dict] if type(groups) is dict else []
        )
        return [each.get(key) for each in weights if type(each) is dict]

    @functools.cached_property
    def config(self) -> Mapping[str, Any]:
        """Hugging Face's `quantization_config`, or nothing."""
        if CONFIG_KEY in self.metadata:
            return json_object(self.metadata[CONFIG_KEY], CONFIG_KEY)
        if self.path is None:
            return {}
        folder = self.path if places.is_dir(self.path) else self.path.parent
        model = _object_in(folder / "config.json")
        for holder in (model, model.get("text_config")):
            if isinstance(holder, dict) and isinstance(found := holder.get(CONFIG_KEY), dict):
                return found
        return next(filter(None, (_object_in(folder / name) for name in _OWN_FILES)), {})
