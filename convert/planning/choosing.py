"""The pass that gives each weight its encoding and its guide, by --type, --fit or --like."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from convert.models.parts import USUAL_PREFIX
from convert.options import Options
from convert.planning import layout, like
from convert.planning.inputs import Opened
from convert.planning.metadata import output_metadata
from convert.precision import layers
from convert.precision.choice import Chosen, choose_encodings
from convert.precision.chooser import Chooser, Written
from convert.precision.curves import Curve, time_fed_layers
from convert.precision.guiding import Guiding
from convert.precision.importance import with_importances
from convert.targets.target import Target
from convert.weights import Draft
from readers.blobs.session import Session
from readers.formats.imatrix import Importance, read_imatrix
from writers.encodings.known import BY_SCHEME
from writers.formats.format import Format
from writers.formats.gguf_file import ARCHITECTURE

# An index names a shard for each tensor. A plan must not depend on OUT, so it allows for the longest name there is.
_LONGEST_STEM = "x" * 255
_MOST_NAMES = 0.9


@dataclass(frozen=True)
class Sizer:
    """What an output's size depends on, besides the choice of encodings."""

    opened: Opened
    label: str | None
    own_keys: Mapping[str, str] = field(default_factory=dict)  # of metadata: tied weights' aliases, and settings

    def file_bytes(self, chooser: Chooser, chosen: Chosen) -> int:
        """With headers and padding, and of all shards together."""
        options, format = chooser.options, chooser.format
        entries = layout.lay_out(chosen.planned, format)
        metadata, _ = output_metadata(self.opened, entries, options, format, self.label)
        shards = layout.shards(entries, options.max_shard_size)
        files = format.files(Path(_LONGEST_STEM + format.suffixes[0]), shards, metadata | self.own_keys)
        return sum(file.nbytes for file in files.values())


@dataclass(frozen=True)
class Choosing:
    """The options, with the files that they name: the `pattern` of --like, and the `matrix` of --imatrix."""

    options: Options
    pattern: Draft | None
    pattern_bytes: int
    matrix: Mapping[str, Importance]
    pattern_label: str | None = None
    curves: dict[Hashable, Curve] = field(default_factory=dict)
    measured: dict[Hashable, list[list[float]]] = field(default_factory=dict)

    @classmethod
    def opened(cls, options: Options, session: Session) -> Self:
        before = session.nbytes
        pattern = like.open_pattern(options.like, session) if options.like else None
        pattern_bytes = session.nbytes - before
        matrix = read_imatrix(session.locate(options.imatrix), session) if options.imatrix else {}
        label = pattern.contents.metadata.get(ARCHITECTURE) if pattern else None
        return cls(
            options,
            pattern.draft if pattern else None,
            pattern_bytes,
            matrix,
            label if isinstance(label, str) else None,
        )

    def label(self, draft: Draft, target: Target) -> str | None:
        """Where we have none, the pattern's. A loader takes it on trust, so the names must be the pattern's too."""
        if draft.model and draft.model.family.label:
            return target.label(draft.model)
        if self.pattern is None or self.pattern_label is None:
            return None
        theirs = {name.removeprefix(USUAL_PREFIX) for name in self.pattern.shapes}
        shared = sum(name.removeprefix(USUAL_PREFIX) in theirs for name in draft.shapes)
        return self.pattern_label if shared > _MOST_NAMES * len(draft.weights) else None

    def makes_layers(self, draft: Draft, format: Format, written: Written | None) -> bool:
        """Whether there may be ComfyUI's quantized layers, which the names must suit."""
        is_open_to_them = any(weight.scheme for weight in self.pattern.weights) if self.pattern else self.options.fit
        if is_open_to_them and any(encoding.is_held_by(format) for encoding in BY_SCHEME.values()):
            return True
        return layers.makes_layers(draft, self.options, written)

    def chosen(self, chooser: Chooser, sizer: Sizer) -> Chosen:
        options = self.options
        guiding = Guiding(options, list(time_fed_layers(chooser.draft)), self.curves)

        def guided(chosen: Chosen) -> Chosen:
            if options.imatrix:
                chosen = with_importances(chosen, chooser.draft, self.matrix, options.imatrix, options.imatrix_prefix)
            return guiding(chosen)

        if options.fit and chooser.written is None:
            from convert.precision.fit.fitting import Fitter

            file_bytes = functools.partial(sizer.file_bytes, chooser)
            return Fitter(chooser, guided, file_bytes, self.measured).chosen(options.fit)
        return guided(like.chosen_like(self.pattern, chooser) if self.pattern else choose_encodings(chooser))
