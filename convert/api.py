"""The Python API. Nothing here prints or exits."""

import functools
import inspect as reflection
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, Self, TypeVar, Unpack, get_args

from convert import job, keywords
from convert.nesting import with_arrays
from convert.option_values import PathLike, Strings
from convert.options import Options
from convert.planning import inputs, layout, naming
from convert.remarks import cautions
from convert.report import Report
from convert.views.plain import plain
from readers.blobs.remote.links import concealed, local_path
from readers.blobs.session import Session
from readers.errors import UsageError, blame
from readers.monitor import Monitor, Progress, Watch
from readers.structure import saved_object
from readers.tensors.tensor import TensorStorage
from readers.text import printable

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _with_keywords(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Holds `**options` to the keywords that it is annotated with, and shows each of them to `help`."""
    signature = reflection.signature(function)
    *own, rest = signature.parameters.values()
    known = get_args(rest.annotation)[0].__annotations__
    for name, annotation in known.items():
        default = getattr(Options(), name)
        shown = default if isinstance(default, bool | str) else None
        own.append(reflection.Parameter(name, rest.KEYWORD_ONLY, default=shown, annotation=annotation))

    @functools.wraps(function)
    def checked(*arguments: _Parameters.args, **given: _Parameters.kwargs) -> _Result:
        for name in given.keys() - {parameter.name for parameter in own}:
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument '{name}'")
        return function(*arguments, **given)

    checked.__signature__ = signature.replace(parameters=[*own, rest])  # type: ignore[attr-defined]
    return checked


@_with_keywords
def convert(
    source: PathLike,
    destination: PathLike | None,
    *,
    monitor: Monitor | None = None,
    progress: Progress | None = None,
    **options: Unpack[keywords.Converting],
) -> Report:
    """Convert a checkpoint, as the command does; each keyword is the option of that name.

    With `None` for a destination, it gets the default name. `monitor(event)` hears of every phase, and
    `progress(done, total, tensor)` of the bytes written. Both are called from this thread. If either raises, the
    conversion stops. On any failure an existing destination is left as it was.
    Raises `InputError`, `TensorError`, `OutputError` or `UsageError`.
    """
    out = None if destination is None else os.fspath(destination)
    with Watch(monitor, progress):
        return job.run(concealed(source), out, Options.parse(options))


@_with_keywords
def batch(
    sources: PathLike | Iterable[PathLike],
    out_dir: PathLike,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    monitor: Monitor | None = None,
    progress: Progress | None = None,
    **options: Unpack[keywords.Converting],
) -> dict[str, Any]:
    """Convert every model in some files and folders: what the command prints under `--json`.

    A model that fails makes `["ok"]` false. What stops the whole batch raises a `ConvertError`.
    """
    from convert.batches.run import run_batch

    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs takes a number from 1 up, not {jobs}")
    each = [sources] if isinstance(sources, str | os.PathLike) else sources
    # Each model parses the options anew, and an iterator would be spent after the first.
    typed = {name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()}
    with Watch(monitor, progress):
        return dict(
            plain(run_batch(list(map(concealed, each)), local_path(os.fspath(out_dir)), typed, jobs, scheduler))
        )


@_with_keywords
def ladder(
    source: PathLike,
    out_dir: PathLike,
    *,
    types: Strings | None = None,
    fits: Strings | None = None,
    monitor: Monitor | None = None,
    progress: Progress | None = None,
    **options: Unpack[keywords.Converting],
) -> dict[str, Any]:
    """Write a file for each type and size, and a table of them, from one read: what the command prints under `--json`.

    A file that cannot be made makes `["ok"]` false. What stops them all raises a `ConvertError`.
    """
    from convert.ladders.run import run_ladder

    with Watch(monitor, progress):
        return dict(plain(run_ladder(concealed(source), os.fspath(out_dir), types, fits, Options.parse(options))))


@_with_keywords
def inspect(
    source: PathLike, *, sizes: bool = False, monitor: Monitor | None = None, **options: Unpack[keywords.Reading]
) -> dict[str, Any]:
    """What a checkpoint holds, without reading its weights: what the command prints under `--json`.

    `sizes` gives the output's size and error at each type instead. Raises `InputError`, `TensorError` or `UsageError`.
    """
    from convert.views import overview
    from convert.views import sizes as view

    with Watch(monitor):
        if not sizes:
            return dict(plain(overview.overview(concealed(source), Options.parse(options), True)))
        found, warnings = view.sizes(concealed(source), Options.parse(options))
    _warn(warnings, stacklevel=4)
    return {"source": concealed(source), "sizes": plain(found)}


@_with_keywords
def verify(
    source: PathLike,
    output: PathLike | None = None,
    *,
    monitor: Monitor | None = None,
    progress: Progress | None = None,
    **options: Unpack[keywords.Verifying],
) -> dict[str, Any]:
    """Check a file, or compare a conversion with it. Give the keywords that the conversion was given.

    A mismatch makes `["ok"]` false. What cannot be read at all raises `InputError` or `TensorError`.
    """
    from convert.checking.verify import verify

    place = None if output is None else concealed(output)
    with Watch(monitor, progress):
        return dict(plain(verify(concealed(source), place, Options.parse(options)).for_json))


@_with_keywords
def diff(
    a: PathLike,
    b: PathLike,
    *,
    monitor: Monitor | None = None,
    progress: Progress | None = None,
    **options: Unpack[keywords.Comparing],
) -> dict[str, Any]:
    """How far apart two models are. Errors are relative to `a`.

    Raises `InputError`, `TensorError` or `UsageError`.
    """
    from convert.checking.diff import diff

    with Watch(monitor, progress):
        return dict(plain(diff(concealed(a), concealed(b), Options.parse(options))))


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


def _warn(texts: Iterable[str], stacklevel: int) -> None:
    for text in texts:
        warnings.warn(printable(text), stacklevel=stacklevel)


@_with_keywords
def open(source: PathLike, *, monitor: Monitor | None = None, **options: Unpack[keywords.Reading]) -> Checkpoint:
    """List a checkpoint's tensors and metadata without reading its weights.

    Raises `InputError` or `TensorError`.
    """
    parsed = Options.parse(options)
    session = Session(ignore_checksums=parsed.ignore_checksums)
    try:
        with Watch(monitor), blame(concealed(source)):
            opened = inputs.open_input(concealed(source), parsed, session)
            inputs.refuse_unreadable(opened.draft)
            entries = layout.entries_as_stored(opened.draft.weights)
            naming.check_names(entries)
    except BaseException:
        session.close()
        raise
    _warn(session.warnings + cautions(opened.draft.remarks), stacklevel=4)
    return Checkpoint([entry.tensor for entry in entries], dict(opened.contents.metadata), session.close)


def load(source: PathLike, *, monitor: Monitor | None = None) -> Any:
    """The saved object, with numpy arrays for tensors and a `Record` for each object of another class.

    A file written with `--all` gives the nesting of its original. Any other safetensors or GGUF file
    gives a dict from name to array. Raises `InputError` or `TensorError`.
    """
    with Watch(monitor), Session() as session, blame(concealed(source)):
        result = with_arrays(saved_object(inputs.open_contents(concealed(source), session)), session)
        session.finish_checks()
        session.require_unchanged()
    _warn(session.warnings, stacklevel=3)
    return result
