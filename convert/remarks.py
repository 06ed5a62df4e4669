"""What is said about a conversion. Each remark's class is its kind: no code looks inside the text."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from readers.tree import Tree


@dataclass(frozen=True, slots=True)
class Note:
    text: str


@dataclass(frozen=True, slots=True)
class Caution:
    """Shown as a warning, also under --quiet."""

    text: str


class Subtree(NamedTuple):
    tree: Tree
    node: Any
    above: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class LeftOut:
    """A subtree, tensor or plain value that the output does not hold, and why. No tensors means a plain value."""

    name: str
    tensors: int
    nbytes: int
    reason: str
    subtree: Subtree | None = None


Remark: TypeAlias = Note | Caution | LeftOut


def notes(remarks: Iterable[Remark]) -> list[str]:
    return [remark.text for remark in remarks if isinstance(remark, Note)]


def cautions(remarks: Iterable[Remark]) -> list[str]:
    return [remark.text for remark in remarks if isinstance(remark, Caution)]


def left_out(remarks: Iterable[Remark]) -> list[LeftOut]:
    return [remark for remark in remarks if isinstance(remark, LeftOut)]
