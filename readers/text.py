"""Words for messages. Text from a file passes through `printable` before it reaches a terminal."""

import itertools
import os
import re
import shlex
import sys
import unicodedata
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

DECIMAL = r"\d{1,30}(\.\d{0,30})?|\.\d{1,30}"
_SIZE = re.compile(rf"\s*(?P<number>{DECIMAL})\s*((?P<prefix>[kmgt])(?P<binary>i?))?b?\s*", re.IGNORECASE)
_PREFIXES = ("", "k", "m", "g", "t")
_BARE_ON_WINDOWS = re.compile(r"(--)?[\w./\\][\w./\\:@+-]*")
# Between double quotes: what ends them in either shell, PowerShell's escapes and variables, and those of cmd.exe.
_ACTIVE_ON_WINDOWS = re.compile(r'["\u201c-\u201e`]|\$(?![=/\\., |)]|$)|([%!])(?=.*(\1|:))')


def _is_harmless(character: str) -> bool:
    """Python calls no space printable but the ASCII one, though names in many languages hold others."""
    return character.isprintable() or unicodedata.category(character) == "Zs"


def printable(text: str, keep: str = "") -> str:
    """Escape control, format and undecodable characters, except those in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if _is_harmless(c) or c in keep else ascii(c)[1:-1] for c in text)


def _as_byte_escapes(text: str) -> str:
    try:
        data = os.fsencode(text)
    except UnicodeEncodeError:  # a tensor's name need not be one that a file could have
        data = text.encode("utf-8", "surrogatepass")
    return "$'" + "".join(f"\\{byte:03o}" for byte in data) + "'"


def quoted_for_posix(word: str) -> str:
    runs = (("".join(run), is_harmless) for is_harmless, run in itertools.groupby(word, _is_harmless))
    return "".join(shlex.quote(run) if is_harmless else _as_byte_escapes(run) for run, is_harmless in runs) or "''"


def quoted_for_windows(word: str) -> str:
    """cmd.exe and PowerShell share no escape, so what either would act on becomes the wildcard `?`."""
    if _BARE_ON_WINDOWS.fullmatch(word):
        return word
    inert = _ACTIVE_ON_WINDOWS.sub("?", "".join(c if _is_harmless(c) else "?" for c in word))
    last_backslashes = inert[len(inert.rstrip("\\")) :]  # doubled, or they would escape the quote
    return f'"{inert}{last_backslashes}"'


def quoted(word: str) -> str:
    """One word of a command that we suggest. `printable` leaves it as it is, and a shell reads it as `word`."""
    return quoted_for_windows(word) if sys.platform == "win32" else quoted_for_posix(word)


def program() -> str:
    """Our command, as it was typed. On Windows, a bare `convert` is usually the system's disk tool."""
    started = Path(sys.argv[0] if sys.argv else "")
    if started.parts[-2:] == ("convert", "__main__.py"):
        return "python -m convert"
    if started.stem.lower() in ("convert", "ckpt-convert"):
        return started.stem.lower()
    return "ckpt-convert" if sys.platform == "win32" else "convert"


def utf8_text(data: bytes) -> str:
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:  # TorchScript writes binary data as text
        return data.decode("utf-8", "surrogateescape")


def shorten(text: str, width: int = 200) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def size_text(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if nbytes < 999.5 or unit == "TB":
            break
        nbytes /= 1000
    return f"{nbytes:.{0 if unit == 'B' or nbytes >= 99.95 else 1}f} {unit}"


def size_in(text: str) -> int | None:
    """The bytes that `700`, `6GB` or `5.5GiB` stands for. None for any other text."""
    if (found := _SIZE.fullmatch(text)) is None:
        return None
    unit: int = (1024 if found["binary"] else 1000) ** _PREFIXES.index((found["prefix"] or "").lower())
    return int(Fraction(found["number"]) * unit)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Iterable[str], most: int = 6) -> str:
    words = list(words)
    text = ", ".join(shorten(word) for word in words[:most])
    return text if len(words) <= most else f"{text} and {len(words) - most:,} more"
