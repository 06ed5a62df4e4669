"""A pickle's memo, which holds a numpy scalar as one small object.

A history of losses has millions of those. Opcode by opcode, each is five objects that the memo keeps alive. So the
usual run of opcodes for one is read whole, and its parts are made only if the pickle ever asks for them.
"""

import re
import struct
from dataclasses import dataclass
from typing import Any

from readers.pickles.data import Budget, Call, Global

_ENCODE = Global("_codecs", "encode")
_MAKERS = (Global("numpy.core.multiarray", "scalar"), Global("numpy._core.multiarray", "scalar"))
# In the memo: an index that was skipped, and one for a part of the next `Scalar`.
_UNSET, _PART = object(), object()
_SLACK = 1 << 16  # an index counts objects, each of a byte or more, so it cannot be far past its offset
_SCALAR_COST, _PARTS_COST = 110, 600

_GET = rb"(?:h.|j....)"
# What follows the maker, up to the data: as bytes from protocol 3 on, and as text for _codecs.encode before that.
_HEAD = re.compile(
    rb"(?P<dtype>%b)(?:C(?P<nbytes>[\x01-\x10])|(?P<encode>%b)X(?P<length>[\x01-\x20])\0\0\0)" % (_GET, _GET), re.DOTALL
)
_MEMOIZED_TAIL = b"\x94\x86\x94R\x94"
_BYTES_TAIL = struct.Struct("<cI2sI2sI")
_TEXT_TAIL = re.compile(rb"r(....)(%b)\x86r(....)Rr(....)\x86r(....)Rr(....)" % _GET, re.DOTALL)
_FIVE_INDEXES = struct.Struct("<5I")


@dataclass(frozen=True, slots=True, eq=False)
class Form:
    """What the scalars of one type share. `encoding` is given where their bytes were pickled as text."""

    maker: Global
    dtype: Any
    encoding: str | None


@dataclass(slots=True, eq=False)
class Scalar:
    form: Form
    data: bytes

    def parts(self) -> list[Any]:
        """The objects that its opcodes put into the memo, in order. The last is the call that it stands for."""
        maker, dtype, encoding = self.form.maker, self.form.dtype, self.form.encoding
        parts: list[Any] = [self.data]
        if encoding:
            text = self.data.decode("latin1")
            parts = [text, inner := (text, encoding), Call(_ENCODE, inner)]
        return [*parts, arguments := (dtype, parts[-1]), Call(maker, arguments)]

    def call(self) -> Call:
        call: Call = self.parts()[-1]
        return call


class Memo:
    def __init__(self, budget: Budget) -> None:
        self.objects: list[Any] = []
        self.scalar_maker: Global | None = None
        self._budget = budget
        self._forms: dict[tuple[int, ...], Form] = {}

    def meet(self, name: Global) -> None:
        if name in _MAKERS:
            self.scalar_maker = name

    def put_out_of_turn(self, index: int, value: Any, offset: int) -> None:
        """Python 2 skips index 0, and an optimized pickle may skip any."""
        if not 0 <= index < offset + _SLACK:
            raise ValueError
        if (lacking := index + 1 - len(self.objects)) > 0:
            self._budget.spend(memory=8 * lacking)
            self.objects += [_UNSET] * lacking
        elif self.objects[index] is not _UNSET:
            self.get(index)  # parts are found through their scalar, which this may replace
        self.objects[index] = value

    def get(self, index: int) -> Any:
        value = self.objects[index]
        if index < 0 or value is _UNSET:
            raise IndexError
        if value is not _PART and type(value) is not Scalar:
            return value
        last = index
        while self.objects[last] is _PART:
            last += 1
        parts = self.objects[last].parts()
        self.objects[last + 1 - len(parts) : last + 1] = parts
        self._budget.memory += _PARTS_COST
        return self.objects[index]

    def scalar_at(self, buffer: bytes, at: int, maker: Global) -> tuple[Scalar, int] | None:
        """The scalar whose maker was fetched just before `at`, and its end, if it is written in the usual way."""
        if not (head := _HEAD.match(buffer, at)):
            return None
        end = head.end() + (head["nbytes"] or head["length"])[0]
        data, index = buffer[head.end() : end], len(self.objects)
        if head["nbytes"]:
            encoding, tail = None, _MEMOIZED_TAIL
            if not buffer.startswith(tail, end):
                tail = _BYTES_TAIL.pack(b"r", index, b"\x86r", index + 1, b"Rr", index + 2)
            if not buffer.startswith(tail, end):
                return None
        else:
            found = _TEXT_TAIL.match(buffer, end)
            if not found or b"".join(found.group(1, 3, 4, 5, 6)) != _FIVE_INDEXES.pack(*range(index, index + 5)):
                return None
            encoding, tail = self._fetched(found[2]), found[0]
            if encoding != "latin1" or self._fetched(head["encode"]) != _ENCODE or max(data) > 0xC3:
                return None
            data = data.decode().encode("latin1")
        dtype = self._fetched(head["dtype"])
        if (key := (id(maker), id(dtype), bool(encoding))) not in self._forms:
            self._forms[key] = Form(maker, dtype, encoding)
            self._budget.memory += _PARTS_COST
        scalar = Scalar(self._forms[key], data)
        self.objects += (_PART, _PART, _PART, _PART, scalar) if encoding else (_PART, _PART, scalar)
        self._budget.memory += _SCALAR_COST
        return scalar, end + len(tail)

    def _fetched(self, opcode: bytes) -> Any:
        return self.get(int.from_bytes(opcode[1:], "little"))
