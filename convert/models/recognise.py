"""Telling what a model is from its names and shapes. Metadata is never trusted for this."""

import bisect
import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from convert.models.families import COMPONENTS, EMBEDDING, FAMILIES, LLAMA_CPP, LORA, SD1, SD2, SDXL
from convert.models.family import Family, Sign
from convert.models.name_table import Translation
from convert.models.parts import DIFFUSION, DIFFUSION_PREFIXES, PARTS
from readers.tensors.tensor import Shape

_LORA = re.compile(r"[._]lora[._](down|up|A|B)\b|\.(hada_w|lokr_w)[12]|\.diff(_b)?$")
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


class _Names:
    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = shapes
        self.ordered = sorted(shapes)

    def has(self, start: str) -> bool:
        index = bisect.bisect_left(self.ordered, start)
        return index < len(self.ordered) and self.ordered[index].startswith(start)

    def columns(self, prefix: str, ending: str) -> Iterable[int]:
        for name, shape in self.shapes.items():
            if name.startswith(prefix) and name.endswith(ending):
                yield from shape[1:2]

    def shows(self, sign: Sign, prefix: str) -> bool:
        if not all(self.has(prefix + start) for start in sign.starts):
            return False
        return sign.columns is None or sign.columns.size in self.columns(prefix, sign.columns.ending)

    def first_fit(self) -> Model | None:
        for family in FAMILIES:
            for sign in family.signs:
                for prefix in _PREFIXES[family.kind]:
                    if self.shows(sign, prefix):
                        return Model(family, family.kind, prefix, translation=sign.translation)
        return None

    def parts(self) -> dict[str, str]:
        """The components that their usual prefixes show."""
        prefixes = {name: next(filter(self.has, part.prefixes), None) for name, part in PARTS.items()}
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
    if _are_most(shapes, _LLAMA.match):
        return Model(LLAMA_CPP, LLAMA_CPP.kind)
    if _is_lora(shapes):
        return Model(LORA, LORA.kind)
    if _is_embedding(shapes) or list(shapes) == ["emb_params"]:
        return Model(EMBEDDING, EMBEDDING.kind)
    names = _Names(shapes)
    if (model := names.first_fit()) is None:
        return None
    parts = names.parts()
    if model.kind == DIFFUSION:
        others = {part: prefix for part, prefix in parts.items() if part != DIFFUSION}
        return replace(model, family=_refined(model.family, parts, names), parts={DIFFUSION: model.prefix, **others})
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


def _refined(family: Family, parts: Mapping[str, str], names: _Names) -> Family:
    """Where the UNet alone does not show it, its text encoders tell the version."""
    if family is SD1 and "clip_g" in parts:
        return SDXL
    if family is SD1 and "clip_l" in parts and 1024 in names.columns(parts["clip_l"], "token_embedding.weight"):
        return SD2
    return family


def by_prefixes(shapes: Mapping[str, Shape]) -> Model:
    """For a model that is not recognised: the prefixes still say which component is which."""
    return Model(COMPONENTS, COMPONENTS.kind, "", _Names(shapes).parts())
