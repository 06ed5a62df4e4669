"""Telling what a model is from its names and shapes. Metadata is never trusted for this."""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from convert.models.anatomy import Census, Shapes
from convert.models.families import COMPONENTS, EMBEDDING, FAMILIES, LLAMA_CPP, LORA, REORDERED_MISTRAL
from convert.models.families.clip import CLIP_G_WIDTH, CLIP_WIDTHS
from convert.models.families.unet import SDXL, told_by_encoders
from convert.models.family import Family, most_particular
from convert.models.name_table import Translation
from convert.models.parts import DIFFUSION, DIFFUSION_PREFIXES, PARTS

_LORA = re.compile(r"[._]lora([12]|_linear_layer|_embedding)?[._](down|up|A|B)\b|\.(hada_w|lokr_w)[12]|\.diff(_b)?$")
_LLAMA = re.compile(r"token_embd\.weight$|(enc\.|dec\.|v\.)?blk\.\d")
_WRAPPERS = ("", "module.", "_orig_mod.")
# For each kind, in the order tried: a ControlNet holds half a diffusion model, and a checkpoint holds the others.
_PREFIXES = {
    "controlnet": ("control_model.", *_WRAPPERS),
    DIFFUSION: DIFFUSION_PREFIXES,
    "vae": (*_WRAPPERS, *PARTS["vae"].prefixes),
    "clip": (*_WRAPPERS, "transformer.", *PARTS["clip_l"].prefixes, *PARTS["clip_g"].prefixes),
    "clip_vision": _WRAPPERS,
    "t5xxl": (*_WRAPPERS, *PARTS["t5xxl"].prefixes),
    "llm": (*_WRAPPERS, *PARTS["llm"].prefixes),
    "upscaler": (*_WRAPPERS, "params_ema.", "params."),
}


@dataclass(frozen=True)
class Model:
    """What a file was recognised as: the family of its main component, and where each component is."""

    family: Family
    kind: str
    prefix: str = ""  # of the main component
    parts: Mapping[str, str] = field(default_factory=dict)  # the prefix of each one that is present
    translation: Translation | None = None  # to the main one's original names, where it is under another library's
    has_convolutions_for_linears: bool = False  # SDXL's proj_in and proj_out, from stable-diffusion.cpp's converter

    def part_of(self, name: str) -> tuple[str | None, str]:
        """A name's component, if any, and the name within it."""
        for part, prefix in self._longest_first:
            if name.startswith(prefix):
                return part, name[len(prefix) :]
        return None, name

    @functools.cached_property
    def _longest_first(self) -> list[tuple[str, str]]:
        return sorted(self.parts.items(), key=lambda pair: -len(pair[1]))

    def __str__(self) -> str:
        if len(self.parts) > 1:
            return f"{self.family.name} ({', '.join(self.parts)})"
        return f"{self.family.name} diffusion model" if self.kind == DIFFUSION else self.family.name


def _as_one_of(family: Family, found: Census, prefixes: Collection[str]) -> Model | None:
    for sign in family.signs:
        for prefix in prefixes:
            if sign.shows(found, prefix):
                return Model(family, family.kind, prefix, translation=sign.translation)
    return None


def candidates(found: Census) -> list[Model]:
    """What the signs say that the main component is. Several only if the file mixes unrelated models."""
    for kind, usual in _PREFIXES.items():
        prefixes = list(filter(found.has, usual))
        families = (family for family in FAMILIES if family.kind == kind)
        shown = {family: model for family in families if (model := _as_one_of(family, found, prefixes))}
        if shown:
            return [shown[family] for family in most_particular(shown)]
    return []


def _parts(names: Census) -> dict[str, str]:
    """The components that their usual prefixes show."""
    prefixes = {name: next(filter(names.has, part.prefixes), None) for name, part in PARTS.items()}
    return {name: prefix for name, prefix in prefixes.items() if prefix}


def _are_most(names: Collection[str], test: Callable[[str], object]) -> bool:
    return 2 * sum(1 for name in names if test(name)) > len(names)


def _is_lora(names: Collection[str]) -> bool:
    has_patches = any(map(_LORA.search, names))
    return has_patches and _are_most(names, lambda name: _LORA.search(name) or name.endswith(".alpha"))


def _is_embedding(shapes: Shapes) -> bool:
    named = all(name in ("emb_params", "clip_l", "clip_g") or re.fullmatch("<.+>", name) for name in shapes)
    return named and all(len(shape) in (1, 2) and shape[-1] in CLIP_WIDTHS for shape in shapes.values())


def recognise(shapes: Shapes) -> Model | None:
    if not shapes:
        return None
    if "model.embed_tokens.weight" in shapes and "blk.0.attn_q.weight" in shapes:  # as we write it
        return Model(REORDERED_MISTRAL, LLAMA_CPP.kind)
    if _are_most(shapes, _LLAMA.match):
        return Model(LLAMA_CPP, LLAMA_CPP.kind)
    if _is_lora(shapes):
        return Model(LORA, LORA.kind)
    if _is_embedding(shapes) or list(shapes) == ["emb_params"]:
        return Model(EMBEDDING, EMBEDDING.kind)
    names = Census(shapes)
    if (model := next(iter(candidates(names)), None)) is None:
        return None
    parts = _parts(names)
    if model.kind == DIFFUSION:
        others = {part: prefix for part, prefix in parts.items() if part != DIFFUSION}
        first_widths = names.columns(others["clip_l"], "token_embedding.weight") if "clip_l" in others else []
        if "clip_g" not in others and CLIP_G_WIDTH in first_widths:
            others["clip_g"] = others.pop("clip_l")  # SDXL's refiner has it as its first encoder
        family = told_by_encoders(model.family, parts, names)
        model = replace(model, family=family, parts={DIFFUSION: model.prefix, **others})
        ranks = (len(shapes[name]) for name in names.starting(model.prefix) if name.endswith(".proj_in.weight"))
        return replace(model, has_convolutions_for_linears=family is SDXL and 4 in ranks)
    if DIFFUSION in parts:  # a diffusion model that we do not know, beside components that we do
        return None
    if len(parts) > 1:
        return Model(COMPONENTS, COMPONENTS.kind, "", parts)
    if _are_most(shapes, lambda name: not name.startswith(model.prefix)):
        return None  # a small piece of something else
    kind = model.kind
    if kind == "clip":
        widths = names.columns(model.prefix, "token_embedding.weight")
        kind = "clip_g" if CLIP_G_WIDTH in widths or "clip_g" in parts else "clip_l"
    return replace(model, kind=kind, parts={kind: model.prefix})


def by_prefixes(shapes: Shapes) -> Model:
    """The components of a model that is not recognised: the prefixes still say which is which."""
    return Model(COMPONENTS, COMPONENTS.kind, "", _parts(Census(shapes)))
