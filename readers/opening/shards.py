"""One model in several files: shards with an index, shards without, split GGUF."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from readers import limits
from readers.blobs.blob import Blob, Context
from readers.contents import Contents
from readers.errors import InputError, blame, damaged
from readers.json_text import parse_json
from readers.opening import slices
from readers.tensors.tensor import Shape, TensorStorage
from readers.text import counted, listed
from readers.tree import TENSOR_TYPES, children, is_mapping

SHARD = re.compile(r"-(\d+)-of-(\d+)(?=\.[^/]*$|$)")
# torch.distributed.checkpoint's safetensors writer puts the rank, from 1, before a shard's name.
SLICED = re.compile(r"(?<![^/])shard-(\d{1,6})-(?=model-\d+-of-\d+\.[^/]*$)")
_RANK = re.compile(r"(?<=consolidated\.)\d\d(?=\.)|(?<=mp_rank_)\d\d+|(?<=tp_rank_)\d\d+")
_EVERY_RANK = "give the folder with the files of every rank for the whole model"
_IS_SLICE = f"is one rank's slice of a distributed checkpoint; {_EVERY_RANK}"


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


def set_name(name: str) -> str:
    """What the names of all the files of one set have in common, as a glob."""
    return SHARD.sub(r"-*-of-\2", SLICED.sub("shard-*-", name))


def _number(name: str) -> int:
    found = SHARD.search(name)
    assert found
    return int(found[1][:20])


def _numbered(name: str, number: int) -> str:
    found = SHARD.search(name)
    assert found
    return f"{name[: found.start(1)]}{number:0{len(found[1])}}{name[found.end(1) :]}"


def _declared(name: str) -> int:
    """How many shards a name speaks of; none if it is no shard's."""
    found = SHARD.search(name)
    return int(found[2]) if found and len(found[2]) <= 6 else 0


def sibling_names(name: str, present: Iterable[str] = ()) -> list[str]:
    """The whole set of a shard: those of `present` that belong to it, and the names of any that are lacking.

    Sets "of N" run from 1 to N, from 0 to N - 1, or from 0 to N, so only the files can tell which.
    """
    if not (count := _declared(name)):
        return [name]
    own_set = set_name(name)
    found = {name, *(other for other in present if set_name(other) == own_set)}
    numbers = set(map(_number, found))
    first = 0 if 0 in numbers else 1
    lowest = min(found, key=_number)  # whose digits show the padding
    lacking = {_numbered(lowest, number) for number in range(first, first + count) if number not in numbers}
    return sorted(found | lacking, key=lambda each: (_number(each), each))


def found_by_asking(name: str, is_there: Callable[[str], bool]) -> Iterator[str]:
    """The shards of this one's set, where no folder can be listed. The search ends at the first gap."""
    if count := _declared(name):
        yield from filter(is_there, [_numbered(name, 0)])
        yield from itertools.takewhile(is_there, (_numbered(name, number) for number in range(1, count + 1)))


def _lies_inside(corners: dict[str, Shape]) -> bool:
    return any(map(any, corners.values()))


def missing(names: list[str]) -> InputError:
    return InputError(f"missing shard: {listed(names)}; download it into the same folder")


def merge(session: Context, parts: Iterable[tuple[str, Contents]], places: dict[str, str] | None = None) -> Contents:
    """Where an index gives a tensor's shard, a copy in another shard is passed over. Ranks' slices are joined."""
    whole, count = Contents("", {}, flat=True), 0
    sliced: dict[str, list[slices.Slice]] = {}
    for shard, part in parts:
        count += 1
        if not is_mapping(part.root):
            raise InputError(f"the shard {shard} is not a state dict; convert it alone")
        corners = slices.corners(part)
        if not SLICED.search(shard):
            if _lies_inside(corners):
                session.warn(f"{shard} {_IS_SLICE}")
            corners = {}
        for name, value in children(part.root):
            if name in whole.root and places and name in places:
                if places[name] != shard:
                    continue
            elif name in whole.root and not (name in corners and name in sliced):
                raise InputError(f"{shard} has it too, so these are not shards of one model", tensor=name)
            if name in corners:
                sliced.setdefault(name, []).append((corners[name], value))
            whole.root[name] = value
            whole.flat &= isinstance(value, TENSOR_TYPES)
        limits.check(len(whole.root), limits.TENSORS, "tensors")
        whole.format, whole.version = f"{part.format}, {count} shards", part.version
        whole.reader = part.reader
        whole.metadata = slices.unmarked(part).metadata | whole.metadata
        whole.globals |= part.globals
    for name, pieces in sliced.items():
        with blame(tensor=name):
            tensor = slices.joined(pieces)
        whole.root[name] = replace(tensor, name=name) if isinstance(tensor, TensorStorage) else tensor
    return whole


