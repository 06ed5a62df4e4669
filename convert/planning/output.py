"""The plan of a whole output. A file is the case of one part and no small files."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from convert.models.parts import DIFFUSION
from convert.options import Options
from convert.planning import layout
from convert.planning.plan import Plan, make_plan
from convert.report import FileLeftBehind
from readers.blobs.session import Session
from readers.errors import blame
from readers.tensors.tensor import TensorStorage
from writers.formats.layout import Layout
from writers.formats.safetensors_file import files_at, index_path
from writers.output import Destination


@dataclass(frozen=True)
class Part:
    """One set of weights: a file at `path`, or else shards beside it with their `index`."""

    plan: Plan
    options: Options
    path: Path
    index: Path
    list_earlier: Callable[[], list[Path]] | None = None  # where a loader looks under more names than these
    label: str = ""  # goes before its tensors' names in a report

    @functools.cached_property
    def files(self) -> dict[Path, Layout]:
        """The last is the one that a loader opens."""
        plan = self.plan
        with blame(plan.source):
            files = plan.format.files(
                self.path, layout.shards(plan.entries, self.options.max_shard_size), plan.metadata
            )
        return {self.index if path == index_path(self.path) else path: each for path, each in files.items()}

    def earlier(self) -> list[Path]:
        """The files that a loader would take for these weights. It opens the first."""
        if self.list_earlier:
            return self.list_earlier()
        return files_at(self.path, sharded=bool(self.options.max_shard_size) and len(self.files) > 1)

    def with_metadata(self, more: Mapping[str, str]) -> Self:
        return replace(self, plan=replace(self.plan, metadata=self.plan.metadata | more))


@dataclass(frozen=True)
class OutputPlan:
    """`left`, `notes` and `warnings` are about the whole, and each part's plan has its own."""

    source: str
    destination: Destination
    parts: list[Part]
    small_files: dict[Path, Layout] = field(default_factory=dict)
    left: list[FileLeftBehind] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def entries(self) -> list[layout.Entry]:
        return [entry for part in self.parts for entry in part.plan.entries]

    @property
    def tensors(self) -> list[TensorStorage]:
        return [entry.tensor for entry in self.entries]

    @property
    def weights(self) -> dict[Path, Layout]:
        return {path: each for part in self.parts for path, each in part.files.items()}


def _about_its_config(plan: Plan) -> list[str]:
    """The programs that load a diffusion model's file take its sizes from the tensors."""
    if not plan.merging.settings or (plan.model and plan.model.kind == DIFFUSION):
        return []
    return [
        f"in the merged model's config.json, set {plan.merging.settings_text}; a model folder as OUT gets that done"
    ]


def plan_file(source: str, path: Path, options: Options, session: Session, whole_set: bool = False) -> OutputPlan:
    return as_file(make_plan(source, options.format_for(path), options, session, whole_set=whole_set), path, options)


def as_file(plan: Plan, path: Path, options: Options) -> OutputPlan:
    part = Part(plan, options, path, index_path(path))
    return OutputPlan(plan.source, Destination(path), [part], warnings=_about_its_config(plan))
