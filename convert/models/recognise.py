"""Telling what a model is from its names and shapes. Metadata is never trusted for this."""

import bisect
import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from convert.items import Item
from convert.models.families import COMPONENTS, EMBEDDING, FAMILIES, LLAMA, LORA, Family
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
    """`parts` maps each component that is present to its prefix, and `prefix` is that of the main one."""

    family: Family
    kind: str
    prefix: str = ""
    parts: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_unet(self) -> bool:
        return self.family.label in ("sd1", "sdxl") or self.family.name == "SVD"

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

    def prefix_of(self, family: Family) -> str | None:
        for prefix in _PREFIXES[family.kind]:
            if all(self.has(prefix + telltale) for telltale in family.telltales.split()) and (
                not family.columns or family.columns[1] in self.columns(prefix, family.columns[0])
            ):
                return prefix
        return None


def _is_embedding(shapes: Mapping[str, Shape]) -> bool:
    named = all(name in ("emb_params", "clip_l", "clip_g") or re.fullmatch("<.+>", name) for name in shapes)
    return named and all(len(shape) in (1, 2) and shape[-1] in _CLIP_WIDTHS for shape in shapes.values())


def recognise_shapes(shapes: Mapping[str, Shape]) -> Model | None:
    if not shapes:
        return None
    if sum(1 for name in shapes if _LLAMA.match(name)) * 2 > len(shapes):
        return Model(LLAMA, LLAMA.kind)
    if sum(1 for name in shapes if _LORA.search(name) or name.endswith(".alpha")) * 2 > len(shapes) and any(
        map(_LORA.search, shapes)
    ):
        return Model(LORA, LORA.kind)
    if _is_embedding(shapes) or list(shapes) == ["emb_params"]:
        return Model(EMBEDDING, EMBEDDING.kind)
    names = _Names(shapes)
    parts = {p: found[0] for p in PARTS if (found := [prefix for prefix in PARTS[p].prefixes if names.has(prefix)])}
    for family in FAMILIES:
        if (prefix := names.prefix_of(family)) is None:
            continue
        if family.kind == DIFFUSION:
            return Model(
                _refined(family, parts, names), DIFFUSION, prefix, {DIFFUSION: prefix} | parts | {DIFFUSION: prefix}
            )
        if DIFFUSION in parts:  # a diffusion model that we do not know, beside components that we do
            return None
        if len(parts) > 1:
            return Model(COMPONENTS, COMPONENTS.kind, "", parts)
        if prefix and sum(name.startswith(prefix) for name in shapes) * 2 < len(shapes):
            return None  # a small piece of something else
        kind = family.kind
        if kind == "clip":
            widths = names.columns(prefix, "token_embedding.weight")
            kind = "clip_g" if 1280 in widths or "clip_g" in parts else "clip_l"
        return Model(family, kind, prefix, {kind: prefix})
    return None


def _refined(family: Family, parts: Mapping[str, str], names: _Names) -> Family:
    """Where the UNet alone does not show it, its text encoders tell the version."""
    if family.name == "SD 1" and "clip_g" in parts:
        return replace(family, name="SDXL", label="sdxl", needs="vae clip_l clip_g")
    if family.name == "SD 1" and "clip_l" in parts and 1024 in names.columns(parts["clip_l"], "token_embedding.weight"):
        return replace(family, name="SD 2")
    return family


def recognise(items: list[Item]) -> Model | None:
    return recognise_shapes({item.name: item.tensor.shape for item in items})
