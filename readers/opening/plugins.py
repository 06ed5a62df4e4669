"""Readers from other packages. They are looked up only when no built-in reader matches."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from readers.blobs.blob import Blob
from readers.contents import Contents, Reader, by_name
from readers.errors import ConvertError, InputError
from readers.tensors.tensor import Source, TensorStorage, checked_sizes

GROUP = "ckpt_convert.readers.v1"


@functools.cache
def _installed() -> dict[str, Reader | Exception]:
    from importlib.metadata import entry_points

    found: dict[str, Reader | Exception] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            loaded = entry.load()
            found[entry.name] = loaded() if isinstance(loaded, type) else loaded
        except (Exception, SystemExit) as error:
            found[entry.name] = Exception(repr(error))
    return found


def names() -> list[str]:
    return [f"plugin {name}" for name in _installed()]


def matching(file: Blob) -> str | None:
    for name, reader in _installed().items():
        try:
            if isinstance(reader, Exception):
                raise reader
            if reader.probe(file):
                return name
        except Exception as error:
            file.session.warn(f"the reader plugin '{name}' is broken and was skipped: {error}")
    return None


@contextmanager
def _owned_by(name: str) -> Iterator[None]:
    try:
        yield
    except ConvertError:
        raise
    except Exception as error:
        raise InputError(f"the reader plugin '{name}' failed ({error!r}); check the file and the plugin") from error


@dataclass(frozen=True)
class _PluginSource:
    plugin: str
    source: Source

    def read_into(self, start: int, out: memoryview) -> None:
        with _owned_by(self.plugin):
            self.source.read_into(start, out)


def read(name: str, file: Blob) -> Contents:
    reader = _installed()[name]
    assert not isinstance(reader, Exception)
    with _owned_by(name):
        found = reader.read(file)
        if isinstance(found, Contents):
            return found
        tensors: list[TensorStorage] = [
            replace(tensor, shape=checked_sizes(tensor.shape), source=_PluginSource(name, tensor.source))
            for tensor in found
        ]
    return Contents(f"{name} (plugin)", by_name(tensors), flat=True)
