"""From what was typed for an option to its value."""

import logging
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from convert.mixes import TypeRequest, parse_type
from readers.blobs.remote.links import concealed, is_url, revealed
from readers.errors import UsageError
from readers.metadata import describes_bytes
from readers.text import DECIMAL, printable, size_in

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# A query may hold colons of its own: before further fields, or in a time of day.
_PLAIN_QUERY = re.compile(r"[^:]*|.*[&=][^:]*|.*T\d\d:\d\d:[\d.]+Z", re.DOTALL)
_NEAR_NUMBER = re.compile(r"[\W\d]*\w?[\W\d]*|\W*(nan|inf)", re.IGNORECASE)
_SECOND_STRENGTH = re.compile(r":[-+]?\d*[.,]\d+$")
_BITS = re.compile(rf"(?P<number>{DECIMAL})\s*bpw", re.IGNORECASE)
MOST_THREADS = 256
OTHER_TYPES = ("f16", "bf16", "f32")
_CAPABILITY = re.compile(r"(\d\d?)\.(\d)", re.ASCII)
_CARD_BYTES = range(1 << 30, 1 << 42)

Capability: TypeAlias = tuple[int, int]  # of an NVIDIA card

# What the API takes.
PathLike: TypeAlias = str | os.PathLike[str]
Strings: TypeAlias = str | Iterable[str]
Pairs: TypeAlias = Strings | Mapping[str, object]
Loras: TypeAlias = PathLike | Iterable[PathLike | tuple[PathLike, float]] | Mapping[PathLike, float]
Type: TypeAlias = object  # whatever prints as a type's name, as torch's types do

_log = logging.getLogger("ckpt_convert")


class Budget(NamedTuple):
    """What --fit takes: bytes of the file, or if `is_per_weight`, bits for each value that may be quantized.

    --vram adds `least_bits`, for each weight that is not guided. The file then goes over its size before it goes lower.
    """

    amount: float
    is_per_weight: bool
    text: str
    least_bits: float = 0


class Renaming(NamedTuple):
    pattern: re.Pattern[str]
    replacement: str


class TypeRule(NamedTuple):
    pattern: re.Pattern[str]
    request: TypeRequest


class LoraFile(NamedTuple):
    path: str
    strength: float


def _path_and_strength(typed: str) -> tuple[str, str]:
    before, _, after = typed.rpartition(":")
    if before and not os.path.lexists(typed) and (_NUMBER.fullmatch(after) or os.path.lexists(before)):
        return before, after
    return typed, "1"


def _url_and_strength(typed: str) -> tuple[str, str]:
    """A server ignores a strength that is left in a query. No message may quote that, since it may be a secret."""
    url, strength = _path_and_strength(typed)
    query = url.replace("#", "?").partition("?")[2]
    is_unclear = url == typed and not _PLAIN_QUERY.fullmatch(query)
    way_out = "if that colon is part of the URL, write it as %3A"
    if _SECOND_STRENGTH.search(query) or (is_unclear and _NEAR_NUMBER.fullmatch(query.rpartition(":")[2])):
        raise UsageError(
            f"--lora takes URL or URL:STRENGTH, with one number such as 0.8; {way_out}", path=concealed(url)
        )
    if is_unclear:
        _log.warning(
            "%s: no number follows its last colon, so it has strength 1; end it with :1 to say so",
            printable(concealed(url)),
        )
    return url, strength


def _lora_file(typed: Any) -> LoraFile:
    if isinstance(typed, tuple):
        path, strength = revealed(os.fspath(typed[0])), typed[1]
    else:
        text = revealed(concealed(typed))
        path, strength = _url_and_strength(text) if is_url(text) else _path_and_strength(text)
    if not _NUMBER.fullmatch(str(strength)) or not math.isfinite(float(strength)):
        raise UsageError(f"--lora takes FILE or FILE:STRENGTH, with a number such as 0.8; not '{strength}'")
    return LoraFile(concealed(path), float(strength))


def lora_files(typed: Any) -> tuple[LoraFile, ...]:
    """From Python, also pairs of a path and a strength, or a mapping."""
    if isinstance(typed, str | os.PathLike):
        typed = [typed]
    return tuple(map(_lora_file, typed.items() if isinstance(typed, Mapping) else typed))


