"""What `torch.save` has written since 1.6, and TorchScript archives.

A zip with one root folder: `data.pkl` is the object, `data/<key>` the raw bytes of each storage,
`byteorder` and `version` are text. TorchScript adds `constants.pkl` and `code/`.
"""

import functools
from collections.abc import Mapping
from typing import Any

from readers.blobs import archives
from readers.blobs.archives import Zip
from readers.blobs.blob import Blob
from readers.contents import Contents
from readers.errors import InputError, damaged
from readers.limits import LimitError
from readers.pickles import torchscript
from readers.pickles.opcodes import PickleError
from readers.pickles.rebuild import Rebuilder
from readers.pickles.torch_storage import storage_of
from readers.pickles.vocabulary import VOCABULARY
from readers.tree import Record, Unreadable

_RESAVE = "and save its state_dict() with torch.save"
_NOT_READ = {
    "archive_format": f"a torch.export (.pt2) archive, which is not read; load it with torch.export.load {_RESAVE}",
    "serialized_exported_program.json": f"an early torch.export (.pt2) archive, which is not read; load it {_RESAVE}",
    ".data/extern_modules": f"a torch.package archive, which is not read; load it with torch.package {_RESAVE}",
    "model.json": f"TorchScript in its 2019 layout, which is not read; load it with torch 1.1 or 1.2 {_RESAVE}",
}
_SKIPPED = "it was saved without data (torch.serialization.skip_data); save the model again without that"


def root_folder(archive: Zip) -> str | None:
    """The folder of the one torch file that the archive is, slash included."""
    roots = {
        name[: -len(mark)]
        for name in archive
        for mark in ("data.pkl", *_NOT_READ)
        if name.endswith(mark) and name[: -len(mark)][-1:] in ("", "/") and not name.startswith("__MACOSX/")
        if mark != "model.json" or name[: -len(mark)] + "version" in archive
    }
    root = min(roots, key=len, default=None)
    if root is None or not all(other.startswith(root) for other in roots):
        return None
    if root + "data.pkl" in archive and not any(
        name.startswith((root + "data/", root + "version", root + ".data/")) for name in archive
    ):
        return None  # somebody's own data.pkl, zipped
    return root


def probe(file: Blob) -> bool:
    return archives.is_zip(file) and root_folder(_zip(file)) is not None


def _zip(file: Blob) -> Zip:
    archive = archives.members_of(file)
    assert isinstance(archive, Zip)
    return archive


def find_pickle(file: Blob) -> tuple[Blob, int]:
    archive = _zip(file)
    root = root_folder(archive)
    for mark, message in _NOT_READ.items():
        if f"{root}{mark}" in archive:
            raise InputError(message)
    return archive[f"{root}data.pkl"], 0


class _Skipped(Blob):
    def read_into(self, offset: int, out: memoryview) -> None:
        raise InputError(_SKIPPED)


def _data_was_skipped(archive: Zip, root: str) -> bool:
    """`skip_data` leaves holes without a checksum. With checksums off, the pickle has none either."""
    stored = [name for name, info in archive.infos.items() if name.startswith(root + "data/") and info.file_size]
    if not stored or not archive.infos[root + "data.pkl"].CRC or any(archive.infos[n].CRC for n in stored):
        return False
    return not any(any(archive[name].read(0, 4096)) for name in stored)


def read(file: Blob) -> Contents:
    archive = _zip(file)
    find_pickle(file)  # refuses the kinds of archive that are not read
    root = root_folder(archive) or ""
    if skipped := _data_was_skipped(archive, root):
        file.session.warn(f"{file.name}: {_SKIPPED}")
    return read_members(archive, root, skipped)


def read_members(archive: Mapping[str, Blob], root: str, skipped: bool = False) -> Contents:
    """`root` is the folder of `data.pkl`, slash included."""
    pickle = archive[f"{root}data.pkl"]
    session = pickle.session

    def text(name: str) -> str:
        return archive[root + name].read(0, 32).decode("latin1").strip() if root + name in archive else ""

    if (order := text("byteorder")) not in ("", "little", "big"):
        raise damaged(f"its byte order is '{order}'")

    def locate(name: str, nbytes: int) -> Blob:
        if name not in archive:
            raise damaged(f"member {name} is missing")
        member = archive[name]
        if member.size < nbytes:
            raise damaged(f"member {name} should have {nbytes:,} bytes and has {member.size:,}")
        if skipped:
            return _Skipped(session, pickle.name, nbytes)
        return member if member.size == nbytes else member.window(0, nbytes, name)

    def resolve(reference: Any) -> Any:
        match reference:
            case ("storage", cls, str() | int() as key, device, count):
                try:
                    storage = storage_of(cls, count, device, key, functools.partial(locate, f"{root}data/{key}"))
                except LimitError:
                    raise
                except InputError as error:
                    return Unreadable(error.args[0])
                storage.big_endian = order == "big"
                return storage.bare()
        return Record("persistent_id", (reference,))

    builder = Rebuilder(pickle, VOCABULARY, resolve)
    try:
        saved, _ = builder.load()
    except PickleError:
        session.finish_checks()  # a bad checksum is the better explanation
        raise
    if pickle.size < 1 << 26:  # a larger one holds arrays, and is checked as they are read
        session.finish_checks()
    version = text("version") or text(".data/version") or None
    if root + "constants.pkl" not in archive:
        return builder.contents("torch zip", saved, version)
    code = {name.removeprefix(root): archive[name] for name in archive if name.startswith(root + "code/")}
    torchscript.restore_modules(builder, {name: blob for name, blob in code.items() if name.endswith(".py")})
    constants = [archive[name].size for name in archive if name.startswith(root + "constants/")]
    torchscript.account_for_constants(builder, saved, constants)
    return builder.contents("TorchScript", saved, version)
