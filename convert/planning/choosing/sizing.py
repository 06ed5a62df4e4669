"""The size of the output that a choice of encodings would give."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from convert.options import Options
from convert.planning import layout
from convert.planning.inputs import Opened
from convert.planning.metadata import output_metadata
from convert.precision.choice import Chosen
from writers.formats.format import Format

# An index names a shard for each tensor. A plan must not depend on OUT, so it allows for the longest name there is.
_LONGEST_STEM = "x" * 255


@dataclass(frozen=True)
class Sizer:
    opened: Opened
    options: Options
    format: Format
    label: str | None
    aliases: Mapping[str, str] = field(default_factory=dict)  # of tied weights, which the metadata records

    def file_bytes(self, chosen: Chosen) -> int:
        """With headers and padding, and of all shards together."""
        entries = layout.lay_out(chosen.planned, self.format)
        metadata, _ = output_metadata(self.opened, entries, self.options, self.format, self.label)
        shards = layout.shards(entries, self.options.max_shard_size)
        files = self.format.files(Path(_LONGEST_STEM + self.format.suffixes[0]), shards, metadata | self.aliases)
        return sum(file.nbytes for file in files.values())