def _doubts(names: list[str], ranks: set[int]) -> Iterable[str]:
    """What may be lacking from a set that has every file which its names speak of."""
    count, numbers = _declared(names[0]), set(map(_number, names))
    if 0 in numbers and count not in numbers:
        last = _numbered(names[-1], count)
        yield f"the shards are numbered from zero, and some such sets end with {last}; if this one does, download it"
    if gaps := sorted(set(range(1, max(ranks, default=0))) - ranks):
        prefixes = listed(f"shard-{rank:05}" for rank in gaps)
        yield f"no file of {prefixes} is here, so the tensors that only such a rank saved are lacking; copy them in"
    elif len(ranks) == 1:
        yield f"{names[0]} is the only rank here; if there were others, its tensors are slices, so copy them in"


def read_set(session: Context, name: str, present: Collection[str], read: Callable[[str], Contents]) -> Contents:
    """A shard together with its siblings, where there is no index."""
    names = sibling_names(name, present)
    if absent := [shard for shard in names if shard not in present]:
        raise missing(absent)
    whole = merge(session, ((shard, read(shard)) for shard in names))
    ranks = {int(found[1]) for found in map(SLICED.search, names) if found}
    for doubt in _doubts(names, ranks):
        session.warn(doubt)
    return replace(whole, format=f"{whole.format} of {counted(len(ranks), 'rank')}") if ranks else whole


def is_one_of_a_set(name: str, present: Iterable[str]) -> bool:
    return bool(SLICED.search(name) and _declared(name)) or len(sibling_names(name, present)) > 1


def weight_map(index: Blob) -> dict[str, str]:
    limits.check(index.size, limits.HEADER_BYTES, "bytes in a shard index")
    parsed = parse_json(index.read(0, index.size), "the shard index")
    given = parsed.get("weight_map") if isinstance(parsed, dict) else None
    if not isinstance(given, dict) or not given or not all(type(shard) is str for shard in given.values()):
        raise damaged("the shard index has no weight_map from tensor names to file names")
    names = {shard: inside_folder(shard) for shard in set(given.values())}
    return {name: names[shard] for name, shard in given.items()}


def read_index(
    index: Blob, sibling: Callable[[str], Blob | None], read: Callable[[Blob], Contents], present: Iterable[str]
) -> Contents:
    """`present` names the files beside the index."""
    with blame(index.name):
        places = weight_map(index)
        files = {shard: sibling(shard) for shard in sorted(set(places.values()))}
        if absent := [shard for shard, file in files.items() if file is None]:
            raise missing(absent)
        whole = merge(index.session, ((shard, read(file)) for shard, file in files.items() if file), places)
        for name, shard in places.items():
            if name not in whole.root:
                raise InputError(f"the index puts it in {shard}, which lacks it; download both again", tensor=name)
        sets = set(map(set_name, files))
        if strays := sorted(name for name in present if set_name(name) in sets and name not in files):
            index.session.warn(
                f"{index.name} does not list {listed(strays)}, which is therefore not read; "
                "move the index away to take every shard"
            )
        return whole


def alone(session: Context, part: Contents, shown: str, name: str, neighbours: Iterable[str]) -> Contents:
    """A file that is read by itself, with a warning if it is one shard, or one rank's slice, of a larger model."""
    corners = slices.corners(part)
    if SLICED.search(name) or _lies_inside(corners):
        session.warn(f"{shown} {_IS_SLICE}")
        return part
    if corners and not SHARD.search(name):  # renamed, and the first slice has the same corners as a whole
        session.warn(f"{shown} is from a distributed checkpoint, and may be the first rank's slice; {_EVERY_RANK}")
        return part
    if len(shards := sibling_names(name, neighbours)) > 1:
        session.warn(f"{shown} is one shard of {len(shards)}; give the folder or its index for the whole model")
    elif _RANK.search(name):
        ranks = {other for other in neighbours if _RANK.sub("#", other) == _RANK.sub("#", name)}
        if len(ranks) > 1 or any(int(rank) for rank in _RANK.findall(name)):
            session.warn(
                f"{shown} is one rank's slice of a model that was saved in parallel, not the whole model; "
                "merge the ranks with the framework that saved them"
            )
    return slices.unmarked(part)
