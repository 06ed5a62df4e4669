"""From what the user typed to contents: a file, a shard index, a folder or ARCHIVE@MEMBER."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from readers.blobs.blob import Blob
from readers.blobs.files import unreadable
from readers.blobs.remote import places
from readers.blobs.remote.places import Place, RemotePath
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import InputError, blame
from readers.formats import plain_pickle
from readers.opening import detect, distributed, shards, unzipped
from readers.text import program, quoted

# Suffixes only pick a folder's candidates. What a file is, its content decides.
WEIGHTS = re.compile(
    r"\.(safetensors|sft|gguf|pth?|ckpt|bin|pkl|pickle|jit|th|nemo|pth\.tar|tar|tgz|tar\.gz|zip|pyth|torchscript)$",
    re.IGNORECASE,
)
# The names that transformers and diffusers load, in their order of preference.
_USUAL = re.compile(
    r"(?P<stem>model|diffusion_pytorch_model|pytorch_model|adapter_model)"
    r"(?P<variant>\.\w+)?(-\d+-of-\d+)?(?P<shard_variant>\.\w+)?"
    r"\.(?P<suffix>safetensors|bin)(\.index(?P<index_variant>\.\w+)?\.json)?"
)
INDEX = re.compile(r"\.index(\.\w+)?\.json$", re.IGNORECASE)


def split_member(source: str, session: Session) -> tuple[Place, str | None]:
    """A path that exists as typed wins over reading an `@` in it."""
    if isinstance(place := session.locate(source), RemotePath):
        return place.split_member()
    if not os.path.lexists(source):
        for at in reversed([found.start() for found in re.finditer("@", source)]):
            if os.path.isfile(source[:at]):
                return Path(source[:at]), source[at + 1 :]
    return Path(source), None


def stem_of(name: str) -> str:
    """`model.safetensors.index.fp16.json` and `model-00001-of-00002.fp16.bin` both give `model.fp16`."""
    variant = ""
    if index := INDEX.search(name):
        name, variant = name[: index.start()], index[1] or ""
    name = shards.SHARD.sub("", shards.SLICED.sub("", name))
    stem = WEIGHTS.sub("", name) if WEIGHTS.search(name) else Path(name).stem
    return (stem + variant) or name


def listing(folder: Place) -> list[Place]:
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        raise unreadable(str(folder), error) from None


def models_in(folder: Place) -> list[Place]:
    """One path for each model directly in a folder: a set of shards counts once, by its index if it has one."""
    files = [path for path in listing(folder) if not path.name.startswith(".") and not places.is_dir(path)]
    found = [path for path in files if INDEX.search(path.name)]
    sets = {shards.set_name(shard) for index in found for shard in indexed_names(index)}
    if unzipped.is_at(folder):
        sets.add("constants.pkl")
    for path in files:
        if WEIGHTS.search(path.name) and shards.set_name(path.name) not in sets:
            found.append(path)
            sets.add(shards.set_name(path.name))
    return found


def _names_beside(path: Place) -> Iterator[str]:
    """Lazy, so that only a shard costs a listing."""
    if places.can_list(path):
        yield from (near.name for near in path.parent.glob("*") if places.exists(near))
    else:
        yield from shards.found_by_asking(path.name, lambda name: path.with_name(name).is_file())


def _is_unzipped(path: Place) -> bool:
    return path.name == unzipped.PICKLE and unzipped.is_at(path.parent)


def files_of(model: Place) -> list[Place]:
    """Every file of the model that a path from `models_in` stands for, with any that it lacks."""
    if _is_unzipped(model):
        return unzipped.files_in(model.parent)
    if not INDEX.search(model.name):
        return [model.with_name(name) for name in shards.sibling_names(model.name, _names_beside(model))]
    names = indexed_names(model)
    sets = set(map(shards.set_name, names))
    names.update(name for name in _names_beside(model) if shards.set_name(name) in sets)
    return [model.parent / name for name in sorted({model.name, *names})]


def indexed_names(index: Place) -> set[str]:
    try:
        with Session() as session:
            return set(shards.weight_map(session.open(index)).values())
    except InputError:
        # It still stands for the shards of its name, and reading it as their model will give the reason.
        stem = glob.escape(index.name.partition(".")[0])
        return {path.name for path in index.parent.glob(f"{stem}*-of-*")}


def _preference(path: Place) -> tuple[bool, bool, bool]:
    """Sorts first what the libraries would load: no variant such as `fp16`, no adapter, and safetensors."""
    found = _USUAL.fullmatch(path.name)
    assert found
    is_variant = any(found.group("variant", "shard_variant", "index_variant"))
    return is_variant, found["stem"] == "adapter_model", found["suffix"] != "safetensors"


def model_of(folder: Place) -> Place:
    """The one model that a folder stands for."""
    models = models_in(folder)
    if usual := [path for path in models if _USUAL.fullmatch(path.name)]:
        best = min(map(_preference, usual))
        models = [path for path in usual if _preference(path) == best]
        fp16 = [path for path in models if ".fp16" in path.name]
        models = fp16 if len(models) > 1 and fp16 else models
    if len(models) == 1:
        return models[0]
    if not models:
        # Unzipping into a new folder leaves the checkpoint one level down.
        if len(inside := [path for path in listing(folder) if unzipped.is_at(path)]) == 1:
            return inside[0] / unzipped.PICKLE
        raise InputError(f"the folder holds no checkpoint; name a file, or use `{program()} batch` for subfolders")
    raise InputError(
        f"the folder holds {len(models)} checkpoints; use `{program()} batch`, or name one of them:",
        choices=[quoted(str(path)) for path in models],
    )


def pipeline_folders(source: Place) -> list[Place]:
    """The component folders of a diffusers pipeline, the diffusion model first; none for anything else."""
    if not places.is_dir(source):
        return []
    mains = [source / name for name in ("unet", "transformer") if places.is_dir(source / name)]
    has_config = any((folder / "config.json").exists() for folder in mains) or (source / "model_index.json").exists()
    has_usual_name = any(any(folder.glob("diffusion_pytorch_model*")) for folder in mains)
    if not mains or not (has_config or has_usual_name):
        return []
    others = [path for path in listing(source) if path.name == "vae" or path.name.startswith("text_encoder")]
    return [mains[0], *(path for path in others if path.is_dir())]


def _neighbours(path: Place) -> Iterator[str]:
    for near in (*path.parent.glob("*"), *path.parent.parent.glob(f"*/{glob.escape(path.name)}")):
        yield f"{near.parent.name}/{near.name}"


def _read_set(path: Place, session: Session) -> Contents:
    def read(name: str) -> Contents:
        return detect.read_blob(session.open(path.with_name(name), in_parts=True))

    return shards.read_set(session, path.name, set(_names_beside(path)), read)


def read_file(path: Place, session: Session, whole_set: bool = False) -> Contents:
    """`whole_set` reads a shard's siblings with it."""
    file = session.open(path, in_parts=True)
    if shards.is_index(file):

        def sibling(name: str) -> Blob | None:
            return session.open(path.parent / name, in_parts=True) if places.exists(path.parent / name) else None

        return shards.read_index(session.open(path), sibling, detect.read_blob, _names_beside(path))
    if _is_unzipped(path) and detect.reader_for(file) is plain_pickle:
        with blame(file.name):
            return unzipped.read(path.parent, session)
    if whole_set and shards.is_one_of_a_set(path.name, _names_beside(path)):
        contents = _read_set(path, session)
    else:
        contents = detect.read_blob(file)
        parts = contents.declared_files
        if parts < 2:
            near = path.absolute()
            return shards.alone(session, contents, str(path), f"{near.parent.name}/{near.name}", _neighbours(near))
        if len(shards.sibling_names(path.name)) != parts:
            raise InputError(f"one of {parts} parts of a split GGUF; name them NAME-00001-of-{parts:05}.gguf and so on")
        contents = _read_set(path, session)
    expected = contents.metadata.get("split.tensors.count")
    if type(expected) is int and expected != len(contents.root):
        raise InputError(f"its parts hold {len(contents.root)} tensors, not {expected}; download them all again")
    return contents


