"""The first torch format (2016): a tar with the members `storages`, `tensors` and `pickle`.

`storages`: a pickled count; for each, a pickled (key, device, class), an int64 count and the data; a
pickled list of views. `tensors`: a pickled count; for each, a pickled (key, storage key, class), an int32
rank, 4 spare bytes, and int64 sizes, strides and offset. `pickle` names both by key, in persistent ids.
"""

import functools
import struct
from typing import Any

from readers import limits
from readers.blobs import archives
from readers.blobs.blob import Blob
from readers.contents import Contents
from readers.errors import damaged
from readers.pickles.rebuild import Rebuilder
from readers.pickles.torch_storage import Storage, class_with_source, empty_tensor, storage_of
from readers.pickles.vocabulary import VOCABULARY
from readers.tensors.tensor import TensorStorage
from readers.tree import Record, Unreadable

_MEMBERS = {"storages", "tensors", "pickle"}


def probe(file: Blob) -> bool:
    names = set(archives.members_of(file) or ()) if archives.is_tar(file) else set()
    return names >= _MEMBERS or ("sys_info" in names and names <= _MEMBERS | {"sys_info"})


def _member(file: Blob, name: str) -> Blob:
    members = archives.members_of(file) or {}
    if name not in members:
        raise damaged(f"it is truncated, or lacks the member '{name}'")
    return members[name]


def find_pickle(file: Blob) -> tuple[Blob, int]:
    return _member(file, "pickle"), 0


def _count(builder: Rebuilder) -> tuple[int, int]:
    count, offset = builder.load()
    if type(count) is not int:
        raise damaged("a member does not start with a count")
    limits.check(count, limits.TENSORS, "tensors")
    return count, offset


def _storages(builder: Rebuilder) -> dict[int, Storage]:
    storages: dict[int, Storage] = {}
    count, offset = _count(builder)
    for _ in range(count):
        entry, offset = builder.load(offset)
        match entry:
            case (int(key), device, cls):
                (length,) = struct.unpack("<q", builder.blob.exactly(offset, 8, "a storage"))
                locate = functools.partial(builder.blob.window, offset + 8, what="a storage")
                storages[key] = storage_of(cls, length, device, key, locate)
                offset += 8 + storages[key].blob.size
            case _:
                raise damaged("a storage has no key")
    views, _ = builder.load(offset)
    for view in views if type(views) is list else [None]:
        match view:
            case (int(key), int(root), start, length) if root in storages:
                storages[key] = storages[root].part(start, length)
            case _:
                raise damaged("a storage view has no storage")
    return storages


def _tensors(builder: Rebuilder, storages: dict[int, Storage]) -> dict[int, TensorStorage]:
    tensors: dict[int, TensorStorage] = {}
    count, offset = _count(builder)
    for _ in range(count):
        entry, offset = builder.load(offset)
        (rank,) = struct.unpack("<I", builder.blob.exactly(offset, 4, "a tensor"))
        limits.check(rank, limits.RANK, "axes")
        numbers = struct.unpack(f"<{2 * rank + 1}q", builder.blob.exactly(offset + 8, 16 * rank + 8, "a tensor"))
        offset += 16 * rank + 16
        match entry:
            case (int(key), int(storage), _) if storage in storages:
                # torch reads no axes as a scalar, where there is an element to read.
                empty = not rank and not storages[storage].blob.size
                sizes, strides = ((0,), (1,)) if empty else (numbers[:rank], numbers[rank:-1])
                tensors[key] = storages[storage].view(numbers[-1], sizes, strides)
            case (int(key), None, Record(name)):
                tensors[key] = empty_tensor(name, builder.blob)
            case _:
                raise damaged("a tensor has no storage")
    return tensors


def read(file: Blob) -> Contents:
    def resolve(reference: Any) -> Any:
        match reference:
            case str() | int():
                return known.get(str(reference)) or Unreadable(damaged("its data is missing").args[0])
            case (cls, source_file, text):
                return class_with_source(builder.sources, cls, source_file, text)
        return Record("persistent_id", (reference,))

    builder = Rebuilder(_member(file, "pickle"), VOCABULARY, resolve)
    tables = [builder.sibling(_member(file, name)) for name in ("storages", "tensors")]
    storages = _storages(tables[0])
    known = {str(key): storage.bare() for key, storage in storages.items()}
    known |= {str(key): tensor for key, tensor in _tensors(tables[1], storages).items()}
    builder.globals |= tables[0].globals | tables[1].globals
    return builder.contents("torch tar", builder.load()[0], "1000")
