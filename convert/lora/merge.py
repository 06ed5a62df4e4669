"""The pass that merges LoRAs into a model's weights. Only tied tables are read before the output is written."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from convert.lora import heads
from convert.lora.adapter import Adapter, Patch, PatchKind, lacks_alpha
from convert.lora.base import Base
from convert.lora.config import PeftConfig, name_of
from convert.lora.keys import address_of, is_pefts
from convert.lora.patched import Patcher
from convert.lora.sites import PatchSite
from convert.lora.tying import Tie
from convert.lora.vetting import WITH_PEFT, doubts_about
from convert.lora.widening import equally_wide
from convert.models import tied_names
from convert.models.families import LLAMA_CPP
from convert.models.parts import DIFFUSION
from convert.remarks import Caution, Note, Remark
from convert.weights import Draft, Origin
from readers.errors import TensorError, blame
from readers.text import counted, listed
from writers.encodings.products import KERNEL_PRODUCTS

_GPT2_LAYERS = (".c_attn", ".q_attn", ".c_proj", ".c_fc")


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
    """What one LoRA did: the weights that it changed, each by its first input tensor, and the patches with no place."""

    lora: Lora
    changed: set[Origin]
    left_over: Sequence[Patch]
    doubts: Sequence[Caution]


@dataclass(frozen=True)
class Merging:
    """What all of them did. `settings` are what the model's `config.json` must now say."""

    each: Sequence[Merged] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def settings_text(self) -> str:
        said = {key: value for key, value in self.settings.items() if key not in ("id2label", "label2id")}
        labels = [f"id2label to {counted(len(self.settings['id2label']), 'label')}"] if said != self.settings else []
        return ", ".join([*(f"{key} to {json.dumps(value)}" for key, value in said.items()), *labels])


def _seems(adapter: Adapter) -> str:
    base = adapter.likely_base
    return f"it seems to be for {base}" if base else f"its first module is {adapter.patches[0].module}"


def _oriented(patches: Sequence[Patch], base: Base) -> list[Patch]:
    """GPT-2 stores its layers [inputs, outputs]. PEFT's one setting for that tells only of the last that it adapted."""
    fused = next((each.shape for name, each in base.weights.items() if name.endswith(".c_attn.weight")), ())

    def oriented(patch: Patch) -> Patch:
        if len(fused) != 2 or patch.kind is not PatchKind.LORA or patch.is_of_a_table or not is_pefts(patch.module):
            return patch
        return replace(patch, is_transposed=fused[0] < fused[1] and patch.module.endswith(_GPT2_LAYERS))

    return list(map(oriented, patches))


def _fitted(patch: Patch, site: PatchSite, base: Base, adapter: Adapter) -> Patch:
    weight = base.weights[site[0].name]
    wanted = sum(rows.length for rows in site), math.prod(weight.shape[1:])
    turned = replace(patch, is_transposed=not patch.is_transposed)  # for such layers under other names than GPT-2's
    for candidate in (patch, turned) if patch.kind is PatchKind.LORA and is_pefts(patch.module) else (patch,):
        if candidate.shape == wanted:
            return candidate
    raise TensorError(
        f"it is {list(patch.shape)} where {weight.source_name} has {list(wanted)}, so this is a LoRA for another "
        f"model; {_seems(adapter)}",
        tensor=patch.module,
    )


def _multiplications(lora: Lora) -> int:
    with blame(lora.path):
        return sum(math.prod(patch.shape) * (patch.rank or 1) for patch in lora.adapter.patches)


def _transformers_config(adapter: Adapter, base: Base) -> PeftConfig | None:
    """The adapter's, if it is PEFT's for a transformers model. Those are merged whole or not at all."""
    config = adapter.config or PeftConfig({})
    is_named = config.task_of(base.config) and config.text("parent_library").partition(".")[0] in ("", "transformers")
    is_diffusion = base.model and base.model.kind == DIFFUSION
    return config if adapter.is_pefts and not is_diffusion and (is_named or "model_type" in base.config) else None


def _require_some_place(patches: Sequence[Patch], base: Base, adapter: Adapter) -> None:
    if any(base.site_of(patch) for patch in patches if patch.kind is not PatchKind.REPLACEMENT):
        return
    if base.model and base.model.kind == LLAMA_CPP.kind:
        way_out = "merge it into the model's safetensors, or make it llama.cpp's with convert_lora_to_gguf.py"
        raise TensorError(f"the model has llama.cpp's names and order of rows, which this LoRA is not for; {way_out}")
    model = f" ({base.model})" if base.model else ""
    way_out = f". If this is its base, {WITH_PEFT}" if _transformers_config(adapter, base) else ""
    raise TensorError(f"none of its modules is in the model{model}; {_seems(adapter)}{way_out}")


def _require_every_place(adapter: Adapter, base: Base) -> None:
    lost = [*adapter.stray_keys]
    modules: dict[PatchSite, str] = {}
    for patch in adapter.patches:
        site = base.site_of(patch)
        if site is None or modules.setdefault(site, patch.module) != patch.module:
            lost += patch.keys
    if lost:
        raise TensorError(
            f"the model has no place for {counted(len(lost), 'trained tensor')}: {listed(lost, 2)}; "
            f"give as IN the whole model that it was trained on, or {WITH_PEFT}"
        )


