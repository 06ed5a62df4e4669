"""What an output format is."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from readers.contents import Reader
from readers.metadata import Metadata
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from writers.formats.layout import Layout

Shards = Sequence[Sequence[TensorStorage]]


class Format(Protocol):
    name: str
    suffixes: tuple[str, ...]  # the usual one first
    reader: Reader
    widened: Mapping[DType, DType]  # for a type that it lacks, the smallest that it has and that holds every value
    can_shard: bool
    has_standard_keys: bool  # which name the model's architecture, and say how its tensors are stored
    name_bytes: int | None  # the longest tensor name that the format's own library reads

    def holds(self, dtype: DType) -> bool: ...

    def files(self, path: Path, shards: Shards, metadata: Metadata) -> dict[Path, Layout]:
        """Each file of an output, in the order of writing. Only a format that `can_shard` is given several shards."""
