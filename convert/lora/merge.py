"""The pass that merges LoRAs into a model's weights. No values are read until the output is written."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from convert.lora.adapter import Adapter, Patch, PatchKind, lacks_alpha
from convert.lora.config import name_of
from convert.lora.keys import is_pefts
from convert.lora.patched import Patcher
from convert.lora.sites import PatchSite, Sites
from convert.lora.vetting import doubtful_keys
from convert.remarks import Caution, Note, Remark
from convert.weights import Draft, Origin, Weight
from readers.errors import TensorError, blame
from readers.text import counted, listed
from writers.encodings.products import KERNEL_PRODUCTS


@dataclass(frozen=True)
class Lora:
    path: str
    strength: float
    adapter: Adapter

    @property
    def name(self) -> str:
        return name_of(self.path)


@dataclass(frozen=True)
class Merged:
    """What one LoRA did: the weights that it changed, each by its first input tensor, and the keys that found none."""

    lora: Lora
    changed: set[Origin]
    left_over: Sequence[str]
    doubts: Sequence[str]


def _seems(adapter: Adapter) -> str:
    base = adapter.likely_base
    return f"it seems to be for {base}" if base else f"its first module is {adapter.patches[0].module}"


def _site_shape(site: PatchSite, weights: Mapping[str, Weight]) -> tuple[int, int]:
    return sum(rows.length for rows in site), math.prod(weights[site[0].name].shape[1:])


def _fitted(patch: Patch, site: PatchSite, weights: Mapping[str, Weight], adapter: Adapter) -> Patch:
    wanted = _site_shape(site, weights)
    # PEFT's one setting is for a model's Conv1D layers, and it turns that off for any others.
    turned = replace(patch, is_transposed=not patch.is_transposed)
    for candidate in (patch, turned) if patch.kind is PatchKind.LORA and is_pefts(patch.module) else (patch,):
        if candidate.shape == wanted:
            return candidate
    model = weights[site[0].name]
    raise TensorError(
        f"it is {list(patch.shape)} where {model.source_name} has {list(wanted)}, so this is a LoRA for another model; "
        f"{_seems(adapter)}",
        tensor=patch.module,
    )


def _multiplications(lora: Lora) -> int:
    with blame(lora.path):
        return sum(math.prod(patch.shape) * (patch.rank or 1) for patch in lora.adapter.patches)


def _merge(lora: Lora, sites: Sites, patcher: Patcher, weights: dict[str, Weight], draft: Draft) -> Merged:
    adapter, left_over = lora.adapter, list(lora.adapter.unknown_keys)
    changed: set[Origin] = set()
    if not any(patch.kind is not PatchKind.REPLACEMENT for patch in adapter.patches):
        raise TensorError(
            f"this is no LoRA: its names are {listed(left_over or adapter.patches[0].keys, 2)}; check --lora"
        )
    doubts = list(doubtful_keys(adapter.config)) if adapter.config else []
    placed = [(patch, sites.of(patch)) for patch in adapter.patches]
    if not any(site for patch, site in placed if patch.kind is not PatchKind.REPLACEMENT):
        model = f" ({draft.model})" if draft.model else ""
        raise TensorError(f"none of its modules is in the model{model}; {_seems(adapter)}")
    for patch, site in placed:
        if site is None:
            left_over += patch.keys
            continue
        patch = _fitted(patch, site, weights, adapter)
        if lora.strength:
            patcher.apply(patch, lora.strength, site, weights)
            changed.update(weights[rows.name].origins[0] for rows in site)
    return Merged(lora, changed, left_over, doubts)


def merge_loras(draft: Draft, loras: Sequence[Lora]) -> tuple[Draft, list[Merged]]:
    """Merges them in order. This comes before any filter or renaming, so that each finds the whole model."""
    if not loras:
        return draft, []
    compiled = sum(map(_multiplications, loras)) >= KERNEL_PRODUCTS
    sites, patcher, results = Sites(draft), Patcher(len(loras), compiled), []
    weights = {weight.name: weight for weight in draft.weights}
    originals = dict(weights)
    for lora in loras:
        with blame(lora.path):
            results.append(_merge(lora, sites, patcher, weights, draft))
    patched = {originals[name]: weight for name, weight in weights.items()}
    return draft.holding(patched.get(weight, weight) for weight in draft.weights), results


def about_merging(results: Sequence[Merged], final: Draft) -> Iterator[Remark]:
    """What to say of each LoRA. `final` has the weights that the output holds."""
    kept = {origin for weight in final.weights for origin in weight.origins} if results else set()
    for merged in results:
        lora = merged.lora
        count = sum(not merged.changed.isdisjoint(weight.origins) for weight in final.weights)
        yield Note(f"{lora.name} at strength {lora.strength:g} changed {counted(count, 'weight')}")
        if removed := len(merged.changed - kept):
            yield Note(f"{lora.name} also fits {counted(removed, 'weight')} that the output does not hold")
        if merged.left_over:
            keys = f"{counted(len(merged.left_over), 'key')} of {lora.name}"
            yield Caution(f"the model has no place for {keys}, left out: {listed(merged.left_over, 3)}")
        if merged.doubts:
            keys = f"{lora.name}'s configuration has {listed(merged.doubts, 4)}"
            yield Caution(f"{keys}, which is not known to be harmless and was ignored; compare the result with PEFT's")
        if lacks_alpha(lora.adapter):
            yield Caution(
                f"{lora.name} is PEFT's, and has no adapter_config.json beside it; alpha is taken to be the rank"
            )
