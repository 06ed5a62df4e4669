"""The Python API. Nothing here prints or exits."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeAlias, TypeVar

from convert.folders.destination import convert_to
from convert.nesting import with_arrays
from convert.options import OPTIONS, Options
from convert.planning import inputs, layout, naming
from convert.remarks import cautions
from convert.report import Report
from readers.blobs.remote.links import concealed
from readers.blobs.session import Session
from readers.errors import blame
from readers.structure import saved_object
from readers.tensors.tensor import TensorStorage
from readers.text import printable
from writers.workers import Progress

PathLike: TypeAlias = str | os.PathLike[str]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _with_every_option(function: _Function) -> _Function:
    """Show `help` and `inspect.signature` a function's `**options` as one keyword for each option."""
    signature = inspect.signature(function)
    own = [parameter for parameter in signature.parameters.values() if parameter.kind is not parameter.VAR_KEYWORD]
    keywords = []
    for name in OPTIONS:
        default = getattr(Options(), name)
        shown = default if isinstance(default, bool | str) else None
        keywords.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=shown))
    function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
    return function


@_with_every_option
def convert(source: PathLike, destination: PathLike, *, progress: Progress | None = None, **options: Any) -> Report:
    """Convert a checkpoint, as the command does; each keyword is the option of that name.

    `progress(done, total, tensor)` is called from this thread, with counts of bytes. If it raises,
    the conversion stops. On any failure an existing destination is left as it was.

    Raises `InputError`, `TensorError`, `OutputError` or `UsageError`.
    """
    for name in options.keys() - OPTIONS.keys():
        raise TypeError(f"convert() got an unexpected keyword argument '{name}'")
    return convert_to(concealed(source), os.fspath(destination), Options.parse(options), progress)


class Checkpoint:
    """An open checkpoint. `tensors` are those that a conversion would take, and none has been read yet."""

    def __init__(self, tensors: list[TensorStorage], metadata: dict[str, Any], close: Callable[[], object]) -> None:
        self.tensors = tensors
        self.metadata = metadata
        self._by_name = {tensor.name: tensor for tensor in tensors}
        self._close = close

    def __getitem__(self, name: str) -> TensorStorage:
        """Raises `KeyError` for a name that is not among `tensors`."""
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _warn(texts: Iterable[str]) -> None:
    for text in texts:
        warnings.warn(printable(text), stacklevel=3)


def open(source: PathLike, *, key: str | None = None, all: bool = False, ema: bool = False) -> Checkpoint:
    """List a checkpoint's tensors and metadata without reading its weights.

    Raises `InputError` or `TensorError`.
    """
    options, session = Options.parse({"key": key, "all": all, "ema": ema}), Session()
    try:
        with blame(concealed(source)):
            opened = inputs.open_input(concealed(source), options, session)
            inputs.refuse_unreadable(opened.draft)
            entries = layout.entries_as_stored(opened.draft.weights)
            naming.check_names(entries)
    except BaseException:
        session.close()
        raise
    _warn(session.warnings + cautions(opened.draft.remarks))
    return Checkpoint([entry.tensor for entry in entries], dict(opened.contents.metadata), session.close)


def load(source: PathLike) -> Any:
    """The saved object, with numpy arrays for tensors and a `Record` for each object of another class.

    A file written with `--all` gives the nesting of its original. Any other safetensors or GGUF file
    gives a dict from name to array. Raises `InputError` or `TensorError`.
    """
    with Session() as session, blame(concealed(source)):
        result = with_arrays(saved_object(inputs.open_contents(concealed(source), session)), session)
        session.finish_checks()
        session.require_unchanged()
    _warn(session.warnings)
    return result
