"""Every failure that a user can cause or meet."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from readers.text import printable, shorten

_Key = TypeVar("_Key")

DOWNLOAD_AGAIN = "download or copy it again"


class ConvertError(Exception):
    """A file or tensor could not be handled. The text gives the cause and a way out.

    `path` and `tensor` name what is at fault, where that is known.
    """

    def __init__(
        self, cause: str, *, path: str | None = None, tensor: str | None = None, choices: Sequence[str] = ()
    ) -> None:
        super().__init__(cause)
        self.path = path
        self.tensor = tensor
        self._choices = choices

    def __str__(self) -> str:
        where = [self.path] if self.path else []
        if self.tensor is not None:
            where.append(f"tensor '{shorten(self.tensor)}'")
        lines = [": ".join([*where, shorten(self.args[0], 2000)])]
        lines += [f"  {shorten(choice, 1000)}" for choice in self._choices[:40]]
        if len(self._choices) > 40:
            lines.append(f"  and {len(self._choices) - 40:,} more")
        return "\n".join(map(printable, lines))


class InputError(ConvertError):
    """The input is missing, damaged, of an unknown format or past a limit."""


class TensorError(ConvertError):
    """The input is sound, but its tensors cannot be selected, named or typed as asked."""


class OutputError(ConvertError):
    """The output exists already or cannot be written."""


class UsageError(ConvertError):
    """An option is malformed, or contradicts another."""


class StillRunningError(ConvertError):
    """The run was interrupted, and work on other machines could not be stopped."""


def damaged(what: str) -> InputError:
    return InputError(f"the file is damaged: {what}; {DOWNLOAD_AGAIN}")


def truncated(what: str, needed: int, found: int) -> InputError:
    return InputError(
        f"the file is truncated: {what} needs {needed:,} bytes, and there are {found:,}; {DOWNLOAD_AGAIN}"
    )


@contextmanager
def blame(path: str | None = None, tensor: str | None = None) -> Iterator[None]:
    """Add the file and tensor to an error that does not know them."""
    try:
        yield
    except ConvertError as error:
        error.path = error.path or path
        if error.tensor is None and not isinstance(error, OutputError):
            error.tensor = tensor
        raise


@contextmanager
def set_aside(failures: dict[_Key, ConvertError], key: _Key) -> Iterator[None]:
    """Around the work for one of several outputs, whose failure is its own unless the input is at fault."""
    try:
        yield
    except (TensorError, OutputError, UsageError) as error:
        failures[key] = error
