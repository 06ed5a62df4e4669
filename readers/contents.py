"""What a reader is, and what it gives back."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from readers.blobs.blob import Blob
from readers.errors import InputError
from readers.metadata import Metadata
from readers.tensors.tensor import TensorStorage


@dataclass(frozen=True)
class SourceText:
    """Python source that a file carries. `name` is the class that it was saved for, if only one."""

    name: str | None
    file: str
    text: Any  # a str, or a Blob of UTF-8
    module: str = ""


@dataclass
class Contents:
    """A file's saved object. Formats without nesting give a dict from name to tensor, and are `flat`."""

    format: str
    root: Any
    version: str | None = None
    flat: bool = False
    metadata: Metadata = field(default_factory=Metadata)
    globals: dict[str, bool] = field(default_factory=dict)  # each name in the pickle: is it ordinary?
    sources: list[SourceText] = field(default_factory=list)
    reader: "Reader | None" = None  # of the innermost container; `format` is only for people
    declared_files: int = 1  # how many files the model has, where each of them says so


class Reader(Protocol):
    """A container format.

    `file` has a `size`, `read(offset, nbytes)`, which any thread may call, and `stream()`, which
    gives a new binary file object. It stays readable for as long as the tensors do.
    """

    def probe(self, file: Blob) -> bool:
        """Whether the content is of this format. A reader that says yes owns the error."""

    def read(self, file: Blob) -> Iterable[TensorStorage] | Contents:
        """List the tensors, reading no weights. Raise `InputError` for a bad file."""


def by_name(tensors: Iterable[TensorStorage]) -> dict[str, TensorStorage]:
    found: dict[str, TensorStorage] = {}
    for tensor in tensors:
        if found.setdefault(tensor.name, tensor) is not tensor:
            raise InputError("the name occurs twice; the file is damaged, so get it again", tensor=tensor.name)
    return found
