"""A LoRA's files, and the part of PEFT's configuration that changes what its tensors mean."""

import math
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from readers import limits
from readers.blobs.remote import places
from readers.blobs.session import Session
from readers.errors import InputError, blame
from readers.json_text import parse_json
from readers.metadata import Metadata

CONFIG_FILE = "adapter_config.json"
HEADER_KEY = "lora_adapter_metadata"  # where diffusers keeps it, with each key behind its component's name
_PEFT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq")


def _number(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not abs(value) <= sys.float_info.max:  # JSON's integers have no bound
        raise InputError(f"its configuration gives {name} as {value!r}, which is no number; correct it")
    return float(value)


def _rank(value: Any, name: str) -> float:
    if (rank := _number(value, name)) < 0:
        raise InputError(f"its configuration gives {name} as {value!r}, which is negative; correct it")
    return rank


@dataclass(frozen=True)
class PeftConfig:
    settings: Mapping[str, Any]

    @classmethod
    def parse(cls, text: bytes | str, what: str) -> "PeftConfig":
        settings = parse_json(text, what)
        if not isinstance(settings, dict):
            raise InputError(f"{what} is no JSON object; get it again")
        return cls(settings)

    def _setting(self, module: str, name: str) -> Any:
        component = module.partition(".")[0]
        return self.settings.get(f"{component}.{name}", self.settings.get(name))

    def _by_pattern(self, module: str, what: str, read: Callable[[Any, str], float], *names: str) -> float | None:
        """The module's own `what`, or else the first of the general settings `names` that is there."""
        patterns = self._setting(module, f"{what}_pattern")
        for pattern, value in patterns.items() if isinstance(patterns, dict) else ():
            if _ends_so(module, pattern):
                return read(value, f"the {what} of {pattern}")
        for name in names:
            if (value := self._setting(module, name)) is not None:
                return read(value, name)
        return None

    def scale(self, module: str, own_rank: int | None) -> float:
        """The factor of a module's patch. Its tensors may not show their `own_rank`."""
        alpha = self._by_pattern(module, "alpha", _number, "lora_alpha", "alpha")  # LoHa's and LoKr's have the second
        if alpha is None or not (rank := own_rank or self._by_pattern(module, "rank", _rank, "r")):
            return 1.0
        return alpha / (math.sqrt(rank) if self._setting(module, "use_rslora") else rank)

    def is_transposed(self, module: str) -> bool:
        return bool(self._setting(module, "fan_in_fan_out"))

    @property
    def changed_its_base(self) -> str | None:
        """The method by which training began by taking part of the base's weights into the adapter, if any."""
        method = self.settings.get("init_lora_weights")
        return method if isinstance(method, str) and method.lower().startswith(_CHANGE_THE_BASE) else None

    @property
    def base_name(self) -> str | None:
        mapping = self.settings.get("auto_mapping")
        name = mapping.get("base_model_class") if isinstance(mapping, dict) else None
        name = name or self.settings.get("base_model_name_or_path")
        return name if isinstance(name, str) and name else None


def _ends_so(module: str, pattern: str) -> bool:
    """PEFT takes a pattern for a regular expression, and tries it on the module's path within the model."""
    paths = module.removeprefix("base_model.model."), module.partition(".")[2]
    try:
        return any(re.fullmatch(rf"(.*\.)?({pattern})", path) for path in paths)
    except (re.error, OverflowError, RecursionError):
        raise InputError(f"its configuration has the pattern '{pattern}', which is not valid; correct it") from None


def weights_path(source: str, session: Session) -> str:
    """The LoRA's own file: a PEFT folder may hold its base model too."""
    folder = session.locate(source)
    names = _PEFT_FILES if places.is_dir(folder) else ()
    return next((str(folder / name) for name in names if places.is_file(folder / name)), source)


def name_of(source: str) -> str:
    """Its name, with nothing of the folders that it lies in."""
    return os.path.basename(os.path.abspath(source))


def header_config(metadata: Metadata) -> PeftConfig | None:
    text = metadata.get(HEADER_KEY)
    return PeftConfig.parse(text, f"its {HEADER_KEY}") if isinstance(text, str) else None


def config_of(source: str, metadata: Metadata, is_pefts: bool, session: Session) -> PeftConfig | None:
    """Its configuration. `is_pefts` says that its keys are PEFT's: any other may just share a folder with one."""
    with blame(source):
        if config := header_config(metadata):
            return config
    place = session.locate(source)
    is_folder = places.is_dir(place)
    path = (place if is_folder else place.parent) / CONFIG_FILE
    if not (is_folder or is_pefts or place.name in _PEFT_FILES) or not path.is_file():
        return None
    file = session.open(path)
    with blame(file.name):
        limits.check(file.size, limits.HEADER_BYTES, "bytes in a header")
        return PeftConfig.parse(file.read(0, file.size), "the configuration")
