"""One model in several files: shards with an index, shards without, split GGUF."""

import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from readers import limits
from readers.blobs.blob import Blob, Context
from readers.contents import Contents
from readers.errors import InputError, blame, damaged
from readers.json_text import parse_json
from readers.text import listed
from readers.tree import TENSOR_TYPES, children, is_mapping

SHARD = re.compile(r"-(\d+)-of-(\d+)(?=\.[^/]*$|$)")
_RANK = re.compile(r"(?<=consolidated\.)\d\d(?=\.)|(?<=mp_rank_)\d\d+|(?<=tp_rank_)\d\d+")


def is_index(file: Blob) -> bool:
    def text(nbytes: int) -> bytes:
        return file.read(0, nbytes).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")

    if file.read(5, 3) == bytes(3) or not text(64).startswith(b"{"):
        return False
    return b'"weight_map"' in text(limits.HEADER_BYTES)


def inside_folder(name: Any) -> str:
    """A file name from an index, which may not lead out of the index's folder."""
    if isinstance(name, str) and name and "\0" not in name:
        path = PureWindowsPath(name)  # knows both kinds of slash, and drives
        if not path.anchor and ".." not in path.parts:
            return str(PurePosixPath(*path.parts))
    raise InputError(f"it names {name!r}, which is not a file inside its own folder; correct or replace it")


def sibling_names(name: str) -> list[str]:
    """All the shards of the set that this one's name says it belongs to."""
    found = SHARD.search(name)
    if not found or len(found[2]) > 6:
        return [name]
    start, end = name[: found.start(1)], name[found.end(1) :]
    return [f"{start}{number:0{len(found[1])}}{end}" for number in range(1, int(found[2]) + 1)] or [name]


def missing(names: list[str]) -> InputError:
    return InputError(f"missing shard: {listed(names)}; download it into the same folder")


def merge(parts: Iterable[tuple[str, Contents]], places: dict[str, str] | None = None) -> Contents:
    """Where an index gives a tensor's shard, a copy in another shard is passed over."""
    whole, count = Contents("", {}, flat=True), 0
    for shard, part in parts:
        count += 1
        if not is_mapping(part.root):
            raise InputError(f"the shard {shard} is not a state dict; convert it alone")
        for name, value in children(part.root):
            if name in whole.root and places and name in places:
                if places[name] != shard:
                    continue
            elif name in whole.root:
                raise InputError(f"{shard} has it too, so these are not shards of one model", tensor=name)
            whole.root[name] = value
            whole.flat &= isinstance(value, TENSOR_TYPES)
        limits.check(len(whole.root), limits.TENSORS, "tensors")
        whole.format, whole.version = f"{part.format}, {count} shards", part.version
        whole.reader = part.reader
        whole.metadata = part.metadata | whole.metadata
        whole.globals |= part.globals
    return whole


def weight_map(index: Blob) -> dict[str, str]:
    limits.check(index.size, limits.HEADER_BYTES, "bytes in a shard index")
    parsed = parse_json(index.read(0, index.size), "the shard index")
    given = parsed.get("weight_map") if isinstance(parsed, dict) else None
    if not isinstance(given, dict) or not given or not all(type(shard) is str for shard in given.values()):
        raise damaged("the shard index has no weight_map from tensor names to file names")
    names = {shard: inside_folder(shard) for shard in set(given.values())}
    return {name: names[shard] for name, shard in given.items()}


def read_index(index: Blob, sibling: Callable[[str], Blob | None], read: Callable[[Blob], Contents]) -> Contents:
    with blame(index.name):
        places = weight_map(index)
        files = {shard: sibling(shard) for shard in sorted(set(places.values()))}
        if absent := [shard for shard, file in files.items() if file is None]:
            raise missing(absent)
        whole = merge(((shard, read(file)) for shard, file in files.items() if file), places)
        for name, shard in places.items():
            if name not in whole.root:
                raise InputError(f"the index puts it in {shard}, which lacks it; download both again", tensor=name)
        return whole


def warn_if_partial(session: Context, shown: str, name: str, neighbours: Iterable[str]) -> None:
    """Warn of a file that is one shard, or one rank's slice, of a larger model."""
    if len(shards := sibling_names(name)) > 1:
        session.warn(f"{shown} is one shard of {len(shards)}; give the folder or its index for the whole model")
    elif _RANK.search(name):
        ranks = {other for other in neighbours if _RANK.sub("#", other) == _RANK.sub("#", name)}
        if len(ranks) > 1 or any(int(rank) for rank in _RANK.findall(name)):
            session.warn(
                f"{shown} is one rank's slice of a model that was saved in parallel, not the whole model; "
                "merge the ranks with the framework that saved them"
            )