def strings(typed: str | Iterable[str]) -> tuple[str, ...]:
    return (typed,) if isinstance(typed, str) else tuple(typed)


def _pairs(typed: Any, flag: str, form: str, at_last_equals: bool = False) -> list[tuple[str, str]]:
    if isinstance(typed, Mapping):
        return [(str(key), str(value)) for key, value in typed.items()]
    pairs = []
    for item in strings(typed):
        left, equals, right = item.rpartition("=") if at_last_equals else item.partition("=")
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


def renamings(typed: Any) -> tuple[Renaming, ...]:
    # A regular expression may hold `(?=`.
    pairs = _pairs(typed, "--rename", "REGEX=TEXT", at_last_equals=True)
    return tuple(Renaming(_regex(old, "--rename", new), new) for old, new in pairs)


def type_request(typed: object) -> TypeRequest | None:
    return None if str(typed).lower() == "keep" else parse_type(typed)


def other_type(typed: object) -> TypeRequest | None:
    if (request := type_request(typed)) and request.name not in OTHER_TYPES:
        raise UsageError(f"--other-type takes one of {', '.join(OTHER_TYPES)}; not '{typed}'")
    return request


def type_rules(typed: Any) -> tuple[TypeRule, ...]:
    flag = "--tensor-type-rules"
    if not isinstance(typed, Mapping):
        typed = [item for text in strings(typed) for item in text.split(",") if item]
    pairs = _pairs(typed, flag, "REGEX=TYPE,...")
    return tuple(TypeRule(_regex(pattern, flag), parse_type(name)) for pattern, name in pairs)


def metadata(typed: Any) -> dict[str, str]:
    entries = dict(_pairs(typed, "--metadata", "KEY=VALUE"))
    for key, value in entries.items():
        if not key or describes_bytes(key) or (key == "format" and value != "pt"):
            raise UsageError(f"--metadata cannot set '{key}', which describes the stored bytes")
    return entries


def shard_size(typed: str | int) -> int:
    if nbytes := size_in(str(typed)):
        return nbytes
    raise UsageError(f"--max-shard-size takes a size such as 5GB or 500MiB, not '{typed}'")


def one_of(flag: str, choices: Collection[str]) -> Callable[[str], str]:
    def parse(typed: str) -> str:
        for choice in choices:
            if typed.lower().replace("_", "-") == choice.replace("_", "-"):
                return choice
        raise UsageError(f"{flag} takes one of {', '.join(choices)}; not '{typed}'")

    return parse


def thread_count(typed: int) -> int:
    if not 1 <= typed <= MOST_THREADS:
        raise UsageError(f"--threads takes a number from 1 to {MOST_THREADS}, not {typed}")
    return typed


def card_bytes(typed: object) -> int | str:
    """A card's GB are binary. A bare number is in those, unless it is large enough to be bytes."""
    if (text := str(typed).strip().lower()) == "auto":
        return text
    for spelled in (re.sub(r"(?<=[kmgt])b?$", "ib", text), f"{text}gib"):
        if (nbytes := size_in(spelled)) and nbytes in _CARD_BYTES:
            return nbytes
    raise UsageError(f"--vram takes a card's memory, such as 8GB, or auto; not '{typed}'")


def capability(typed: object) -> Capability | str:
    if (text := str(typed).strip().lower()) == "auto":
        return text
    if found := _CAPABILITY.fullmatch(text):
        return int(found[1]), int(found[2])
    raise UsageError(f"--compute-capability takes an NVIDIA card's, such as 8.9, or auto; not '{typed}'")


def parse_budget(typed: object) -> Budget:
    text = f"{typed:.0f}" if isinstance(typed, float) else str(typed).strip()
    if (found := _BITS.fullmatch(text)) and (bits := float(found["number"])):
        return Budget(bits, True, text)
    if nbytes := size_in(text):
        return Budget(nbytes, False, text)
    raise UsageError(f"--fit takes a size such as 6GB or 5.5GiB, or bits a weight such as 4.5bpw; not '{typed}'")
