"""From IN, OUT and `--to` to an output: a file of some format, or a model folder."""

import os
import re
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


def _default_format(source: str, options: Options) -> str:
    usual = FORMATS[0]
    if options.like and (its_format := _format_by_suffix(Path(options.like))) not in (None, usual):
        return next(name for name, format in _BY_NAME.items() if format is its_format)
    for request in options.type_requests:
        if not request.encoding.is_held_by(usual):
            return next(name for name, format in _BY_NAME.items() if request.encoding.is_held_by(format))
    has_layers = any(request.encoding.scheme for request in options.type_requests)  # which no folder's library loads
    return FOLDER if not (has_layers or options.fit) and is_model_folder(source) else usual.name.lower()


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


def resolve(source: str, out: str | None, options: Options) -> Destination:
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
    return Destination(path / f"{labelled(_stem(source), options.type or options.fit)}{_BY_NAME[to].suffixes[0]}")
