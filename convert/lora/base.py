"""The model while LoRAs are merged into it. Some give it new weights, or another shape for one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from convert.lora.adapter import Patch
from convert.lora.sites import PatchSite, Sites
from convert.weights import Draft, Weight
from readers.tensors.tensor import TensorStorage


class Base:
    """`config` is the `config.json` beside the model, if one was read."""

    def __init__(self, draft: Draft, config: Mapping[str, Any]) -> None:
        self.model = draft.model
        self.config = config
        self.weights = {weight.name: weight for weight in draft.weights}
        self.settings: dict[str, Any] = {}  # what that file must say of the merged model
        self.outer_level = ""  # to go before the names that it came with
        self._draft = draft
        self._originals = dict(self.weights)
        self._sites: Sites | None = None

    def text_setting(self, key: str) -> Any:
        """A model with several parts may have it in `text_config`."""
        levels = (self.config, self.config.get("text_config"))
        return next((level[key] for level in levels if isinstance(level, dict) and key in level), None)

    def site_of(self, patch: Patch) -> PatchSite | None:
        self._sites = self._sites or Sites(Draft(tuple(self.weights.values())))
        return self._sites.of(patch)

    def weight_at(self, patch: Patch) -> Weight | None:
        site = self.site_of(patch)
        return self.weights[site[0].name] if site else None

    def add(self, weight: Weight, name: str) -> None:
        """The weight under that name too."""
        self.weights[name] = weight.renamed(lambda old: name if old == weight.name else old)
        self._sites = None

    def remove(self, name: str) -> None:
        del self.weights[name]
        self._sites = None

    def resize(self, weight: Weight, values: TensorStorage) -> None:
        self.add(replace(weight, values=replace(values, name=weight.name), stored=None, unpatched=None), weight.name)

    def copy(self) -> "Base":
        return Base(Draft(tuple(self.weights.values())), self.config)

    @property
    def added(self) -> list[Weight]:
        return [weight for name, weight in self.weights.items() if name not in self._originals]

    @property
    def merged(self) -> Draft:
        now = {weight: self.weights[name] for name, weight in self._originals.items()}
        draft = self._draft.holding(now.get(weight, weight) for weight in self._draft.weights)
        if self.outer_level and self.added:
            draft = draft.renamed(lambda name: self.outer_level + name)
        return draft + Draft(tuple(self.added))
