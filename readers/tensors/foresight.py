"""Saying which tensors are about to be read.

Just those are then fetched from a server, and ahead of time. A matrix that many of them view is turned at once.
"""

from collections.abc import Iterable, Iterator

from readers.blobs.remote.blob import RemoteBlob
from readers.blobs.remote.spans import Span
from readers.blobs.session import Session
from readers.tensors.room import to_be_spilled
from readers.tensors.strided import stored_ranges
from readers.tensors.tensor import TensorStorage
from readers.tensors.turned import Matrix
from readers.tensors.values import ByteSwapped


def _spans(tensor: TensorStorage, met: set[Matrix]) -> Iterator[Span]:
    source = tensor.source.source if isinstance(tensor.source, ByteSwapped) else tensor.source
    for blob, offset, nbytes in stored_ranges(source, tensor.nbytes, met):
        match blob.remote_range(offset, nbytes):
            case RemoteBlob() as remote, where if where:
                yield Span(remote.file, where.start, where.stop)


def foresee(tensors: Iterable[TensorStorage], session: Session) -> None:
    """`tensors` are those of the inputs, in the order of their reading. It changes the speed, and never the bytes."""
    in_order = list(tensors)
    for owner in to_be_spilled(in_order):
        if isinstance(owner, Matrix):
            owner.foresee()
    if session.remote:
        met: set[Matrix] = set()
        session.remote.foresee(span for tensor in in_order for span in _spans(tensor, met))
