"""A URL as text that is safe to show."""

import os
import re
from pathlib import Path
from typing import Self

from readers.errors import UsageError

_SCHEME = re.compile(r"(https?|hf)://", re.IGNORECASE)
_PARTS = re.compile(r"(?P<scheme>https?://)(?:[^/?#]*@)?(?P<place>[^?#]*).*", re.IGNORECASE | re.DOTALL)


class Link(str):
    """A URL whose text lacks its query and its password, so that no message or report can hold them.

    `whole` is for the request. Any text that is made from a link is a plain `str`, without it.
    """

    whole: str

    def __new__(cls, whole: str) -> Self:
        parts = _PARTS.fullmatch(whole)
        link = super().__new__(cls, parts["scheme"] + parts["place"] if parts else whole.partition("?")[0])
        link.whole = whole
        return link

    def __str__(self) -> Self:
        return self


def is_url(source: str) -> bool:
    return _SCHEME.match(source) is not None


def concealed(typed: str | os.PathLike[str]) -> str:
    """What was typed for an input, in the form in which it is passed around."""
    source = os.fspath(typed)
    return Link(source) if is_url(source) and not isinstance(source, Link) else source


def local_path(typed: str | os.PathLike[str]) -> Path:
    """What was typed for an output."""
    if is_url(name := concealed(typed)):
        raise UsageError("a URL can only be read; give a local path for the output", path=name)
    return Path(name)


def absolute(source: str) -> str:
    """An input's name that holds in any working folder."""
    return source if is_url(source) else os.path.abspath(source)


def revealed(source: str) -> str:
    return source.whole if isinstance(source, Link) else source
