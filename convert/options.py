"""What was asked for, parsed and checked before any file is opened."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from convert.models.parts import JOINABLE, PARTS
from convert.planning.metadata import describes_bytes
from convert.precision.mixes import Request, parse_type
from readers.errors import UsageError
from writers.formats import gguf_file, safetensors_file

TARGETS = ("auto", "sd.cpp", "none")
_WRITERS = {".safetensors": safetensors_file, ".sft": safetensors_file, ".gguf": gguf_file}


@dataclass(frozen=True)
class Options:
    key: str | None = None
    all: bool = False
    ema: bool = False
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    strip_prefix: tuple[str, ...] = ()
    rename: tuple[tuple[re.Pattern[str], str], ...] = ()
    add_prefix: str = ""
    type: Request | None = None
    tensor_type_rules: tuple[tuple[re.Pattern[str], Request], ...] = ()
    target: str = "auto"
    joined: Mapping[str, str] = field(default_factory=dict)
    only: str | None = None
    imatrix: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    max_shard_size: int | None = None
    dry_run: bool = False
    verify: bool = False
    force: bool = False
    threads: int | None = None
    ignore_checksums: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """From the keywords of the API or the command line. Other keys are ignored."""
        names = {option.name for option in fields(cls)}
        found = {
            name: _PARSERS.get(name, lambda v: v)(v) for name, v in given.items() if name in names and v is not None
        }
        options = cls(**found, joined={part: os.fspath(given[part]) for part in JOINABLE if given.get(part)})
        if options.all and options.ema:
            raise UsageError("--all takes everything and --ema takes one set of weights; give one of them")
        return options

    def writer(self, destination: Path) -> ModuleType:
        """The writer that OUT's suffix picks, if it can do what was asked."""
        writer = _WRITERS.get(destination.suffix.lower())
        if writer is None:
            raise UsageError("the output's name must end in .safetensors or .gguf", path=str(destination))
        for request in filter(None, (self.type, *(request for _, request in self.tensor_type_rules))):
            if not writer.holds(request.dtype):
                other = ".gguf" if writer is safetensors_file else ".safetensors"
                raise UsageError(f"{writer.NAME} has no type {request.name}; write a {other} file, or choose another")
        if self.max_shard_size and writer is gguf_file:
            raise UsageError("--max-shard-size is for safetensors output only")
        return writer


def _strings(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _pairs(given: Any, flag: str, form: str, last: bool = False) -> list[tuple[str, str]]:
    if isinstance(given, Mapping):
        return [(str(key), str(value)) for key, value in given.items()]
    pairs = []
    for item in _strings(given):
        left, equals, right = item.rpartition("=") if last else item.partition("=")
        if not equals or not left:
            raise UsageError(f"{flag} takes {form}, not '{item}'")
        pairs.append((left, right))
    return pairs


def _regex(pattern: str, flag: str, replacement: str = "") -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
        compiled.sub(replacement, "")
    except (re.error, IndexError, OverflowError) as error:
        raise UsageError(f"{flag}: '{pattern}' is not a valid regular expression or replacement ({error})") from None
    return compiled


def _renames(given: Any) -> Any:
    # The last `=` divides, since a regular expression may hold `(?=`.
    return tuple((_regex(old, "--rename", new), new) for old, new in _pairs(given, "--rename", "REGEX=TEXT", last=True))


def _rules(given: Any) -> Any:
    flag = "--tensor-type-rules"
    if not isinstance(given, Mapping):
        given = [item for text in _strings(given) for item in text.split(",") if item]
    return tuple((_regex(pattern, flag), parse_type(name)) for pattern, name in _pairs(given, flag, "REGEX=TYPE,..."))


def _metadata(given: Any) -> dict[str, str]:
    metadata = dict(_pairs(given, "--metadata", "KEY=VALUE"))
    for key, value in metadata.items():
        if not key or describes_bytes(key) or (key == "format" and value != "pt"):
            raise UsageError(f"--metadata cannot set '{key}', which describes the stored bytes")
    return metadata


def _size(given: str | int) -> int:
    found = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", str(given), re.IGNORECASE)
    power = " kmgt".index((found[2] or " ").lower()) if found else 0
    if not found or (nbytes := int(float(found[1]) * (1024 if found[3] else 1000) ** power)) < 1:
        raise UsageError(f"--max-shard-size takes a size such as 5GB or 500MiB, not '{given}'")
    return nbytes


def _one_of(flag: str, choices: Iterable[str]) -> Any:
    def parse(given: str) -> str:
        for choice in choices:
            if given.lower().replace("_", "-") == choice.replace("_", "-"):
                return choice
        raise UsageError(f"{flag} takes one of {', '.join(choices)}; not '{given}'")

    return parse


def _threads(given: int) -> int:
    if not 1 <= given <= 256:
        raise UsageError(f"--threads takes a number from 1 to 256, not {given}")
    return given


_PARSERS: dict[str, Any] = {
    "include": _strings,
    "exclude": _strings,
    "strip_prefix": _strings,
    "rename": _renames,
    "type": lambda name: None if str(name).lower() == "keep" else parse_type(name),
    "tensor_type_rules": _rules,
    "target": _one_of("--target", TARGETS),
    "only": _one_of("--only", PARTS),
    "imatrix": os.fspath,
    "metadata": _metadata,
    "max_shard_size": _size,
    "threads": _threads,
}
