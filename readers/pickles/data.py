"""What a pickle says, as inert data. Numbers, text, bytes, lists and tuples stand for themselves."""

from dataclasses import dataclass
from typing import Any, Literal

from readers import limits


@dataclass(frozen=True, slots=True)
class Global:
    """A name that the pickle would import."""

    module: str
    name: str


@dataclass(slots=True, eq=False)
class Call:
    """A call that the pickle would make, and what it would then put into the result."""

    callee: Any
    args: tuple[Any, ...]
    kwargs: Any = None
    state: Any = None
    items: list[Any] | None = None
    pairs: list[Any] | None = None


@dataclass(slots=True, eq=False)
class Persistent:
    """A reference to something outside the pickle, such as a storage."""

    id: Any


@dataclass(slots=True, eq=False)
class Dict:
    """Keys and values in turn. Nothing is hashed yet: a hostile key can take forever to hash."""

    pairs: list[Any]


@dataclass(slots=True, eq=False)
class Set:
    items: list[Any]
    frozen: bool = False


@dataclass(frozen=True, slots=True)
class Span:
    """A long string, left in the file. `py2` is a Python 2 str: text or binary, as its use decides."""

    kind: Literal["bytes", "text", "py2"]
    offset: int
    nbytes: int


class Py2String(bytes):
    """A short Python 2 str."""

    __slots__ = ()


@dataclass
class Budget:
    """Shared by all the pickles of one file."""

    opcodes: int = 0
    memory: int = 0

    def spend(self, opcodes: int = 0, memory: int = 0) -> None:
        self.opcodes += opcodes
        self.memory += memory
        limits.check(self.opcodes, limits.PICKLE_OPCODES, "pickle opcodes")
        limits.check(self.memory, limits.PICKLE_MEMORY, "bytes of objects in a pickle")


def py2_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin1")
