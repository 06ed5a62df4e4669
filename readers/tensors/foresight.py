"""Telling a server's files which tensors are about to be read, so that just those are fetched, and ahead of time."""

from collections.abc import Iterable, Iterator

from readers.blobs.remote.blob import RemoteBlob
from readers.blobs.remote.spans import Span
from readers.blobs.session import Session
from readers.tensors.strided import stored_ranges
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import ByteSwapped


def _spans(tensor: TensorStorage) -> Iterator[Span]:
    source = tensor.source.source if isinstance(tensor.source, ByteSwapped) else tensor.source
    for blob, offset, nbytes in stored_ranges(source, tensor.nbytes):
        match blob.remote_range(offset, nbytes):
            case RemoteBlob() as remote, where if where:
                yield Span(remote.file, where.start, where.stop)


def foresee(tensors: Iterable[TensorStorage], session: Session) -> None:
    """`tensors` are those of the inputs, in the order of their reading. It changes the speed, and never the bytes."""
    if session.remote:
        session.remote.foresee(span for tensor in tensors for span in _spans(tensor))
