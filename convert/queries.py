"""`inspect`, `verify` and `diff` for Python. Each gives what its command prints under `--json`."""

import os
from typing import Any

from convert.api import PathLike
from convert.options import OPTIONS, Group, Options
from convert.views.plain import plain
from readers.blobs.remote.links import concealed
from writers.workers import Progress


def inspect(
    source: PathLike, *, key: str | None = None, all: bool = False, ema: bool = False, ignore_checksums: bool = False
) -> dict[str, Any]:
    """What a checkpoint holds, without reading its weights.

    Raises `InputError`, `TensorError` or `UsageError`.
    """
    from convert.views.overview import overview

    options = Options.parse({"key": key, "all": all, "ema": ema, "ignore_checksums": ignore_checksums})
    facts: dict[str, Any] = plain(overview(concealed(source), options, True))
    return facts


def verify(
    source: PathLike, output: PathLike | None = None, *, progress: Progress | None = None, **options: Any
) -> dict[str, Any]:
    """Check a file, or compare a conversion with it. Give the keywords that the conversion was given.

    A mismatch makes `["ok"]` false. What cannot be read at all raises `InputError` or `TensorError`.
    """
    from convert.batch.verify_any import verify_any

    for name in options:
        if name not in OPTIONS or (OPTIONS[name].group is Group.WRITING and not OPTIONS[name].changes_output):
            raise TypeError(f"verify() got an unexpected keyword argument '{name}'")
    place = None if output is None else concealed(output)
    result: dict[str, Any] = plain(verify_any(os.fspath(source), place, Options.parse(options), progress).for_json)
    return result


def diff(
    a: PathLike,
    b: PathLike,
    *,
    key: str | None = None,
    all: bool = False,
    ema: bool = False,
    threads: int | None = None,
    ignore_checksums: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """How far apart two models are. Errors are relative to `a`.

    Raises `InputError`, `TensorError` or `UsageError`.
    """
    from convert.checking.diff import diff

    typed = {"key": key, "all": all, "ema": ema, "threads": threads, "ignore_checksums": ignore_checksums}
    result: dict[str, Any] = plain(diff(concealed(a), concealed(b), Options.parse(typed), progress))
    return result
