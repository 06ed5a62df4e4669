"""PEFT adapts each name of a tied weight by itself, so a language model's table and head may come out different."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convert.lora.adapter import Patch, PatchKind
from convert.lora.base import Base
from convert.lora.config import PeftConfig
from convert.lora.keys import PEFT_PREFIX, address_of
from convert.models import tied_names
from convert.weights import Weight
from readers.errors import TensorError
from readers.tensors.tensor import chunks
from readers.tensors.values import values

_KEY = "tie_word_embeddings"
_WITH_HEAD = re.compile("_LM$|CausalLM|LMHead|MaskedLM|Generation|PreTraining")  # of a task or a class
_ROUNDING = 1e-6  # a table's factors are multiplied in the other order than a head's


def _have_same_values(one: Weight, other: Weight) -> bool:
    def agree(start: int, count: int) -> bool:
        first, second = (values(each.values, start, count) for each in (one, other))
        return np.array_equal(first, second) or np.abs(first - second).max() <= _ROUNDING * np.abs(first).max()

    return one.shape == other.shape and all(agree(*chunk) for chunk in chunks(one.values.count))


def _is_frozen(patch: Patch, config: PeftConfig) -> bool:
    """Whether it is a copy of the tied weight itself, as PEFT saves one with a new vocabulary."""
    is_trained = ".modules_to_save." in patch.keys[0] or patch.module.endswith(tuple(config.names("modules_to_save")))
    return patch.kind is PatchKind.REPLACEMENT and not patch.is_bias and not is_trained


class Tie:
    """A model's table of tokens under all its names, through the merging of one adapter."""

    def __init__(self, base: Base, table: Weight, config: PeftConfig) -> None:
        self._base, self._table, self._config = base, table.name, config
        self._own_head = tied_names.head_once_untied(table.name, base.config.get("model_type"))
        self._aliases: list[str] = []
        self._added: list[str] = []

    def _heads(self, patches: Sequence[Patch]) -> list[str]:
        base, task = self._base, self._config.task_of(self._base.config)
        has_head = _WITH_HEAD.search(task) or (task == "FEATURE_EXTRACTION" and self._own_head)
        stored = list(filter(tied_names.is_head, base.weights))
        adapted = [name for patch in patches if tied_names.is_head(name := f"{address_of(patch.module).path}.weight")]
        if base.text_setting(_KEY) is False or not (has_head or adapted):
            return []
        return stored or [self._own_head or next(iter(adapted), "lm_head.weight")]

    def spread(self, patches: Sequence[Patch]) -> list[Patch]:
        """Gives each name a weight of its own, and the patches that it would get through the others."""
        base, table = self._base, self._base.weights[self._table]
        names = [*self._heads(patches), *tied_names.stacks_sharing(table.name)]
        self._added = [name for name in names if name not in base.weights]
        for name in self._added:
            base.add(table, name)
        placed = [(patch, weight.name) for patch in patches if (weight := base.weight_at(patch))]
        if not any(name in (table.name, *names) for _, name in placed):
            return list(patches)
        self._aliases = [name for name in names if name in self._added or _have_same_values(table, base.weights[name])]
        whole = {name: patch for patch, name in placed if patch.kind is PatchKind.REPLACEMENT}
        group = [table.name, *self._aliases]
        frozen = next((whole[name] for name in group if name in whole and _is_frozen(whole[name], self._config)), None)
        lacking = [PEFT_PREFIX + name.removesuffix(".weight") for name in group if name not in whole]
        return [*(replace(frozen, module=module) for module in lacking if frozen), *patches]

    def settle(self) -> None:
        """After the merge: what is still the same stays tied."""
        base, table = self._base, self._base.weights[self._table]
        parted = [name for name in self._aliases if not _have_same_values(table, base.weights[name])]
        for name in self._added:
            if name not in parted:
                base.remove(name)
        if parted and parted != [self._own_head]:
            raise TensorError(
                f"it changes {table.name} apart from the weights that are tied to it, and no way is known to untie "
                "this model's; run it with PEFT, or train it again with ensure_weight_tying"
            )
        if parted:
            base.settings[_KEY] = False
