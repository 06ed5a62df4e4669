"""Counting what a conversion reads and spills, and making small inputs behave as large ones."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from readers.blobs import buffer_pool
from readers.blobs.files import FileBlob
from readers.blobs.spill import Spill
from readers.tensors import boxes, scatter, strided, turned


@dataclass
class Traffic:
    input_bytes: int = 0
    spill_bytes_read: int = 0
    spill_bytes_written: int = 0
    reserved: int = 0
    calls: int = 0

    @property
    def work(self):
        return self.input_bytes + self.spill_bytes_read + self.spill_bytes_written + self.calls * boxes.GAP_BYTES


@contextmanager
def traffic():
    """Exact with one thread."""
    seen = Traffic()

    def counted(owner, method, field, size):
        real = getattr(owner, method)

        def wrapper(*arguments):
            seen.calls += 1
            setattr(seen, field, getattr(seen, field) + size(arguments[-1]))
            return real(*arguments)

        patch.setattr(owner, method, wrapper)

    with pytest.MonkeyPatch.context() as patch:
        counted(FileBlob, "read_into", "input_bytes", len)
        counted(Spill, "_read_some", "spill_bytes_read", len)
        counted(Spill, "write", "spill_bytes_written", len)
        counted(Spill, "reserve", "reserved", int)
        yield seen


def shrink(monkeypatch, **sizes):
    """Sets each of these constants in every module that has it."""
    for name, size in sizes.items():
        modules = [module for module in (buffer_pool, boxes, scatter, strided, turned) if hasattr(module, name)]
        assert modules, name
        for module in modules:
            monkeypatch.setattr(module, name, size)
