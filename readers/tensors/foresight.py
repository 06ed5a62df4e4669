"""What follows from knowing which tensors are about to be read. Finding it reads nothing.

Just those are fetched from a server, and ahead of time. A matrix that many of them view is turned at once. And the room
that they will take in the spill file is known.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from readers.blobs.remote.blob import RemoteBlob
from readers.blobs.remote.spans import Span
from readers.blobs.session import Session
from readers.blobs.spill import Room, Spill
from readers.tensors.strided import claims_of, stored_ranges
from readers.tensors.tensor import TensorStorage
from readers.tensors.turned import Matrix
from readers.tensors.values import ByteSwapped


def _to_be_spilled(tensors: Iterable[TensorStorage]) -> dict[object, int]:
    """What reading these will copy to the spill file, and the size of each copy."""
    shares: dict[object, float] = defaultdict(float)
    sizes: dict[object, int] = {}
    for claim in (claim for tensor in tensors if tensor.count for claim in claims_of(tensor.source)):
        shares[claim.owner] += claim.share
        sizes[claim.owner] = claim.nbytes
    return {owner: nbytes for owner, nbytes in sizes.items() if shares[owner] >= 1}


def room_for(tensors: Iterable[TensorStorage], spill: Spill, beside: int = 0) -> Room:
    return Room(spill.folder, beside + sum(_to_be_spilled(tensors).values()))


def _spans(tensor: TensorStorage, met: set[Matrix]) -> Iterator[Span]:
    source = tensor.source.source if isinstance(tensor.source, ByteSwapped) else tensor.source
    for blob, offset, nbytes in stored_ranges(source, tensor.nbytes, met):
        match blob.remote_range(offset, nbytes):
            case RemoteBlob() as remote, where if where:
                yield Span(remote.file, where.start, where.stop)


def foresee(tensors: Iterable[TensorStorage], session: Session) -> None:
    """`tensors` are those of the inputs, in the order of their reading. It changes the speed, and never the bytes."""
    in_order = list(tensors)
    for owner in _to_be_spilled(in_order):
        if isinstance(owner, Matrix):
            owner.foresee()
    if session.remote:
        met: set[Matrix] = set()
        session.remote.foresee(span for tensor in in_order for span in _spans(tensor, met))
