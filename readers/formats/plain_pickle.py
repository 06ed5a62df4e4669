"""What `pickle.dump` writes. Protocols 0 and 1 have no signature, so they are tried last."""

from typing import Any

from readers.blobs.blob import Blob
from readers.contents import Contents
from readers.formats import paddle
from readers.pickles.opcodes import PickleError, read_pickle
from readers.pickles.rebuild import Rebuilder
from readers.pickles.vocabulary import VOCABULARY
from readers.tree import Record, Unreadable


def probe(file: Blob) -> bool:
    return file.read(0, 2) in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def has_no_signature(file: Blob) -> bool:
    """Whether the file reads as an old pickle, whole or for long enough to be no accident."""
    try:
        return read_pickle(file).end >= min(file.size - 2, 64)
    except PickleError as error:
        return error.offset >= 32 and len(error.partial) > 1 and file.read(0, 1) in b"(c}]"


def find_pickle(file: Blob) -> tuple[Blob, int]:
    return file, 0


def _outside(reference: Any) -> Any:
    match reference:
        case ("storage", _, _, _, _):
            return Unreadable(
                "its data is not in this pickle, which is one member of a torch zip; "
                "give the zip, or the folder that holds data.pkl beside data/"
            )
    return Record("persistent_id", (reference,))


def read(file: Blob) -> Contents:
    builder = Rebuilder(file, VOCABULARY, _outside)
    pickle = read_pickle(file, 0, builder.budget)
    if file.size - pickle.end > 2:
        file.session.warn(f"{file.name}: the {file.size - pickle.end:,} bytes after its first pickle are not read")
    saved = builder.build(pickle)
    paddle.restore(saved)
    return builder.contents("pickle", saved, str(pickle.protocol) if pickle.protocol else None)
