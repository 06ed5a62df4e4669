"""The stream that `torch.save` wrote before 1.6. A plain pickle of a tensor still holds its storage as one.

Five pickles end to end: a magic number, 1001, system facts, the object, a list of storage keys.
Then, for each key, an int64 count of elements and the raw little-endian data.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from readers.blobs.blob import Blob
from readers.blobs.spill import Claim
from readers.errors import damaged
from readers.pickles.data import Budget
from readers.pickles.opcodes import read_pickle
from readers.pickles.rebuild import Rebuilder
from readers.pickles.torch_storage import Storage, class_with_source, storage_of
from readers.tree import Record


class _Placed(Blob):
    """A storage's bytes, whose place is known only after the pickle that mentions them."""

    __slots__ = ("check", "file", "start")

    def __init__(self, file: Blob, size: int) -> None:
        super().__init__(file.session, file.name, size)
        self.file = file
        self.start = 0
        self.check: Callable[[], None] | None = None  # still to be made, before the first read

    def read_into(self, offset: int, out: memoryview) -> None:
        if check := self.check:
            check()
            self.check = None
        self.file.read_into(self.start + offset, out)

    def remote_range(self, offset: int, nbytes: int) -> tuple[Blob, range] | None:
        return self.file.remote_range(self.start + offset - 8, 8 + nbytes)

    def claims(self) -> Iterator[Claim]:
        return self.file.claims()


def _check_count(file: Blob, offset: int, key: object, expected: int) -> None:
    if (count := int.from_bytes(file.read(offset, 8), "little")) != expected:
        raise damaged(f"storage {key} has {count:,} elements where its tensors expect {expected:,}")


def object_offset(file: Blob, budget: Budget | None = None) -> int:
    """Where the fourth pickle starts."""
    offset = 0
    for _ in range(3):
        offset = read_pickle(file, offset, budget).end
    return offset


def read_stream(builder: Rebuilder) -> Any:
    """The object saved in the blob of a new builder."""
    file = builder.blob
    storages: dict[str, Storage] = {}

    def resolve(reference: Any) -> Any:
        match reference:
            case ("storage", cls, str() | int() as key, device, count, *rest):
                storage = storage_of(cls, count, device, key, lambda nbytes: _Placed(file, nbytes))
                storage.identity = storage.blob  # a key is an address, which another pickled storage may reuse
                if storage.blob.size or str(key) not in storages:
                    storage = storages.setdefault(str(key), storage)
                match rest:
                    case [(_, offset, length)]:
                        storage = storage.part(offset, length)
                return storage.bare()
            case ("module", cls, source_file, text):
                return class_with_source(builder.sources, cls, source_file, text)
        return Record("persistent_id", (reference,))

    builder.resolve = resolve
    pickle = read_pickle(file, object_offset(file, builder.budget), builder.budget)
    # Storages are placed first, because a nested tensor's parts are described by other tensors.
    builder.meet(pickle)
    keys, offset = builder.sibling(file).load(pickle.end)
    if type(keys) is not list or not all(type(key) in (str, int) for key in keys):
        raise damaged("its list of storages is missing")
    if sorted(map(str, keys)) != sorted(storages):
        raise damaged("its list of storages is not the one that its tensors use")
    file.require(offset, sum(8 + storage.blob.size for storage in storages.values()), "its data")
    for key in keys:
        storage = storages[str(key)]
        assert isinstance(storage.blob, _Placed)
        check = functools.partial(_check_count, file, offset, key, storage.dtype.count(storage.blob.size))
        if file.remote_range(offset, 8):  # each would cost a request now, and later it comes with the data
            storage.blob.check = check
        else:
            check()
        storage.blob.start = offset + 8
        offset += 8 + storage.blob.size
    return builder.build(pickle)
