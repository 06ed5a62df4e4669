"""torch.distributed.checkpoint: a folder whose `.metadata` pickle says where each chunk of each tensor is.

Every chunk is a whole torch.save zip at some offset of a `.distcp` file.
"""

import math
from pathlib import Path
from typing import Any

from readers import limits
from readers.blobs.blob import Blob
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import InputError, blame, damaged
from readers.opening.detect import read_blob
from readers.opening.shards import inside_folder, missing
from readers.pickles.rebuild import Rebuilder
from readers.pickles.vocabulary import VOCABULARY
from readers.tensors.strided import Mosaic
from readers.tensors.tensor import Shape, Source, TensorStorage, checked_sizes
from readers.tree import Record, Unreadable

CHUNKS_COMPARED = 5000


def metadata_files(folder: Path) -> list[Path]:
    whole = folder / ".metadata"
    return [whole] if whole.is_file() else sorted(folder.glob("__*.metadata"))


def _tensor(shape: Shape, chunks: dict[Shape, Any]) -> Any:
    pieces: list[tuple[Shape, Shape, Source]] = []
    for corner, chunk in chunks.items():
        if not isinstance(chunk, TensorStorage):
            return chunk if isinstance(chunk, Unreadable) else Unreadable("one of its chunks is no tensor")
        if not len(corner) == len(chunk.shape) == len(shape):
            raise damaged("a chunk has the wrong number of axes")
        if chunk.count and any(at + size > end for at, size, end in zip(corner, chunk.shape, shape, strict=True)):
            raise damaged("a chunk lies outside the tensor")
        if chunk.count:
            pieces.append((corner, chunk.shape, chunk.source))
    dtypes = {chunk.dtype for chunk in chunks.values()}
    if len(dtypes) != 1 or sum(math.prod(size) for _, size, _ in pieces) != math.prod(shape):
        raise InputError("its chunks do not cover it; copy the files of every rank into the folder")
    (dtype,) = dtypes
    if len(pieces) <= 1:
        return TensorStorage("", dtype, shape, pieces[0][2] if pieces else next(iter(chunks.values())).source)
    limits.check(len(pieces), CHUNKS_COMPARED, "chunks in one tensor")
    mosaic = Mosaic(dtype, shape, pieces)
    if mosaic.overlaps() or dtype.block > 1:
        raise damaged("its chunks overlap")
    return TensorStorage("", dtype, shape, mosaic)


def _nest(flat: dict[str, Any], paths: dict[Any, Any]) -> Any:
    """Undo the flattening. A number in a path is a position in a list."""
    root: dict[Any, Any] = {}
    made = {id(root)}
    for name, value in flat.items():
        path = paths.get(name)
        if type(path) is not tuple or not path or not all(type(step) in (str, int) for step in path):
            path = (name,)
        limits.check(len(path), limits.TUPLE_NESTING, "levels of nesting")
        node = root
        for step in path[:-1]:
            if step not in node:
                node[step] = {}
                made.add(id(node[step]))
            node = node[step]
            if id(node) not in made:
                raise damaged(f"'{name}' lies inside another value")
        if node.setdefault(path[-1], value) is not value:
            raise damaged(f"'{name}' has another value's place")

    def with_lists(node: Any) -> Any:
        if id(node) not in made:
            return node
        if node and set(node) == set(range(len(node))):
            return [with_lists(node[index]) for index in range(len(node))]
        return {key: with_lists(value) for key, value in node.items()}

    return with_lists(root)


def _chunk(folder: Path, session: Session, place: Any) -> Blob:
    match place:
        case Record(state={"relative_path": name, "offset": int(offset), "length": int(length), **rest}):
            if rest.get("transform_descriptors"):
                raise InputError("its chunks are compressed, which is not read; use torch's dcp_to_torch_save")
            if not (path := folder / inside_folder(name)).exists():
                raise missing([name])
            with blame(str(path)):
                return session.open(path).window(offset, length, "a chunk")
    raise damaged("a chunk has no place")


def read(folder: Path, session: Session) -> Contents:
    whole = Contents("torch.distributed.checkpoint", None)
    described: dict[Any, Any] = {}
    paths: dict[Any, Any] = {}
    chunks: dict[str, dict[Shape, Any]] = {}
    for file in map(session.open, metadata_files(folder)):
        builder = Rebuilder(file, VOCABULARY)
        with blame(file.name):
            match builder.load()[0]:
                case Record(state={"state_dict_metadata": dict(entries), "storage_data": dict(places), **rest}):
                    described |= entries
                    paths |= saved if isinstance(saved := rest.get("planner_data"), dict) else {}
                case _:
                    raise damaged("it is not the metadata of a distributed checkpoint")
            for index, place in places.items():
                match index:
                    case Record(state={"fqn": str(name), **rest}):
                        blob = _chunk(folder, session, place)
                        with blame(blob.name, name):
                            part = read_blob(blob)
                        session.archives.pop(blob, None)
                        whole.globals |= part.globals
                        chunks.setdefault(name, {})[checked_sizes(rest.get("offset") or ())] = part.root
        ordinary = ("torch.distributed.checkpoint.", "pathlib.")
        whole.globals |= {name: known or name.startswith(ordinary) for name, known in builder.globals.items()}
    flat = {}
    for name, entry in described.items():
        with blame(tensor=str(name)):
            if type(name) is not str or name not in chunks:
                raise damaged("it has no chunks")
            match entry:
                case Record(state={"size": size}):
                    flat[name] = _tensor(checked_sizes(size), chunks[name])
                case _:
                    flat[name] = next(iter(chunks[name].values()))
    whole.root = _nest(flat, paths)
    return whole
