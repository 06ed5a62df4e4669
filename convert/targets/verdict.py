"""Whether a program loads a file. `yes` takes evidence: a whole model, under names and in types that it reads."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from convert.models.family import Support
from convert.models.inventory import Component, components_of
from convert.models.parts import DIFFUSION
from convert.models.recognise import Model
from convert.weights import Draft, Weight
from readers.metadata import Metadata
from readers.opening.shards import sibling_names
from readers.text import counted, listed
from writers.formats.format import Format

YES, NO, UNKNOWN = "yes", "no", "unknown"


class Finding(NamedTuple):
    verdict: str
    reason: str
    remedy: str = ""  # what the program's own --target does about it


def no(reason: str, remedy: str = "") -> Finding:
    return Finding(NO, reason, remedy)


def unknown(reason: str, remedy: str = "") -> Finding:
    return Finding(UNKNOWN, reason, remedy)


def gravest(findings: Iterable[Finding]) -> Finding | None:
    """The first `no`, or else the first doubt."""
    doubt = None
    for finding in findings:
        if finding.verdict == NO:
            return finding
        doubt = doubt or finding
    return doubt


@dataclass(frozen=True)
class ModelFile:
    """A recognised model's file as a loader meets it: an output that is planned, or a download."""

    path: Path
    format: Format | None  # none if it is not one that we write
    model: Model
    draft: Draft
    metadata: Metadata
    is_sharded: bool = False
    lacks: Finding | None = None  # why it holds less than its source
    made_for: str | None = None  # the target, of an output

    @functools.cached_property
    def by_name(self) -> dict[str, Weight]:
        return {weight.name: weight for weight in self.draft.weights}

    @functools.cached_property
    def components(self) -> list[Component]:
        shapes = {weight.name: weight.shape for weight in self.draft.weights if not weight.is_marker}
        return components_of(self.model, shapes)

    @property
    def main(self) -> Component:
        return self.components[0]

    @property
    def is_checkpoint(self) -> bool:
        return self.model.kind == DIFFUSION and len(self.components) > 1

    def weights_of(self, component: Component) -> Iterator[tuple[str, Weight]]:
        """A component's weights, with their names inside it."""
        for weight in self.draft.weights:
            part, name = self.model.part_of(weight.name)
            if part == component.part or not self.model.parts:
                yield name, weight


def if_one_shard(source: str, files_read: int) -> Finding | None:
    """A `no` for a lone shard. Only its name may show that: it can have the ends, and lack the last blocks."""
    shards = len(sibling_names(Path(source).name))
    if shards > 1 and files_read < shards:
        return no(f"it is made of one shard of {shards}; give the folder or its index")
    return None


def about_anatomy(component: Component, support: Support) -> Iterator[Finding]:
    """Whether it is all there, in a size that the program builds."""
    family, found = component.family, component.census
    assert family
    if support.refusal:
        yield no(support.refusal)
    if support.doubt:
        yield unknown(support.doubt)
    if family.anatomy is None:
        yield unknown(f"the names of this kind of {family.name} are not known, so nothing shows that it is whole")
        return
    if missing := family.anatomy.missing(found):
        yield no(f"this {family.name} lacks {counted(len(missing), 'tensor')}: {listed(missing, 2)}")
    width, depth = family.anatomy.size(found)
    if not support.builds(width, depth):
        size = f"{family.name} with {counted(depth, 'block')} of width {width}"
        yield unknown(f"it may not build {size}") if support.may_build_others else no(f"it cannot build {size}")
    yield from (no(objection) for limit in support.limits if (objection := limit(found)))
    if (text := family.text_size) and (others := set(found.columns("", text.ending)) - {text.size}):
        yield unknown(f"its text encoder is {min(others)} wide, and {family.name}'s is {text.size}")
    if strangers := family.anatomy.strangers(found):
        yield unknown(f"it may ignore {listed(strangers, 3)}, which {family.name} does not have")
