"""A URL as text that is safe to show."""

import os
import re
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from readers.errors import UsageError

_WRAPPING = " \t\r\n\xa0\u200b\ufeff\"'`<>\u2018\u2019\u201c\u201d"  # what pasting leaves around a URL
_READ_SCHEME = re.compile(r"(https?|hf)://", re.IGNORECASE)
# A URL that we do not read, or a mistyped one, has the same secrets.
_ANY_SCHEME = re.compile(r"[a-z][a-z0-9+]+://|https?:[/\\]+", re.IGNORECASE)
_SECRETS = re.compile(r"^[^/?#]*@|[?#].*", re.DOTALL)
# A /, ? or # in a password ends the host early. What is left has a colon and no dot, and the true host follows.
_CUT_PASSWORD = re.compile(
    r"(?!localhost:)[^/?#.:\[]+:[^/?#.]*[/?#].*(?<!\.zip)(?<!\.tar)@(([\w-]+\.)+[a-z]{2,}|\d+(\.\d+){3})(:\d+)?/",
    re.IGNORECASE,
)


def is_sound(url: str) -> bool:
    """Whether it is plain where its password ends, and what its host and port are."""
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0 and not _CUT_PASSWORD.match(url.partition("://")[2])
    except ValueError:
        return False


def _shown(url: str) -> str:
    scheme = found[0] if (found := _ANY_SCHEME.match(url)) else ""
    rest = url.removeprefix(scheme)
    if not is_sound(f"http://{rest.lstrip('/')}"):
        return f"{scheme}..."
    if scheme.lower() == "hf://":  # its @ and # are parts of names, and it takes no password
        return f"{scheme}..." if ":" in rest.partition("/")[0] else url.partition("?")[0]
    return scheme + _SECRETS.sub("", rest)


class Link(str):
    """A URL whose text lacks its query and its password, so that no message or report can hold them.

    `whole` is for the request. Any text that is made from a link is a plain `str`, without it.
    """

    whole: str

    def __new__(cls, whole: str) -> Self:
        whole = whole.strip(_WRAPPING)
        link = super().__new__(cls, _shown(whole))
        link.whole = whole
        return link

    def __str__(self) -> Self:
        return self


def is_url(source: str) -> bool:
    return _READ_SCHEME.match(source.lstrip(_WRAPPING)) is not None


def concealed(typed: str | os.PathLike[str]) -> str:
    """What was typed for an input, in the form in which it is passed around."""
    source = os.fspath(typed)
    is_link = _ANY_SCHEME.match(source.lstrip(_WRAPPING))
    return Link(source) if is_link and not isinstance(source, Link) else source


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
