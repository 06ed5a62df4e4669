"""How much room in the spill file the reading of some tensors will take. Finding that reads nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from readers.blobs.spill import Claim, Room, Spill
from readers.tensors.tensor import Source, TensorStorage
from readers.tensors.values import ByteSwapped, Computed


def claims_of(source: Source) -> Iterator[Claim]:
    """A source that spills, or that reads one which may, has a method `claims`."""
    if isinstance(source, ByteSwapped | Computed) and source.source:
        yield from claims_of(source.source)
    elif claims := getattr(source, "claims", None):
        yield from claims()


def to_be_spilled(tensors: Iterable[TensorStorage]) -> dict[object, int]:
    """What reading these will copy to the spill file, and the size of each copy."""
    shares: dict[object, float] = defaultdict(float)
    sizes: dict[object, int] = {}
    for claim in (claim for tensor in tensors if tensor.count for claim in claims_of(tensor.source)):
        shares[claim.owner] += claim.share
        sizes[claim.owner] = claim.nbytes
    return {owner: nbytes for owner, nbytes in sizes.items() if shares[owner] >= 1}


def room_for(tensors: Iterable[TensorStorage], spill: Spill) -> Room:
    return Room(spill.folder, sum(to_be_spilled(tensors).values()))
