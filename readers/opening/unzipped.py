"""A torch zip that was unpacked: `data.pkl` beside `data/`, in a folder or in another archive."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from readers.blobs.blob import Blob
from readers.blobs.remote import places
from readers.blobs.remote.places import Place
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import InputError
from readers.formats import torch_zip

PICKLE = "data.pkl"
_FILES = (PICKLE, "constants.pkl", "version", "byteorder")
_FOLDERS = ("data", ".data", "code", "constants")


def is_at(folder: Place) -> bool:
    """Storages are named by numbers, which tells them from a folder of somebody's own data."""
    if not places.is_file(folder / PICKLE):
        return False
    has_version = places.is_file(folder / "version") or places.is_file(folder / ".data/version")
    return has_version or any(path.name.isdigit() and path.is_file() for path in folder.glob("data/*"))


def files_in(folder: Place) -> list[Place]:
    found = [folder / name for name in _FILES]
    for name in _FOLDERS:
        nested: list[Place] = list(folder.glob(f"{name}/**/*"))
        found += sorted(nested, key=lambda path: path.parts)
    return list(filter(places.is_file, found))


def roots_in(members: Mapping[str, Blob]) -> tuple[str, ...]:
    """The folders of an archive that are unpacked torch files, each with its slash."""
    folders = [name.removesuffix(PICKLE) for name in members if name.rpartition("/")[2] == PICKLE]
    marks = ("version", ".data/version", "data/0")
    return tuple(folder for folder in folders if any(folder + mark in members for mark in marks))


def is_part(name: str, root: str) -> bool:
    return name.startswith(root) and name.removeprefix(root).partition("/")[0] in (*_FILES, *_FOLDERS)


class _Folder(Mapping[str, Blob]):
    def __init__(self, folder: Place, session: Session) -> None:
        self._paths = {"/".join(path.parts[len(folder.parts) :]): path for path in files_in(folder)}
        self._session = session

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, name: str) -> Blob:
        return self._session.open(self._paths[name], in_parts=True)


def read_members(members: Mapping[str, Blob], root: str) -> Contents:
    contents = torch_zip.read_members(members, root)
    return replace(contents, format=f"{contents.format}, unzipped", reader=torch_zip)


def read(folder: Place, session: Session) -> Contents:
    if not places.can_list(folder):
        raise InputError("an unzipped checkpoint, whose files this server cannot list; download its folder")
    return read_members(_Folder(folder, session), "")
