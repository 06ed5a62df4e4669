"""Choosing a reader by content, through any archives that only wrap a checkpoint."""

import fnmatch
from collections.abc import Mapping
from dataclasses import replace

from readers.blobs import archives, inflate
from readers.blobs.blob import Blob
from readers.contents import Contents, Reader
from readers.errors import InputError, blame
from readers.formats import gguf_file, plain_pickle, safetensors_file, torch_legacy, torch_tar, torch_zip
from readers.limits import LimitError
from readers.opening import diagnose, plugins, shards, unzipped
from readers.text import program, quoted
from readers.tree import Tree

# safetensors goes first: its length field can look like any other format's signature.
READERS: dict[str, Reader] = {
    "safetensors": safetensors_file,
    "torch zip": torch_zip,
    "torch legacy": torch_legacy,
    "torch tar": torch_tar,
    "GGUF": gguf_file,
    "pickle": plain_pickle,
}
_PICKLE_FINDERS = (torch_zip, torch_legacy, torch_tar, plain_pickle)


def reader_for(file: Blob) -> Reader | None:
    return next((reader for reader in READERS.values() if reader.probe(file)), None)


def read_blob(file: Blob) -> Contents:
    with blame(file.name):
        if reader := reader_for(file):
            contents = reader.read(file)
            assert isinstance(contents, Contents)
            return replace(contents, reader=reader)
        if inflate.is_compressed(file):
            with file.session.nested():
                return read_blob(inflate.inflate_whole(file))
        with file.session.nested():
            if (members := archives.members_of(file)) and (inner := _only_checkpoint(file, members)):
                return inner[1]
        if plugin := plugins.matching(file):
            return plugins.read(plugin, file)
        if fault := diagnose.known_fault(file):
            raise fault
        if plain_pickle.has_no_signature(file):
            return plain_pickle.read(file)
        raise diagnose.unknown(file, [*READERS, "zip, tar and gzip wrappers", *plugins.names()])


def _member(archive: Blob, members: Mapping[str, Blob], name: str) -> Blob:
    return members[name].renamed(f"{archive.name}@{name}")


def _checkpoint_names(members: Mapping[str, Blob]) -> list[str]:
    def is_checkpoint(blob: Blob) -> bool:
        try:
            return reader_for(blob) is not None or (inflate.is_compressed(blob) and ".tar" in name)
        except LimitError:
            raise
        except InputError:
            return True  # a damaged one, whose reader will say so

    names, roots = [], unzipped.roots_in(members)
    for name in members:
        if any(unzipped.is_part(name, root) and name != root + unzipped.PICKLE for root in roots):
            continue
        if not name.rpartition("/")[2].startswith("._") and is_checkpoint(members[name]):
            names.append(name)
    return names


def read_member(archive: Blob, members: Mapping[str, Blob], name: str, whole_set: bool = False) -> Contents:
    """`whole_set` reads a shard's siblings with it."""
    folder = name[: name.rfind("/") + 1]

    def sibling(shard: str) -> Blob | None:
        return _member(archive, members, folder + shard) if folder + shard in members else None

    if shards.is_index(members[name]):
        beside = (other.removeprefix(folder) for other in members if other.startswith(folder))
        return shards.read_index(_member(archive, members, name), sibling, read_blob, beside)
    if name == folder + unzipped.PICKLE and folder in unzipped.roots_in(members):
        with blame(f"{archive.name}@{name}"):
            contents = unzipped.read_members(members, folder)
    elif whole_set and shards.is_one_of_a_set(name, members):
        contents = shards.read_set(archive.session, name, members, lambda n: read_blob(_member(archive, members, n)))
    else:
        contents = read_blob(_member(archive, members, name))
        contents = shards.alone(archive.session, contents, f"{archive.name}@{name}", name, members)
    return replace(contents, format=f"{contents.format} in an archive ({name})")


def _model_names(members: Mapping[str, Blob]) -> list[str]:
    """One member for each model: a set of shards counts once, by its index if it has one."""
    names = [name for name in members if name.endswith(".index.json") and shards.is_index(members[name])]
    sets: set[str] = set()
    for index in names:
        folder = index[: index.rfind("/") + 1]
        try:
            sets.update(shards.set_name(folder + shard) for shard in set(shards.weight_map(members[index]).values()))
        except InputError:
            return names  # reading it will give the reason
    for name in _checkpoint_names(members):
        if shards.set_name(name) not in sets:
            sets.add(shards.set_name(name))
            names.append(name)
    return names


def _only_checkpoint(archive: Blob, members: Mapping[str, Blob]) -> tuple[str, Contents] | None:
    names = _model_names(members)
    found: list[tuple[str, Contents | None]] = []
    for name in names:
        try:
            contents = read_member(archive, members, name, whole_set=True)
        except InputError:
            if len(names) == 1:
                raise
            found.append((name, None))
            continue
        # Training arguments and vocabularies are pickles too.
        if len(names) == 1 or Tree(contents.root).holds_tensors(contents.root):
            found.append((name, contents))
    if len(found) > 1:
        choices = [quoted(f"{archive.name}@{shards.set_name(name)}") for name, _ in found]
        raise InputError(f"the archive holds {len(found)} checkpoints; name one of them:", choices=choices)
    if not found:
        return None
    name, only = found[0]
    return name, only or read_member(archive, members, name, whole_set=True)


def unwrapped(file: Blob) -> Blob:
    return inflate.inflate_whole(file) if inflate.is_compressed(file) else file


def find_member(file: Blob, pattern: str, first: bool = False) -> tuple[Mapping[str, Blob], str, bool]:
    """The member that `ARCHIVE@pattern` means, and whether it stands for its set of shards, as a glob over them does.

    Of several matches, `first` takes the first.
    """
    members = archives.members_of(unwrapped(file))
    if members is None:
        raise InputError(f"not a zip or tar archive, so it has no member '{pattern}'")
    if pattern not in members:
        pattern = pattern.replace("\\", "/").removeprefix("./")
    names = [pattern] if pattern in members else [n for n in members if fnmatch.fnmatchcase(n, pattern)]
    if len(names) > 1 and not first:
        names = _checkpoint_names({name: members[name] for name in names}) or names
    is_set = len(names) > 1 and len(set(map(shards.set_name, names))) == 1
    if len(names) == 1 or is_set or (names and first):
        return members, names[0], is_set
    choices = [quoted(f"{file.name}@{name}") for name in names or members]
    count = f"{len(names)} members match" if names else "no member matches"
    raise InputError(f"{count} '{pattern}'; name one of these:", choices=choices)


def find_pickle(file: Blob) -> tuple[Blob, int]:
    """Where a file's main pickle starts, found without reading it."""
    file = unwrapped(file)
    reader = reader_for(file)
    for finder in _PICKLE_FINDERS:
        if reader is finder:
            found: tuple[Blob, int] = finder.find_pickle(file)
            return found
    if reader:
        raise InputError(f"this format holds no pickle, and so no code; use `{program()} inspect`")
    if (members := archives.members_of(file)) and (names := _checkpoint_names(members)):
        with file.session.nested():
            inner = (names[0], None) if len(names) == 1 else _only_checkpoint(file, members)
            return find_pickle(members[inner[0] if inner else names[0]])
    if fault := diagnose.known_fault(file):
        raise fault
    return file, 0
