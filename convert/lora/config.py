"""A LoRA's files, and the part of PEFT's configuration that changes what its tensors mean."""

import math
import os
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from convert.lora.keys import PEFT_PREFIX, is_pefts
from convert.lora.patterns import first_matches
from readers import limits
from readers.blobs.remote import places
from readers.blobs.session import Session
from readers.errors import InputError, blame
from readers.json_text import parse_json
from readers.metadata import Metadata

CONFIG_FILE = "adapter_config.json"
HEADER_KEY = "lora_adapter_metadata"  # where diffusers keeps it, with each key behind its component's name
_PEFT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_MLX_FILE = "adapters.safetensors"  # beside those of earlier steps


def _number(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not abs(value) <= sys.float_info.max:  # JSON's integers have no bound
        raise InputError(f"its configuration gives {name} as {value!r}, which is no number; correct it")
    return float(value)


def _rank(value: Any, name: str) -> float:
    if (rank := _number(value, name)) < 0:
        raise InputError(f"its configuration gives {name} as {value!r}, which is negative; correct it")
    return rank


def _object_in(text: bytes | str, what: str) -> dict[str, Any]:
    settings = parse_json(text, what)
    if not isinstance(settings, dict):
        raise InputError(f"{what} is no JSON object; get it again")
    return settings


@dataclass(frozen=True)
class PeftConfig:
    settings: Mapping[str, Any]

    def _setting(self, module: str, name: str) -> Any:
        component = module.partition(".")[0]
        return self.settings.get(f"{component}.{name}", self.settings.get(name))

    def _of_each(self, modules: Collection[str], what: str, *names: str) -> dict[str, tuple[Any, str]]:
        """Each module's own `what`, or else the first general setting of `names`; and what to call it."""
        by_component = defaultdict(list)
        for module in modules:
            component = module.partition(".")[0]
            by_component[component if f"{component}.{what}_pattern" in self.settings else ""].append(module)
        found = {}
        for module in modules:
            given = ((self._setting(module, name), name) for name in names)
            found[module] = next((each for each in given if each[0] is not None), (None, what))
        for own in by_component.values():
            patterns = self._setting(own[0], f"{what}_pattern")
            if isinstance(patterns, dict) and patterns:
                entries = [(value, f"the {what} of {pattern}") for pattern, value in patterns.items()]
                places = first_matches(patterns, (path for module in own for path in _paths(module)))
                for module in own:
                    if matched := [places[path] for path in _paths(module) if path in places]:
                        found[module] = entries[min(matched)]
        return found

    def scales(self, own_ranks: Mapping[str, int | None]) -> dict[str, float]:
        """The factor of each module's patch. Its tensors may not show their rank."""
        alphas = self._of_each(own_ranks, "alpha", "lora_alpha", "alpha")  # LoHa's and LoKr's have the second
        ranks = self._of_each([module for module, rank in own_ranks.items() if not rank], "rank", "r")

        def scale(module: str) -> float:
            if alphas[module][0] is None:
                return 1.0
            alpha = _number(*alphas[module])
            if not (rank := own_ranks[module] or (ranks[module][0] is not None and _rank(*ranks[module]))):
                return 1.0
            return alpha / (math.sqrt(rank) if self._setting(module, "use_rslora") else rank)

        return {module: scale(module) for module in own_ranks}

    def is_transposed(self, module: str) -> bool:
        return bool(self._setting(module, "fan_in_fan_out"))

    def text(self, name: str) -> str:
        """A setting, or one of `auto_mapping`, which says what the base was where no `task_type` does."""
        mapping = self.settings.get("auto_mapping")
        value = (mapping if isinstance(mapping, dict) and name in mapping else self.settings).get(name)
        return value if isinstance(value, str) else ""

    def names(self, name: str) -> list[str]:
        """A setting that lists modules or parameters."""
        value = self.settings.get(name)
        return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []

    def task_of(self, model_config: Mapping[str, Any]) -> str:
        """What the adapted model was: PEFT's word for its task, or else its class."""
        classes = PeftConfig(model_config).names("architectures")
        return self.text("task_type") or self.text("base_model_class") or next(iter(classes), "")

    @property
    def base_name(self) -> str | None:
        return self.text("base_model_class") or self.text("base_model_name_or_path") or None


def _paths(module: str) -> tuple[str, ...]:
    """A pattern is tried on the path within the model. diffusers may have put a component before that."""
    return (module.removeprefix(PEFT_PREFIX),) if is_pefts(module) else (module, module.partition(".")[2])


def weights_path(source: str, session: Session) -> str:
    """The LoRA's own file: a PEFT folder may hold its base model too."""
    folder = session.locate(source)
    names = (*_PEFT_FILES, _MLX_FILE) if places.is_dir(folder) else ()
    return next((str(folder / name) for name in names if places.is_file(folder / name)), source)


def name_of(source: str) -> str:
    """Its name, with nothing of the folders that it lies in."""
    return os.path.basename(os.path.abspath(source))


def header_config(metadata: Metadata) -> PeftConfig | None:
    text = metadata.get(HEADER_KEY)
    return PeftConfig(_object_in(text, f"its {HEADER_KEY}")) if isinstance(text, str) else None


def config_of(source: str, metadata: Metadata, has_pefts_keys: bool, session: Session) -> PeftConfig | None:
    """Its configuration. A file without PEFT's keys may just share a folder with one."""
    with blame(source):
        if config := header_config(metadata):
            return config
    place = session.locate(source)
    is_its_own = places.is_dir(place) or has_pefts_keys or place.name in _PEFT_FILES
    settings = settings_beside(source, CONFIG_FILE, session) if is_its_own else None
    return None if settings is None else PeftConfig(settings)


def settings_beside(source: str, name: str, session: Session) -> dict[str, Any] | None:
    """The JSON file of that name in an input's folder."""
    place = session.locate(source)
    path = (place if places.is_dir(place) else place.parent) / name
    if not places.is_file(path):
        return None
    file = session.open(path)
    with blame(file.name):
        limits.check(file.size, limits.HEADER_BYTES, "bytes in a configuration")
        return _object_in(file.read(0, file.size), "it")
