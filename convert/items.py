"""The working records of a plan: a tensor on its way to the output, and what is said about the rest."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from readers.tree import Tree
from writers.encodings.encode import Importance

if TYPE_CHECKING:
    from convert.scaled import Scheme


@dataclass(slots=True, eq=False)
class Item:
    """`origin` is its name in the input. `tensor` holds its true values, and `dtype` is what gets written."""

    name: str
    origin: str
    tensor: TensorStorage
    source_dtype: DType
    dtype: DType
    reason: str = "kept"
    scheme: "Scheme | None" = None
    importance: Importance | None = None
    unreadable: str | None = None
    path: str | None = None  # of the input, for errors

    @property
    def is_copied(self) -> bool:
        return self.dtype is self.tensor.dtype is self.source_dtype


@dataclass(frozen=True, slots=True)
class Left:
    """A subtree, tensor or plain value that the output does not hold, and why. No tensors means a plain value."""

    name: str
    tensors: int
    nbytes: int
    reason: str
    node: Any = None
    tree: Tree | None = None
    above: tuple[Any, ...] = ()


@dataclass
class Remarks:
    left: list[Left] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def drop(self, items: list[Item], why: Callable[[Item], str | None]) -> list[Item]:
        """Keep the items for which `why` gives no reason."""
        kept = []
        for item in items:
            if reason := why(item):
                self.left.append(Left(item.origin, 1, item.source_dtype.nbytes(item.tensor.count), reason))
            else:
                kept.append(item)
        return kept
