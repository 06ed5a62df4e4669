"""Where in a model a LoRA's module is, under any spelling of either's names.

Underscores cannot be turned back into dots, so every name of the model is spelled out, and looked up flat.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from convert.lora.adapter import Patch
from convert.lora.keys import address_of
from convert.models.anatomy import respelled
from convert.models.families import LORAS
from convert.models.name_table import Fuse, NameTable, Rename, Reshape, Split, Swap
from convert.models.parts import DIFFUSION
from convert.models.recognise import recognise
from convert.weights import Draft, Weight


class RowRange(NamedTuple):
    """A range of a weight's rows. `name` is the weight's, which outlasts the patches that replace it."""

    name: str
    first: int
    length: int


PatchSite: TypeAlias = tuple[RowRange, ...]  # end to end, these are the tensor that the LoRA was trained on

# Every family's, since a piece of a model may not show which it is.
_ONCE_LOADED = NameTable(*(row for loras in LORAS.values() for row in loras.once_loaded.rows))
# transformers renames these as it loads them.
_OLD_NAMES = (
    (r"LayerNorm\.gamma$", "LayerNorm.weight"),
    (r"LayerNorm\.beta$", "LayerNorm.bias"),
    ("^embed_out", "lm_head"),
)
_OLD_VIT_NAMES = (
    (r"encoder\.layer\.", "layers."),
    (r"attention\.attention\.([qkv])(uery|ey|alue)", r"attention.\1_proj"),
    (r"attention\.output\.dense", "attention.o_proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
)
_OF_A_VIT = "encoder.layer.0.layernorm_before.weight"  # BERT has some of those names too, and keeps them
# What diffusers' fuse_qkv_projections makes of an attention's layers.
_FUSED = {
    "to_qkv": ("to_q", "to_k", "to_v"),
    "to_kv": ("to_k", "to_v"),
    "to_added_qkv": ("add_q_proj", "add_k_proj", "add_v_proj"),
    "to_added_kv": ("add_k_proj", "add_v_proj"),
}
_FROM_THE_BLOCKS = re.compile(r"[^.]+\.\d+\..*|[^.]+\.[^.]+$")


def _flat(name: str) -> str:
    return name.replace(".", "_")


def _words(name: str) -> set[str]:
    return set(_flat(name).split("_")) - {"model"}


def _whole(weight: Weight) -> RowRange:
    return RowRange(weight.name, 0, weight.shape[0])


def _respelled(weights: Mapping[str, Weight], table: NameTable) -> Iterator[tuple[str, PatchSite]]:
    """The model's tensors as they would be after the table."""
    pieces: dict[tuple[str, int], dict[int, RowRange]] = defaultdict(dict)
    for name, weight in weights.items():
        if (match := table.match(name)) is None:
            continue
        rows = _whole(weight)
        match match.row:
            case Rename() | Reshape():
                yield match.names[0], (rows,)
            case Swap():
                half = rows.length // 2
                yield match.names[0], (RowRange(rows.name, half, rows.length - half), RowRange(rows.name, 0, half))
            case Fuse() as row:
                pieces[match.names[0], len(row.old)][match.piece] = rows
            case Split(shares=shares):
                unit = rows.length // sum(shares)
                for index, piece in enumerate(match.names):
                    yield piece, (RowRange(rows.name, unit * sum(shares[:index]), unit * shares[index]),)
    for (name, count), found in pieces.items():
        if len(found) == count:
            yield name, tuple(found[index] for index in range(count))


def loaded_names(names: Collection[str]) -> list[str]:
    """What transformers calls each of a model's tensors, and so what PEFT does."""
    is_vit = any(name.endswith(_OF_A_VIT) for name in names)
    return [respelled(name, _OLD_VIT_NAMES if is_vit else _OLD_NAMES) for name in names]


