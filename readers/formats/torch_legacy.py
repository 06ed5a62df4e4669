"""What `torch.save` wrote before 1.6: one stream, which `readers/pickles/torch_stream.py` describes."""

from readers.blobs.blob import Blob
from readers.contents import Contents
from readers.pickles.rebuild import Rebuilder
from readers.pickles.torch_stream import object_offset, read_stream
from readers.pickles.vocabulary import VOCABULARY

MAGIC = 0x1950A86A20F9469CFC6C


def probe(file: Blob) -> bool:
    head = file.read(0, 32)
    if head[:1] == b"\x80":
        return b"\x8a\x0a" + MAGIC.to_bytes(10, "little") + b"." in head[:24]
    return head.startswith(b"L%dL\n" % MAGIC)


def find_pickle(file: Blob) -> tuple[Blob, int]:
    return file, object_offset(file)


def read(file: Blob) -> Contents:
    builder = Rebuilder(file, VOCABULARY)
    return builder.contents("torch legacy", read_stream(builder), "1001")
