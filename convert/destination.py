"""From IN, OUT and `--to` to an output: a file of some format, or a model folder."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from convert.folders.source import MARKS, is_model_folder
from convert.options import FOLDER, Options
from convert.precision.labels import labelled
from readers.blobs.remote.links import is_url, local_path
from readers.errors import InputError, OutputError, UsageError
from readers.opening import paths
from readers.text import program, quoted
from writers.formats.format import Format
from writers.formats.known import FORMATS
from writers.output import Destination

_BY_NAME = {format.name.lower(): format for format in FORMATS}
_SUFFIX = re.compile(r"\.[a-z]+", re.IGNORECASE)  # `Qwen2.5-0.5B` has none


def _format_by_types(options: Options) -> Format | None:
    usual = FORMATS[0]
    if options.like and (its_format := _format_by_suffix(Path(options.like))) not in (None, usual):
        return its_format
    for request in options.type_requests:
        if not request.encoding.is_held_by(usual):
            return next(format for format in FORMATS if request.encoding.is_held_by(format))
    return usual if any(request.encoding.scheme for request in options.type_requests) else None


def _default_format(source: str, options: Options) -> str:
    format = _format_by_types(options)
    is_folder = not (format or options.fit) and is_model_folder(source)
    return FOLDER if is_folder else (format or FORMATS[0]).name.lower()


def asked_format(out: str | None, options: Options) -> Format | None:
    """The one that OUT's suffix, --to or the types decide, if any does."""
    by_suffix = None if out is None or out.endswith(("/", os.sep)) else _format_by_suffix(Path(out))
    format = by_suffix or _BY_NAME.get(options.to or "") or _format_by_types(options)
    return format and options.format_for(Path(f"model{format.suffixes[0]}"))


def _stem(source: str) -> str:
    """For ARCHIVE@MEMBER, the archive's."""
    if is_url(source):
        return paths.stem_of(Path(urlsplit(source).path).name.partition("@")[0]) or "model"
    if os.path.isdir(source):
        return Path(os.path.abspath(source)).name or "model"
    archives = (source[: at.start()] for at in re.finditer("@", source))
    file = next(filter(os.path.isfile, (source, *archives)), source)
    return paths.stem_of(Path(file).name) or "model"


def _require_model_folder(source: str) -> None:
    if is_model_folder(source):
        return
    if not is_url(source) and not os.path.exists(source):
        raise InputError("no such file or folder; check the path", path=source)
    if os.path.isfile(source) and is_model_folder(parent := Path(source).parent):
        raise UsageError(f"a model folder is made from a whole folder; give {quoted(str(parent))} as IN")
    inside = f"for the folders inside it, use `{program()} batch`"
    way_out = inside if os.path.isdir(source) else "pass --to safetensors"
    raise UsageError(f"it is no folder with one of {', '.join(MARKS)}; {way_out}", path=source)


def _format_by_suffix(path: Path) -> Format | None:
    return next((format for format in FORMATS if path.suffix.lower() in format.suffixes), None)


def require_free(source: str, destination: Destination, options: Options) -> None:
    """The writing would say the same, but only after --fit has measured the whole model."""
    path = destination.path
    if options.dry_run or not os.path.isfile(path):
        return
    if os.path.exists(source) and path.samefile(source):
        raise OutputError("it is also an input; choose another name for the output", path=str(path))
    if not options.force:
        raise OutputError("it exists already; pass --force to replace it", path=str(path))


def resolve(source: str, out: str | None, options: Options, named: Callable[[str], str] | None = None) -> Destination:
    """`named` makes a file's default name of IN's."""
    if out == "":
        raise UsageError("OUT is empty; give a name, or leave it out")
    path = local_path(out or "")
    ends_in_separator = out is not None and out.endswith(("/", os.sep))
    if not ends_in_separator and (by_suffix := _format_by_suffix(path)):
        if options.to and _BY_NAME.get(options.to) is not by_suffix:
            raise UsageError(f"its suffix means {by_suffix.name}, and --to says {options.to}; change one", path=out)
        return Destination(path)
    to = options.to or _default_format(source, options)
    is_folder = ends_in_separator or os.path.isdir(path)
    if to == FOLDER and (is_folder or options.to or not _SUFFIX.fullmatch(path.suffix)):
        _require_model_folder(source)
        if out is None:
            path = Path(labelled(_stem(source), options.type) if options.type else f"{_stem(source)}-safetensors")
        return Destination(path, is_folder=True)
    if not is_folder:
        suffixes = " or ".join(format.suffixes[0] for format in FORMATS)
        raise UsageError(f"the output's name must end in {suffixes}, or in {os.sep} for a folder", path=out)
    stem = named(_stem(source)) if named else labelled(_stem(source), options.type or options.fit)
    return Destination(path / f"{stem}{_BY_NAME[to].suffixes[0]}")
