"""Telling what a model is from its names and shapes. Metadata is never trusted for this."""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from convert.models.anatomy import Census
from convert.models.components import COMPONENT_FAMILIES
from convert.models.families import COMPONENTS, EMBEDDING, FAMILIES, LLAMA_CPP, LORA, REORDERED_MISTRAL, SD1, SD2, SDXL
from convert.models.family import Family
from convert.models.name_table import Translation
from convert.models.parts import DIFFUSION, DIFFUSION_PREFIXES, PARTS
from readers.tensors.tensor import Shape

_LORA = re.compile(r"[._]lora([12]|_linear_layer|_embedding)?[._](down|up|A|B)\b|\.(hada_w|lokr_w)[12]|\.diff(_b)?$")
_LLAMA = re.compile(r"token_embd\.weight$|(enc\.|dec\.|v\.)?blk\.\d")
_CLIP_WIDTHS = (768, 1024, 1280)
_WRAPPERS = ("", "module.", "_orig_mod.")
_PREFIXES = {
    DIFFUSION: DIFFUSION_PREFIXES,
    "controlnet": ("control_model.", *_WRAPPERS),
    "upscaler": (*_WRAPPERS, "params_ema.", "params."),
    "vae": (*_WRAPPERS, *PARTS["vae"].prefixes),
    "clip": (*_WRAPPERS, "transformer.", *PARTS["clip_l"].prefixes, *PARTS["clip_g"].prefixes),
    "clip_vision": _WRAPPERS,
    "t5xxl": (*_WRAPPERS, *PARTS["t5xxl"].prefixes),
    "llm": (*_WRAPPERS, *PARTS["llm"].prefixes),
}


@dataclass(frozen=True)
class Model:
    """`parts` maps each component that is present to its prefix, and `prefix` is that of the main one.

    `translation` gives the main one's original names, where it is under another library's.
    """

    family: Family
    kind: str
    prefix: str = ""
    parts: Mapping[str, str] = field(default_factory=dict)
    translation: Translation | None = None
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


def _first_fit(names: Census) -> Model | None:
    for family in (*FAMILIES, *COMPONENT_FAMILIES):
        for sign in family.signs:
            for prefix in _PREFIXES[family.kind]:
                if sign.shows(names, prefix):
                    return Model(family, family.kind, prefix, translation=sign.translation)
    return None


def _parts(names: Census) -> dict[str, str]:
    """The components that their usual prefixes show."""
    prefixes = {name: next(filter(names.has, part.prefixes), None) for name, part in PARTS.items()}
    return {name: prefix for name, prefix in prefixes.items() if prefix}


def _are_most(names: Collection[str], test: Callable[[str], object]) -> bool:
    return 2 * sum(1 for name in names if test(name)) > len(names)


def _is_lora(names: Collection[str]) -> bool:
    return any(map(_LORA.search, names)) and _are_most(
        names, lambda name: _LORA.search(name) or name.endswith(".alpha")
    )


def _is_embedding(shapes: Mapping[str, Shape]) -> bool:
    named = all(name in ("emb_params", "clip_l", "clip_g") or re.fullmatch("<.+>", name) for name in shapes)
    return named and all(len(shape) in (1, 2) and shape[-1] in _CLIP_WIDTHS for shape in shapes.values())


def recognise(shapes: Mapping[str, Shape]) -> Model | None:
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
    if (model := _first_fit(names)) is None:
        return None
    parts = _parts(names)
    if model.kind == DIFFUSION:
        others = {part: prefix for part, prefix in parts.items() if part != DIFFUSION}
        model = replace(model, family=_refined(model.family, parts, names), parts={DIFFUSION: model.prefix, **others})
        ranks = (len(shapes[name]) for name in names.starting(model.prefix) if name.endswith(".proj_in.weight"))
        return replace(model, has_convolutions_for_linears=model.family is SDXL and 4 in ranks)
    if DIFFUSION in parts:  # a diffusion model that we do not know, beside components that we do
        return None
    if len(parts) > 1:
        return Model(COMPONENTS, COMPONENTS.kind, "", parts)
    if _are_most(shapes, lambda name: not name.startswith(model.prefix)):
        return None  # a small piece of something else
    kind = model.kind
    if kind == "clip":
        widths = names.columns(model.prefix, "token_embedding.weight")
        kind = "clip_g" if 1280 in widths or "clip_g" in parts else "clip_l"
    return replace(model, kind=kind, parts={kind: model.prefix})


def _refined(family: Family, parts: Mapping[str, str], names: Census) -> Family:
    """Where the UNet alone does not show it, its text encoders tell the version."""
    if family is SD1 and "clip_g" in parts:
        return SDXL
    if family is SD1 and "clip_l" in parts and 1024 in names.columns(parts["clip_l"], "token_embedding.weight"):
        return SD2
    return family


def by_prefixes(shapes: Mapping[str, Shape]) -> Model:
    """For a model that is not recognised: the prefixes still say which component is which."""
    return Model(COMPONENTS, COMPONENTS.kind, "", _parts(Census(shapes)))
