"""A file's components one by one, each under the names that its family's anatomy has."""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass

from convert.models.anatomy import Census, Shapes, respelled
from convert.models.families import COMPONENTS, LLAMA_CPP
from convert.models.families.language_models import LLAMA_CPP_GEMMA, LLAMA_CPP_LLM
from convert.models.families.t5 import LLAMA_CPP_T5
from convert.models.family import Family
from convert.models.name_table import Fuse, NameTable, Transpose
from convert.models.parts import SETTINGS
from convert.models.recognise import Model, recognise
from convert.models.workflow import Encoder, Workflow
from readers.tensors.tensor import Shape


def _translated(shapes: Shapes, table: NameTable) -> dict[str, Shape]:
    """The names after the table, with a fused tensor only if all its pieces are there.

    Of the sizes, only those that anatomies measure are right.
    """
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
    """One model in a file: its diffusion model, its VAE or an encoder."""

    part: str
    prefix: str
    model: Model | None  # none if only the prefix says what it is
    shapes: Shapes  # by the names in the file, less the prefix
    has_llama_cpp_names: bool = False

    @functools.cached_property
    def table(self) -> NameTable | None:
        """The way to its original names, if it has another library's."""
        return self.model.translation(self.shapes) if self.model and self.model.translation else None

    @functools.cached_property
    def _original(self) -> Shapes:
        return _translated(self.shapes, self.table) if self.table else self.shapes

    @functools.cached_property
    def family(self) -> Family | None:
        """Its family, told by the original names: they may show a variant that another library's do not."""
        if self.model and self.model.translation and (original := recognise(self._original)):
            return self.model.family if self.model.family.is_unet else original.family
        return self.model.family if self.model else None

    @functools.cached_property
    def census(self) -> Census:
        anatomy = self.family.anatomy if self.family else None
        return anatomy.census(self._original) if anatomy else Census(self._original)

    @property
    def workflow(self) -> Workflow | None:
        return self.family.workflow(self.census) if self.family else None

    def is_encoder(self, encoder: Encoder) -> bool:
        anatomy = self.family.anatomy if self.family and self.family in encoder.families else None
        return anatomy is not None and anatomy.size(self.census)[0] == encoder.width

    def original_name(self, name: str) -> str:
        """What its family's rules call one of its tensors. A fused one's pieces all get that one's name."""
        anatomy = self.family.anatomy if self.family else None
        return respelled(self.table.new_name(name) if self.table else name, anatomy.respellings if anatomy else ())

    @property
    def is_whole(self) -> bool:
        return bool(self.family and self.family.anatomy and not self.family.anatomy.missing(self.census))


def _from_llama_cpp(shapes: Shapes) -> Component:
    table = LLAMA_CPP_LLM
    if "enc.blk.0.attn_q.weight" in shapes:
        table = LLAMA_CPP_T5
    elif "blk.0.post_ffw_norm.weight" in shapes:
        table = LLAMA_CPP_GEMMA
    shapes = _translated(shapes, table)
    model = recognise(shapes)
    if model is None or model.kind == LLAMA_CPP.kind:
        return Component("llm", "", None, shapes, True)
    return Component(model.kind, "", model, shapes, True)


def components_of(model: Model, shapes: Shapes) -> list[Component]:
    """A file's components, the main one first. Tensors outside every component are in none."""
    if model.kind == LLAMA_CPP.kind:
        return [_from_llama_cpp(shapes)]
    if not model.parts:
        return [Component(model.kind, "", model, shapes)]
    by_part: dict[str | None, dict[str, Shape]] = defaultdict(dict)
    for name, shape in shapes.items():
        part, local = model.part_of(name)
        if local not in SETTINGS:
            by_part[part][local] = shape
    components = []
    for part, prefix in model.parts.items():
        is_main = part == model.kind and model.family is not COMPONENTS
        components.append(Component(part, prefix, model if is_main else recognise(by_part[part]), by_part[part]))
    return components
