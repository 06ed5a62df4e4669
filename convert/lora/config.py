"""The part of PEFT's configuration that changes what a LoRA's tensors mean."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from readers.errors import InputError
from readers.json_text import parse_json

CONFIG_FILE = "adapter_config.json"
HEADER_KEY = "lora_adapter_metadata"  # where diffusers keeps it, with each key behind its component's name


def _number(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not abs(value) <= sys.float_info.max:  # JSON's integers have no bound
        raise InputError(f"its configuration gives {name} as {value!r}, which is no number; correct it")
    return float(value)


def _rank(value: Any, name: str) -> float:
    if (rank := _number(value, name)) < 0:
        raise InputError(f"its configuration gives {name} as {value!r}, which is negative; correct it")
    return rank


@dataclass(frozen=True)
class Config:
    settings: Mapping[str, Any]

    @classmethod
    def parse(cls, text: bytes | str, what: str) -> "Config":
        settings = parse_json(text, what)
        if not isinstance(settings, dict):
            raise InputError(f"{what} is no JSON object; get it again")
        return cls(settings)

    def _setting(self, module: str, name: str) -> Any:
        component = module.partition(".")[0]
        return self.settings.get(f"{component}.{name}", self.settings.get(name))

    def alpha(self, module: str) -> float | None:
        patterns = self._setting(module, "alpha_pattern")
        for pattern, alpha in patterns.items() if isinstance(patterns, dict) else ():
            if _ends_so(module, pattern):
                return _number(alpha, f"the alpha of {pattern}")
        for name in ("lora_alpha", "alpha"):  # LoHa's and LoKr's have the second
            if (alpha := self._setting(module, name)) is not None:
                return _number(alpha, name)
        return None

    def rank(self, module: str) -> float | None:
        """For a patch whose tensors do not show it."""
        patterns = self._setting(module, "rank_pattern")
        for pattern, rank in patterns.items() if isinstance(patterns, dict) else ():
            if _ends_so(module, pattern):
                return _rank(rank, f"the rank of {pattern}")
        rank = self._setting(module, "r")
        return None if rank is None else _rank(rank, "r")

    def is_rank_stabilized(self, module: str) -> bool:
        return bool(self._setting(module, "use_rslora"))

    def is_transposed(self, module: str) -> bool:
        return bool(self._setting(module, "fan_in_fan_out"))

    @property
    def changed_its_base(self) -> str | None:
        """The method by which training began by taking part of the base's weights into the adapter, if any."""
        method = self.settings.get("init_lora_weights")
        return (
            method
            if isinstance(method, str) and method.lower().startswith(("pissa", "olora", "corda", "loftq"))
            else None
        )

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
