"""Convert PyTorch checkpoints to safetensors and GGUF, with no torch and without running pickled code.

Only the names in `__all__` are public.
"""

import importlib
from typing import TYPE_CHECKING

from convert.version import VERSION as __version__  # noqa: F401

__all__ = [
    "Checkpoint",
    "ConvertError",
    "DType",
    "Event",
    "InputError",
    "OutputError",
    "Reader",
    "Record",
    "Report",
    "Source",
    "TensorError",
    "TensorStorage",
    "UsageError",
    "batch",
    "convert",
    "diff",
    "flatten",
    "inspect",
    "ladder",
    "load",
    "open",
    "unflatten",
    "verify",
]

if TYPE_CHECKING:
    from convert.api import Checkpoint, batch, convert, diff, inspect, ladder, load, open, verify
    from convert.nesting import flatten, unflatten
    from convert.report import Report
    from readers.contents import Reader
    from readers.errors import ConvertError, InputError, OutputError, TensorError, UsageError
    from readers.monitor import Event
    from readers.tensors.dtypes import DType
    from readers.tensors.tensor import Source, TensorStorage
    from readers.tree import Record
else:
    # Imported on first use, so that the command can set itself up before numpy loads.
    _HOMES = (
        "readers.errors",
        "readers.monitor",
        "readers.tensors.tensor",
        "readers.contents",
        "readers.tree",
        "convert.nesting",
        "convert.api",
    )

    def __getattr__(name: str) -> object:
        for home in _HOMES if name in __all__ else ():
            value = getattr(importlib.import_module(home), name, None)
            if callable(value):  # and so not a module of that name, which a home imports
                return globals().setdefault(name, value)
        raise AttributeError(f"module 'convert' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
