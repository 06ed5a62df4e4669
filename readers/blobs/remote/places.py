"""Paths on a server. They have the methods of `pathlib.Path` that opening a model needs, and are no `os.PathLike`."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol, Self, TypeAlias

from readers.blobs.blob import Context
from readers.blobs.remote.blob import RemoteBlob
from readers.errors import InputError

Parts: TypeAlias = tuple[str, ...]


class Store(Protocol):
    """A web server, or one commit of a hub repository."""

    can_list: bool

    def url(self, parts: Parts, pinned: bool = False) -> str:
        """As a user would type it. A `pinned` one leads to the same commit in any other session."""

    def lasting_name(self, parts: Parts) -> str | None:
        """The same at every revision, and free of secrets. None if a query may be what picks the file."""

    def entries(self, folder: Parts) -> Sequence[str]:
        """The names in a folder, in order; none for a file, or where folders cannot be listed."""

    def is_folder(self, parts: Parts) -> bool: ...

    def size(self, parts: Parts, is_guess: bool) -> int | None:
        """None if there is no such file. For a guess, so is a refusal or a web page, which often means that."""

    def open(self, parts: Parts, session: Context) -> RemoteBlob: ...


@dataclass(frozen=True, repr=False)
class RemotePath:
    store: Store
    parts: Parts

    def __str__(self) -> str:
        return self.store.url(self.parts)

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __lt__(self, other: "Place") -> bool:
        return self.parts < other.parts

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.store, (*self.parts, *name.split("/")))

    @property
    def name(self) -> str:
        """For the top folder, that of the repository or the host."""
        if self.parts:
            return self.parts[-1] or self.parent.name
        return str(self).partition("@")[0].rpartition("/")[2].partition(":")[0]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Self:
        return type(self)(self.store, self.parts[:-1])

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def absolute(self) -> Self:
        return self

    def resolve(self) -> Self:
        return self

    def split_member(self) -> tuple[Self, str | None]:
        """ARCHIVE@MEMBER. A path that exists as typed wins."""
        text = "/".join(self.parts)
        if "@" in text and not (self.is_dir() or self.is_file()):
            for at in reversed([found.start() for found in re.finditer("@", text)]):
                if (archive := type(self)(self.store, tuple(text[:at].split("/")))).is_file():
                    return archive, text[at + 1 :]
        return self, None

    def is_dir(self) -> bool:
        return self.store.is_folder(self.parts)

    def is_file(self) -> bool:
        return self.store.size(self.parts, is_guess=True) is not None

    def exists(self) -> bool:
        """For what should be there: a refusal raises its cause."""
        return self.is_dir() or self.store.size(self.parts, is_guess=False) is not None

    def iterdir(self) -> Iterator[Self]:
        return (self / name for name in self.store.entries(self.parts))

    def glob(self, pattern: str) -> Iterator[Self]:
        first, _, rest = pattern.partition("/")
        if first == "**":
            yield from self.glob(rest)
        for child in self.iterdir():
            if first == "**":
                yield from child.glob(pattern)
            elif fnmatch.fnmatchcase(child.name, first):
                yield from child.glob(rest) if rest else [child]


Place: TypeAlias = Path | RemotePath

# For a local path these are `os.path`'s, which say no where `Path`'s raise.


def is_dir(place: Place) -> bool:
    return place.is_dir() if isinstance(place, RemotePath) else os.path.isdir(place)


def is_file(place: Place) -> bool:
    return place.is_file() if isinstance(place, RemotePath) else os.path.isfile(place)


def exists(place: Place) -> bool:
    return place.exists() if isinstance(place, RemotePath) else os.path.exists(place)


def size_of(place: Place) -> int:
    """0 for a file that is missing or out of reach."""
    try:
        return (place.store.size(place.parts, True) or 0) if isinstance(place, RemotePath) else os.path.getsize(place)
    except (OSError, ValueError, InputError):
        return 0


def can_list(place: Place) -> bool:
    return not isinstance(place, RemotePath) or place.store.can_list


def files_under(folder: RemotePath) -> list[RemotePath]:
    """At any depth, less hidden files and folders."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return [file for path in visible for file in (files_under(path) if path.is_dir() else [path])]


def pinned(place: Place) -> str:
    """Text that names the same file in another session, even if its repository has moved on."""
    return place.store.url(place.parts, pinned=True) if isinstance(place, RemotePath) else str(place)
