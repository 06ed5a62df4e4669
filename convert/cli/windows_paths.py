"""What other shells do to a path before a program sees it, and cmd.exe and PowerShell leave undone."""

import glob
import os

from readers.blobs.remote.links import is_url
from readers.errors import UsageError
from readers.text import listed


def _with_its_last_backslash(path: str) -> str:
    r"""`"dir\"` arrives as `dir"`, joined to whatever followed. No name on Windows holds a quote."""
    name, quote, swallowed = path.partition('"')
    if swallowed:
        raise UsageError(
            "a backslash before the closing quote made the rest of the line part of this name; leave it out",
            path=f"{name}\\",
        )
    return f"{name}\\" if quote else path


def expanded(typed: str) -> list[str]:
    """A pattern that matches nothing stays as it is, since it may be an ARCHIVE@MEMBER."""
    if is_url(typed):
        return [typed]
    path = _with_its_last_backslash(typed)
    if path.startswith(("~/", "~\\")) or path == "~":
        path = os.path.expanduser(path)
    if "*" not in path and "?" not in path:
        return [path]
    return sorted(glob.glob(path.replace("[", "[[]"))) or [path]  # brackets are common in the names of models


def expanded_to_one(typed: str) -> str:
    """Or a second match would be taken for OUT."""
    first, *others = expanded(typed)
    if others:
        raise UsageError(f"it matches {listed([first, *others])}; name one, or give them to `batch`", path=typed)
    return first