def _spellings(weights: Mapping[str, Weight]) -> Iterator[tuple[str, PatchSite]]:
    """Every name that a LoRA may have for a component's tensors, the model's own first."""
    for (name, weight), loaded in zip(weights.items(), loaded_names(weights), strict=True):
        yield name, (_whole(weight),)
        if loaded != name:
            yield loaded, (_whole(weight),)
    shapes = {name: weight.shape for name, weight in weights.items()}
    if (model := recognise(shapes)) is None:
        return
    if model.translation:
        yield from _respelled(weights, model.translation(shapes))
    else:
        for translation in dict.fromkeys(sign.translation for sign in model.family.signs if sign.translation):
            yield from _respelled(weights, translation(shapes).reversed())


class _ComponentSites:
    def __init__(self, weights: Mapping[str, Weight]) -> None:
        self._sites: dict[str, PatchSite] = {}
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        spellings = list(_spellings(weights))
        for name, site in spellings:
            if self._sites.setdefault(_flat(name), site) is site and (ending := _FROM_THE_BLOCKS.search(name)):
                self._by_ending[_flat(ending[0])].append(name)
        for name, site in spellings:
            self._sites.setdefault(_flat(_ONCE_LOADED.new_name(name)), site)

    def find(self, name: str) -> PatchSite | None:
        return self._sites.get(_flat(name))

    def find_by_ending(self, name: str, is_flat: bool) -> PatchSite | None:
        """transformers saves a model with or without its outer levels, and has moved some between versions."""
        flat = _flat(name)
        starts = [0, *(found.end() for found in re.finditer("_" if is_flat else r"\.", name))]
        candidates = next(filter(None, (self._by_ending.get(flat[start:]) for start in starts)), [])
        words = _words(name)
        # One of the two names may have further levels, but not both: a decoder's layer is not the encoder's.
        shared = {each: len(words & own) for each in candidates if (own := _words(each)) <= words or words <= own}
        best = {self.find(each) for each, count in shared.items() if count == max(shared.values())}
        return best.pop() if len(best) == 1 else None


class Sites:
    """Finds the site of a patch, in whichever component its key means."""

    def __init__(self, draft: Draft) -> None:
        parts: dict[str | None, dict[str, Weight]] = defaultdict(dict)
        for weight in draft.weights:
            if weight.shape and weight.values.count:
                part, name = draft.model.part_of(weight.name) if draft.model else (None, weight.name)
                parts[part][name] = weight
        self._parts = {part: _ComponentSites(weights) for part, weights in parts.items()}
        # A file with one component, or with none that we know, is all that any key can mean.
        named = [part for part in parts if part is not None]
        only_part = named[0] if len(named) == 1 else None
        self._main = DIFFUSION if DIFFUSION in parts else only_part

    def _candidates(self, encoders: Sequence[str]) -> list[str | None]:
        if not encoders or self._main is None:
            return [self._main]
        return list(encoders)

    def of(self, patch: Patch) -> PatchSite | None:
        if site := self._of_one(patch):
            return site
        fused = next((ending for ending in _FUSED if patch.module.endswith(ending)), "")
        modules = (patch.module.removesuffix(fused) + piece for piece in _FUSED.get(fused, ()))
        pieces = [self._of_one(replace(patch, module=module)) for module in modules]
        return tuple(rows for piece in pieces for rows in piece or ()) if pieces and all(pieces) else None

    def _of_one(self, patch: Patch) -> PatchSite | None:
        encoders, path, is_flat = address_of(patch.module)
        # ComfyUI's name for Q, K and V alone, where Flux's single blocks fuse them with more.
        is_first_rows = path.endswith("linear1_qkv")
        path = path.removesuffix("_qkv") if is_first_rows else path
        names = [f"{path}.bias"] if patch.is_bias else [f"{path}.weight", path, f"{path}.scale"]
        for part in self._candidates(encoders):
            if (component := self._parts.get(part)) is None:
                continue
            site = next(filter(None, map(component.find, names)), None)
            if site is None and part != DIFFUSION:
                site = component.find_by_ending(names[0], is_flat)
            if site:
                return _first_rows(site, patch.shape[0]) if is_first_rows else site
        return None


def _first_rows(site: PatchSite, count: int) -> PatchSite:
    found = []
    for rows in site:
        if count > 0:
            found.append(rows._replace(length=min(rows.length, count)))
        count -= rows.length
    return tuple(found)
