"""What `pickle.dump` writes. Protocols 0 and 1 have no signature, so they are tried last."""

from readers.blobs.blob import Blob
from readers.contents import Contents
from readers.pickles.opcodes import PickleError, read_pickle
from readers.pickles.rebuild import Rebuilder
from readers.pickles.vocabulary import VOCABULARY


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


def read(file: Blob) -> Contents:
    builder = Rebuilder(file, VOCABULARY)
    pickle = read_pickle(file, 0, builder.budget)
    if file.size - pickle.end > 2:
        file.session.warn(f"{file.name}: the {file.size - pickle.end:,} bytes after its first pickle are not read")
    return builder.contents("pickle", builder.build(pickle), str(pickle.protocol) if pickle.protocol else None)
