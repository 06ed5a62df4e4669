"""The Python API. Nothing here prints or exits."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from convert import job
from convert.items import Remarks
from convert.nesting import with_arrays
from convert.options import Options
from convert.planning import inputs, naming
from convert.report import Report
from readers.blobs.session import Session
from readers.errors import blame
from readers.formats.gguf_file import plain
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from readers.text import printable

PathLike: TypeAlias = str | os.PathLike[str]
Strings: TypeAlias = str | Sequence[str] | None


def convert(
    source: PathLike,
    destination: PathLike,
    *,
    key: str | None = None,
    all: bool = False,
    ema: bool = False,
    include: Strings = None,
    exclude: Strings = None,
    strip_prefix: Strings = None,
    rename: Strings | Mapping[str, str] = None,
    add_prefix: str | None = None,
    type: str | DType | None = None,
    tensor_type_rules: Strings | Mapping[str, str | DType] = None,
    target: str = "auto",
    vae: PathLike | None = None,
    clip_l: PathLike | None = None,
    clip_g: PathLike | None = None,
    t5xxl: PathLike | None = None,
    llm: PathLike | None = None,
    only: str | None = None,
    imatrix: PathLike | None = None,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: str | int | None = None,
    dry_run: bool = False,
    verify: bool = False,
    force: bool = False,
    threads: int | None = None,
    ignore_checksums: bool = False,
    progress: Callable[[int, int, str], object] | None = None,
) -> Report:
    """Convert a checkpoint, as the command does; each keyword is the option of that name.

    `progress(done, total, tensor)` is called from this thread, with counts of bytes. If it raises,
    the conversion stops. On any failure an existing destination is left as it was.

    Raises `InputError`, `TensorError`, `OutputError` or `UsageError`.
    """
    return job.run(os.fspath(source), Path(destination), Options.parse(locals()), progress)


class Checkpoint:
    """An open checkpoint. `tensors` are those that a conversion would take, and none has been read yet."""

    def __init__(self, tensors: list[TensorStorage], metadata: dict[str, Any], close: Callable[[], object]) -> None:
        self.tensors = tensors
        self.metadata = metadata
        self._close = close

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
    options, session, remarks = Options.parse(locals()), Session(), Remarks()
    try:
        with blame(os.fspath(source)):
            gathered = inputs.gather(os.fspath(source), options, session, remarks)
            inputs.refuse_unreadable(gathered.items)
            naming.check_names(gathered.items, remarks)
    except BaseException:
        session.close()
        raise
    _warn(session.warnings + remarks.warnings)
    metadata = {name: plain(value) for name, value in gathered.contents.metadata.items()}
    return Checkpoint([replace(item.tensor, name=item.name) for item in gathered.items], metadata, session.close)


def load(source: PathLike) -> Any:
    """The saved object, with numpy arrays for tensors and a `Record` for each object of another class.

    A file written with `--all` gives the nesting of its original. Any other safetensors or GGUF file
    gives a dict from name to array. Raises `InputError` or `TensorError`.
    """
    with Session() as session, blame(os.fspath(source)):
        result = with_arrays(inputs.saved_object(inputs.open_contents(os.fspath(source), session)), session)
        session.finish_checks()
    _warn(session.warnings)
    return result
