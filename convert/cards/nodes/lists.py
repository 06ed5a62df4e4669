"""The files that ComfyUI lists. A workflow may come from a stranger, so only these names ever become paths."""

import os
from collections.abc import Collection
from typing import NamedTuple

import folder_paths

from .command import CkptConvertError

_GGUF_LISTS = {"diffusion_models": "unet_gguf", "text_encoders": "clip_gguf"}  # ComfyUI-GGUF's, of the same folders


class Listed(NamedTuple):
    folder: str
    name: str

    @property
    def path(self) -> str:
        return str(os.path.abspath(folder_paths.get_full_path_or_raise(self.folder, self.name)))


def files_in(folder: str) -> dict[str, Listed]:
    keys = [key for key in (folder, _GGUF_LISTS.get(folder)) if key in folder_paths.folder_names_and_paths]
    return {name: Listed(folder, name) for key in keys for name in folder_paths.get_filename_list(key)}


def models_in(*folders: str) -> dict[str, Listed]:
    """By their folder and name."""
    return {f"{folder}/{name}": file for folder in folders for name, file in sorted(files_in(folder).items())}


def one_of(choices: Collection[str], given: object, title: str) -> str:
    """ComfyUI checks this too, but not for a value that another node gives."""
    if isinstance(given, str) and given in choices:
        return given
    raise CkptConvertError(f"{given!r} is not in the list of this node's {title}; choose one that is")


def state_of(path: str | os.PathLike[str]) -> list[int]:
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns]


def size_text(nbytes: int) -> str:
    return f"{nbytes / 1e9:.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:.1f} MB"
