"""torch.distributed.checkpoint: a folder whose `.metadata` pickle says where each chunk of each tensor is.

Every chunk is a whole torch.save zip at some offset of a `.distcp` file. With SerializationFormat.SAFETENSORS,
the tensors of a file all have one offset, where a safetensors file starts that holds them by name.
"""

from typing import Any

from readers import limits
from readers.blobs.blob import Blob
from readers.blobs.remote.places import Place
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import InputError, blame, damaged
from readers.formats import safetensors_file
from readers.opening import slices
from readers.opening.detect import read_blob
from readers.opening.shards import inside_folder, missing
from readers.pickles.rebuild import Rebuilder
from readers.pickles.vocabulary import VOCABULARY
from readers.tensors.tensor import Shape, checked_sizes
from readers.tree import Record


def metadata_files(folder: Place) -> list[Place]:
    whole = folder / ".metadata"
    return [whole] if whole.is_file() else sorted(folder.glob("__*.metadata"))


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


class _Chunks:
    """Reads the chunk at each place that the metadata gives."""

    def __init__(self, folder: Place, session: Session) -> None:
        self._folder = folder
        self._session = session
        self._bundles: dict[tuple[Blob, int], tuple[Contents, dict[str, Shape]]] = {}
        self.globals: dict[str, bool] = {}

    def read(self, name: str, corner: Shape, place: Any) -> Any:
        match place:
            case Record(state={"relative_path": file_name, "offset": int(offset), "length": int(length), **rest}):
                if rest.get("transform_descriptors"):
                    raise InputError("its chunks are compressed, which is not read; use torch's dcp_to_torch_save")
                if not (path := self._folder / inside_folder(file_name)).exists():
                    raise missing([file_name])
                with blame(str(path), name):
                    return self._at(self._session.open(path, in_parts=True), offset, length, name, corner)
        raise damaged("a chunk has no place")

    def _at(self, file: Blob, offset: int, length: int, name: str, corner: Shape) -> Any:
        if (file, offset) not in self._bundles:
            rest = file.window(offset, max(0, file.size - offset), "a chunk")
            if not safetensors_file.probe(rest):
                blob = file.window(offset, length, "a chunk")
                part = read_blob(blob)
                self._session.archives.pop(blob, None)
                self.globals |= part.globals
                return part.root
            bundle = safetensors_file.read(rest)
            self._bundles[file, offset] = bundle, slices.corners(bundle)
        bundle, corners = self._bundles[file, offset]
        if name not in bundle.root or corners.get(name, corner) != corner:
            raise damaged(f"its chunk at {list(corner)} is not in the file that should hold it")
        return bundle.root[name]


def read(folder: Place, session: Session) -> Contents:
    whole = Contents("torch.distributed.checkpoint", None)
    described: dict[Any, Any] = {}
    paths: dict[Any, Any] = {}
    chunks: dict[str, list[slices.Slice]] = {}
    files = _Chunks(folder, session)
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
                        corner = checked_sizes(rest.get("offset") or ())
                        chunks.setdefault(name, []).append((corner, files.read(name, corner, place)))
        ordinary = ("torch.distributed.checkpoint.", "pathlib.")
        whole.globals |= {name: known or name.startswith(ordinary) for name, known in builder.globals.items()}
    whole.globals |= files.globals
    flat: dict[str, Any] = {}
    for name, entry in described.items():
        with blame(tensor=str(name)):
            if type(name) is not str or name not in chunks:
                raise damaged("it has no chunks")
            match entry:
                case Record(state={"size": size}):
                    flat[name] = slices.joined(chunks[name], checked_sizes(size))
                case _:
                    flat[name] = chunks[name][0][1]
    whole.root = _nest(flat, paths)
    return whole