def read_path(source: str, session: Session, whole_set: bool = False) -> Contents:
    path, member = split_member(source, session)
    with blame(source):
        if member is not None:
            file = session.open(path, in_parts=True)
            return detect.read_member(file, *detect.find_member(file, member))
        if path.name == ".metadata" or path.suffix == ".distcp":
            path = path.parent if distributed.metadata_files(path.parent) else path
        if not places.is_dir(path):
            return read_file(path, session, whole_set)
        if distributed.metadata_files(path):
            return distributed.read(path, session)
        if any(path.glob("*.distcp")):
            raise InputError("a distributed checkpoint without its hidden .metadata file; copy that in too")
        return read_file(model_of(path), session, whole_set=True)


def pickle_at(source: str, session: Session) -> tuple[Blob, int]:
    path, member = split_member(source, session)
    with blame(source):
        if places.is_dir(path):
            path = (distributed.metadata_files(path) or [model_of(path)])[0]
        file: Blob = session.open(path, in_parts=True)
        if member is not None:
            members, name, _ = detect.find_member(file, member, first=True)
            file = members[name]
        elif shards.is_index(file):
            names = sorted(set(shards.weight_map(file).values()))
            session.warn(f"showing the pickle of {names[0]}, the first of {len(names)} shards")
            if not places.exists(path.parent / names[0]):
                raise shards.missing(names[:1])
            file = session.open(path.parent / names[0], in_parts=True)
        return detect.find_pickle(file)
