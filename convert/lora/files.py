"""Finding a LoRA's weights and its configuration."""

import os

from convert.lora.config import CONFIG_FILE, HEADER_KEY, Config
from readers import limits
from readers.blobs.remote import places
from readers.blobs.session import Session
from readers.errors import blame
from readers.metadata import Metadata

_PEFT_FILES = ("adapter_model.safetensors", "adapter_model.bin")


def weights_path(source: str, session: Session) -> str:
    """A PEFT folder may hold its base model too."""
    folder = session.locate(source)
    names = _PEFT_FILES if places.is_dir(folder) else ()
    return next((str(folder / name) for name in names if places.is_file(folder / name)), source)


def name_of(source: str) -> str:
    """With nothing of the folders that it lies in."""
    return os.path.basename(os.path.abspath(source))


def header_config(metadata: Metadata) -> Config | None:
    text = metadata.get(HEADER_KEY)
    return Config.parse(text, f"its {HEADER_KEY}") if isinstance(text, str) else None


def config_of(source: str, metadata: Metadata, is_pefts: bool, session: Session) -> Config | None:
    """`is_pefts` says that the keys are PEFT's. Any other LoRA may just share a folder with one of PEFT's."""
    with blame(source):
        if config := header_config(metadata):
            return config
    place = session.locate(source)
    is_folder = places.is_dir(place)
    path = (place if is_folder else place.parent) / CONFIG_FILE
    if not (is_folder or is_pefts or place.name in _PEFT_FILES) or not path.is_file():
        return None
    file = session.open(path)
    with blame(file.name):
        limits.check(file.size, limits.HEADER_BYTES, "bytes in a header")
        return Config.parse(file.read(0, file.size), "the configuration")