def _apply(patches: Sequence[Patch], lora: Lora, base: Base, patcher: Patcher) -> set[Origin]:
    changed = set()
    for patch in patches:
        patch = equally_wide(patch, base)
        if site := base.site_of(patch):
            patch = _fitted(patch, site, base, lora.adapter)
            if lora.strength:
                patcher.apply(patch, lora.strength, site, base.weights)
                changed |= {base.weights[rows.name].origins[0] for rows in site}
    return changed


def _apply_to_transformers(lora: Lora, config: PeftConfig, base: Base, patcher: Patcher) -> set[Origin]:
    patches = _oriented(lora.adapter.patches, base)
    heads.find_outer_level(base, patches)
    shapes = {name: weight.shape for name, weight in base.weights.items()}
    table = base.weights.get(tied_names.table_among(shapes, base.text_setting("vocab_size")))
    tie = table and Tie(base, table, config)
    patches = tie.spread(patches) if tie else patches
    _require_some_place(patches, base, lora.adapter)
    heads.take_classifier(base, patches, config)
    if table:
        heads.take_vocabulary(base, patches, config, table)
    _require_every_place(lora.adapter, base)
    changed = _apply(patches, lora, base, patcher)
    if tie:
        tie.settle()
    return changed


def _merge(lora: Lora, base: Base, patcher: Patcher) -> Merged:
    adapter = lora.adapter
    doubts = doubts_about(adapter.config, f"{lora.name}'s")
    if all(patch.kind is PatchKind.REPLACEMENT for patch in adapter.patches):
        names = listed(adapter.unknown_keys or adapter.patches[0].keys, 2)
        raise TensorError(f"this is no LoRA: its names are {names}; check --lora")
    if config := _transformers_config(adapter, base):
        return Merged(lora, _apply_to_transformers(lora, config, base, patcher), [], doubts)
    _require_some_place(adapter.patches, base, adapter)
    changed = _apply(_oriented(adapter.patches, base), lora, base, patcher)
    return Merged(lora, changed, [patch for patch in adapter.patches if not base.site_of(patch)], doubts)


def merge_loras(draft: Draft, loras: Sequence[Lora], config: Mapping[str, Any]) -> tuple[Draft, Merging]:
    """Merges them in order. This comes before any filter or renaming, so that each finds the whole model."""
    if not loras:
        return draft, Merging()
    compiled = sum(map(_multiplications, loras)) >= KERNEL_PRODUCTS
    base, patcher, results = Base(draft, config), Patcher(len(loras), compiled), []
    for lora in loras:
        with blame(lora.path):
            # One without strength is checked all the same, on a model that is thrown away.
            results.append(_merge(lora, base if lora.strength else base.copy(), patcher))
    return base.merged, Merging(results, base.settings)


def _about_left_over(merged: Merged) -> Iterator[Caution]:
    """A LoRA may have a half for the diffusion model and one for each text encoder, which are often separate files."""
    lora = merged.lora
    lost = set(merged.left_over)
    halves = {patch: address_of(patch.module).encoders for patch in lora.adapter.patches}
    merged_halves = {half for patch, half in halves.items() if patch not in lost}
    strays = list(lora.adapter.stray_keys)
    elsewhere: dict[str, list[str]] = {}
    for patch in merged.left_over:
        other = "text encoder" if halves[patch] else "diffusion model"
        (strays if halves[patch] in merged_halves else elsewhere.setdefault(other, [])).extend(patch.keys)
    for other, keys in elsewhere.items():
        yield Caution(
            f"the model has no place for {counted(len(keys), 'key')} of {lora.name} that are for a {other}, such as "
            f"{keys[0]}; run the same --lora on that {other}"
        )
    if strays:
        keys_of = f"{counted(len(strays), 'key')} of {lora.name}"
        yield Caution(f"the model has no place for {keys_of}, left out: {listed(strays, 3)}")


def about_merging(merging: Merging, final: Draft) -> Iterator[Remark]:
    """What to say of each LoRA. `final` has the weights that the output holds."""
    patched = [weight for weight in final.weights if weight.has_lora]
    kept = {origin for weight in patched for origin in weight.origins}
    for merged in merging.each:
        lora = merged.lora
        count = sum(not merged.changed.isdisjoint(weight.origins) for weight in patched)
        yield Note(f"{lora.name} at strength {lora.strength:g} changed {counted(count, 'weight')}")
        if removed := len(merged.changed - kept):
            yield Note(f"{lora.name} also fits {counted(removed, 'weight')} that the output does not hold")
        yield from _about_left_over(merged)
        yield from merged.doubts
        if lacks_alpha(lora.adapter):
            yield Caution(
                f"{lora.name} is PEFT's, and has no adapter_config.json beside it; alpha is taken to be the rank"
            )
    if tokens := merging.settings.get("vocab_size"):
        yield Caution(f"the vocabulary now has {tokens} tokens; use the tokenizer that the adapter was trained with")
