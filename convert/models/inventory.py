"""A file's components one by one, each under the names that its family's anatomy has."""

import functools
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from convert.models import encoder_names
from convert.models.anatomy import Census
from convert.models.families import COMPONENTS, LLAMA_CPP
from convert.models.family import Family
from convert.models.name_table import Fuse, NameTable, Transpose
from convert.models.parts import SETTINGS
from convert.models.recognise import Model, recognise
from readers.tensors.tensor import Shape

Shapes = Mapping[str, Shape]


def _translated(shapes: Shapes, table: NameTable) -> dict[str, Shape]:
    """A fused tensor is there only if all its pieces are. The sizes are those that anatomies measure, no others."""
    found: dict[str, Shape] = {}
    pieces: Counter[str] = Counter()
    for name, shape in shapes.items():
        match = table.match(name)
        if match and isinstance(match.row, Fuse):
            pieces[match.names[0]] += 1
            if pieces[match.names[0]] < len(match.row.old):
                continue
        is_transposed = match and isinstance(match.row, Transpose)
        found |= dict.fromkeys(match.names if match else (name,), shape[::-1] if is_transposed else shape)
    return found


@dataclass(frozen=True)
class Component:
    """`shapes` are by the names in the file, less `prefix`. With no `model`, only the prefix says what it is."""

    part: str
    prefix: str
    model: Model | None
    shapes: Shapes
    has_llama_cpp_names: bool = False

    @functools.cached_property
    def _original(self) -> Shapes:
        translation = self.model.translation if self.model else None
        return _translated(self.shapes, translation(self.shapes)) if translation else self.shapes

    @functools.cached_property
    def family(self) -> Family | None:
        """The original names may tell a variant that another library's do not."""
        if self.model and self.model.translation and (original := recognise(self._original)):
            return self.model.family if self.model.family.is_unet else original.family
        return self.model.family if self.model else None

    @functools.cached_property
    def census(self) -> Census:
        anatomy = self.family.anatomy if self.family else None
        return anatomy.census(self._original) if anatomy else Census(self._original)

    @property
    def untranslatable(self) -> list[str]:
        translation = self.model.translation if self.model else None
        return translation(self.shapes).uncovered(self.shapes) if translation else []

    @property
    def is_whole(self) -> bool:
        return bool(self.family and self.family.anatomy and not self.family.anatomy.missing(self.census))


def _from_llama_cpp(shapes: Shapes) -> Component:
    table = encoder_names.LLAMA_CPP_LLM
    if "enc.blk.0.attn_q.weight" in shapes:
        table = encoder_names.LLAMA_CPP_T5
    elif "blk.0.post_ffw_norm.weight" in shapes:
        table = encoder_names.LLAMA_CPP_GEMMA
    shapes = _translated(shapes, table)
    model = recognise(shapes)
    if model is None or model.kind == LLAMA_CPP.kind:
        return Component("llm", "", None, shapes, True)
    return Component(model.kind, "", model, shapes, True)


def components_of(model: Model, shapes: Shapes) -> list[Component]:
    """The main one first. Tensors outside every component are in none."""
    if model.kind == LLAMA_CPP.kind:
        return [_from_llama_cpp(shapes)]
    if not model.parts:
        return [Component(model.kind, "", model, shapes)]
    by_part: dict[str | None, dict[str, Shape]] = defaultdict(dict)
    for name, shape in shapes.items():
        part, local = model.part_of(name)
        if local not in SETTINGS:
            by_part[part][local] = shape
    return [
        Component(
            part,
            prefix,
            model if part == model.kind and model.family is not COMPONENTS else recognise(by_part[part]),
            by_part[part],
        )
        for part, prefix in model.parts.items()
    ]
