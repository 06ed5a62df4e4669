"""Pickle protocols 0 to 5, from opcodes to inert data. Nothing is imported and nothing is called.

The opcodes are described in CPython's Lib/pickletools.py.
"""

import codecs
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from readers import limits
from readers.blobs.blob import Blob
from readers.errors import DOWNLOAD_AGAIN, InputError
from readers.monitor import pulse
from readers.pickles.data import Budget, Call, Dict, Global, Persistent, Py2String, Set, Span
from readers.pickles.memo import Memo
from readers.text import utf8_text

INLINE_BYTES = 256
LONGEST_INT_BYTES = 1024

# No pickler writes these escapes, and decoding one would send a warning to the program that we are part of.
_BAD_ESCAPE = re.compile(rb"""\\(?:[^'"abfnrtvx0-7]|[4-7][0-7]{2})""")


@dataclass(frozen=True)
class Pickle:
    value: Any
    end: int
    protocol: int
    globals: list[Global]
    persistent: list[Persistent]


class PickleError(InputError):
    """A pickle that stops early; `partial` is what had been read by `offset`."""

    offset: int
    partial: list[Any]


def read_pickle(blob: Blob, offset: int = 0, budget: Budget | None = None) -> Pickle:
    return _Machine(blob, offset, budget or Budget()).run()


class _Machine:
    def __init__(self, blob: Blob, offset: int, budget: Budget) -> None:
        self.blob = blob
        self.budget = budget
        self.buffer = b""
        self.base = offset
        self.at = 0
        self.stack: list[Any] = []
        self.marks: list[list[Any]] = []
        self.memo = Memo(budget)
        self.protocol = 0
        self.globals: dict[Global, Global] = {}
        self.persistent: list[Persistent] = []

    def run(self) -> Pickle:
        offset = self.base
        try:
            while True:
                pulse()
                memory = 0
                for done in range(4096):
                    offset = self.base + self.at
                    if self.at >= len(self.buffer):
                        self.fill(1)
                    code = self.buffer[self.at]
                    self.at += 1
                    if code == 0x2E:
                        self.budget.spend(done + 1, memory)
                        value, names = self.stack.pop(), list(self.globals)
                        return Pickle(value, offset + 1, self.protocol, names, self.persistent)
                    action, cost = _OPCODES[code]
                    action(self)
                    memory += cost
                self.budget.spend(4096, memory)
        except EOFError:
            cause = f"the file is truncated: a pickle runs past its {self.blob.size:,} bytes"
        except (IndexError, KeyError, ValueError):
            cause = f"the file is damaged: opcode {self.blob.read(offset, 1).hex()} makes no sense"
        if any(name.module.startswith("joblib.") for name in self.globals):
            error = PickleError("a joblib file, which is not read; load it with joblib and use pickle.dump")
        else:
            error = PickleError(f"{cause} (stopped at offset {offset}); {DOWNLOAD_AGAIN}")
        error.offset = offset
        error.partial = [item for stack in (*self.marks, self.stack) for item in stack]
        raise error

    def fill(self, nbytes: int) -> None:
        # Small at first: legacy and tar files hold many tiny pickles.
        wanted = max(nbytes, min(4 * len(self.buffer) + 512, 1 << 14))
        self.base += self.at
        self.buffer, self.at = self.blob.read(self.base, wanted), 0
        if len(self.buffer) < nbytes:
            raise EOFError

    def take(self, nbytes: int) -> bytes:
        if self.at + nbytes > len(self.buffer):
            self.fill(nbytes)
        self.at += nbytes
        return self.buffer[self.at - nbytes : self.at]

    def number(self, nbytes: int) -> int:
        return int.from_bytes(self.take(nbytes), "little")

    def line(self) -> bytes:
        while (end := self.buffer.find(b"\n", self.at)) < 0:
            have, left = len(self.buffer) - self.at, self.blob.size - self.base - self.at
            limits.check(have, limits.HEADER_BYTES, "bytes in one line of a text pickle")
            self.fill(max(have + 1, min(2 * have, left, limits.HEADER_BYTES)))
        line, self.at = self.buffer[self.at : end], end + 1
        self.budget.memory += len(line)
        if len(line) > INLINE_BYTES:
            self.budget.spend()
        return line

    def span(self, kind: Literal["bytes", "text", "py2"], nbytes: int) -> Span:
        offset = self.base + self.at
        if offset + nbytes > self.blob.size:
            raise EOFError
        self.at += nbytes
        return Span(kind, offset, nbytes)

    def string(self, kind: Literal["bytes", "text", "py2"], width: int) -> Any:
        nbytes = self.number(width)
        if nbytes > INLINE_BYTES:
            return self.span(kind, nbytes)
        self.budget.memory += nbytes
        data = self.take(nbytes)
        return utf8_text(data) if kind == "text" else Py2String(data) if kind == "py2" else data

    def long(self, width: int) -> Any:
        nbytes = self.number(width)
        if nbytes > LONGEST_INT_BYTES:  # Python refuses to print such a number
            return Call(Global("builtins", "int"), (self.span("bytes", nbytes),))
        self.budget.memory += nbytes
        return int.from_bytes(self.take(nbytes), "little", signed=True)

    def decimal(self) -> Any:
        line = self.line()
        return line == b"01" if line in (b"00", b"01") else int(line.removesuffix(b"L"))

    def quoted(self) -> Py2String:
        line = self.line().rstrip(b"\r")
        if len(line) < 2 or line[0] != line[-1] or line[0] not in b"'\"":
            raise ValueError
        if _BAD_ESCAPE.search(line[1:-1].replace(b"\\\\", b"_")):
            raise ValueError
        return Py2String(codecs.escape_decode(line[1:-1])[0])

    def mark(self) -> None:
        self.marks.append(self.stack)
        self.stack = []

    def marked(self) -> list[Any]:
        items, self.stack = self.stack, self.marks.pop()
        return items

    def last(self, count: int) -> list[Any]:
        if len(self.stack) < count:
            raise IndexError
        items = self.stack[-count:]
        del self.stack[-count:]
        return items

    def name(self, module: Any, name: Any) -> Global:
        module, name = (utf8_text(self.blob.read(s.offset, 4096)) if type(s) is Span else s for s in (module, name))
        if type(module) is not str or type(name) is not str:
            raise ValueError
        found = Global(module, name)
        found = self.globals.setdefault(found, found)
        self.memo.meet(found)
        return found

    def named(self) -> Global:
        return self.name(self.line().decode(), self.line().decode())

    def extension(self, width: int) -> Global:
        return self.name("copyreg", f"extension_{self.number(width)}")

    def reference(self, key: Any) -> Persistent:
        self.persistent.append(Persistent(key))
        return self.persistent[-1]

    def put(self, index: int) -> None:
        if index == len(objects := self.memo.objects):
            objects.append(self.stack[-1])
        else:
            self.memo.put_out_of_turn(index, self.stack[-1], self.base + self.at)

    def get(self, index: int) -> None:
        value = self.memo.get(index)
        if value is self.memo.scalar_maker and value and (found := self.memo.scalar_at(self.buffer, self.at, value)):
            value, self.at = found
        self.stack.append(value)

    def extend(self, items: list[Any]) -> None:
        match self.stack[-1]:
            case list(target) | Set(target):
                target += items
            case Call() as call:
                call.items = call.items or []
                call.items += items
            case _:
                raise ValueError

    def update(self, pairs: list[Any]) -> None:
        match self.stack[-1]:
            case Dict(target):
                target += _paired(pairs)
            case Call() as call:
                call.pairs = call.pairs or []
                call.pairs += _paired(pairs)
            case _:
                raise ValueError

    def build(self) -> None:
        state = self.stack.pop()
        if type(self.stack[-1]) is Call:
            self.stack[-1].state = state
        elif type(self.stack[-1]) in (Global, Persistent):
            self.stack[-1] = Call(self.stack[-1], (), state=state)
        else:
            raise ValueError

    def start(self) -> None:
        self.protocol = self.number(1)
        if self.protocol > 5:
            raise ValueError


def _paired(pairs: list[Any]) -> list[Any]:
    if len(pairs) % 2:
        raise ValueError
    return pairs


def _call(callee: Any, args: Any, kwargs: Any = None) -> Call:
    return Call(callee, args if type(args) is tuple else (args,), kwargs)


def _instance(items: list[Any]) -> Call:
    return Call(items[0], tuple(items[1:]))


def _push(make: Callable[[_Machine], Any], cost: int) -> tuple[Callable[[_Machine], object], int]:
    def action(machine: _Machine) -> None:
        value = make(machine)  # first, because it may replace the stack
        machine.stack.append(value)

    return action, cost


# Each opcode's action, and about how many bytes it leaves allocated.
_ACTIONS: dict[str, tuple[Callable[[_Machine], object], int]] = {
    "\x80": (_Machine.start, 0),  # PROTO
    "\x95": (lambda m: m.take(8), 0),  # FRAME
    "(": (_Machine.mark, 64),
    "0": (lambda m: m.stack.pop() if m.stack else m.marked(), 0),  # POP
    "1": (_Machine.marked, 0),  # POP_MARK
    "2": _push(lambda m: m.stack[-1], 8),  # DUP
    "N": _push(lambda m: None, 8),
    "\x88": _push(lambda m: True, 8),
    "\x89": _push(lambda m: False, 8),
    "I": _push(_Machine.decimal, 40),
    "L": _push(_Machine.decimal, 40),
    "J": _push(lambda m: int.from_bytes(m.take(4), "little", signed=True), 40),
    "K": _push(lambda m: m.take(1)[0], 8),
    "M": _push(lambda m: m.number(2), 40),
    "\x8a": _push(lambda m: m.long(1), 40),
    "\x8b": _push(lambda m: m.long(4), 40),
    "F": _push(lambda m: float(m.line()), 32),
    "G": _push(lambda m: struct.unpack(">d", m.take(8))[0], 32),  # the one big-endian field
    "S": _push(_Machine.quoted, 80),
    "T": _push(lambda m: m.string("py2", 4), 100),
    "U": _push(lambda m: m.string("py2", 1), 80),
    "V": _push(lambda m: m.line().decode("raw-unicode-escape"), 64),
    "X": _push(lambda m: m.string("text", 4), 80),
    "\x8c": _push(lambda m: m.string("text", 1), 64),
    "\x8d": _push(lambda m: m.string("text", 8), 100),
    "B": _push(lambda m: m.string("bytes", 4), 100),
    "C": _push(lambda m: m.string("bytes", 1), 48),
    "\x8e": _push(lambda m: m.string("bytes", 8), 100),
    "\x96": _push(lambda m: Call(Global("builtins", "bytearray"), (m.string("bytes", 8),)), 300),
    "\x97": _push(lambda m: Call(Global("pickle", "PickleBuffer"), ()), 200),  # its data went elsewhere
    "\x98": (lambda m: m.stack[-1], 0),  # READONLY_BUFFER
    ")": _push(lambda m: (), 8),
    "t": _push(lambda m: tuple(m.marked()), 0),
    "\x85": _push(lambda m: tuple(m.last(1)), 64),
    "\x86": _push(lambda m: tuple(m.last(2)), 64),
    "\x87": _push(lambda m: tuple(m.last(3)), 64),
    "]": _push(lambda m: [], 160),
    "l": _push(_Machine.marked, 100),
    "a": (lambda m: m.extend(m.last(1)), 8),
    "e": (lambda m: m.extend(m.marked()), 0),
    "}": _push(lambda m: Dict([]), 160),
    "d": _push(lambda m: Dict(_paired(m.marked())), 180),
    "s": (lambda m: m.update(m.last(2)), 96),
    "u": (lambda m: m.update(m.marked()), -64),  # its mark is freed
    "\x8f": _push(lambda m: Set([]), 300),
    "\x90": (lambda m: m.extend(m.marked()), 0),
    "\x91": _push(lambda m: Set(m.marked(), frozen=True), 240),
    "p": (lambda m: m.put(int(m.line())), 8),
    "q": (lambda m: m.put(m.take(1)[0]), 0),
    "r": (lambda m: m.put(int.from_bytes(m.take(4), "little")), 8),
    "\x94": (lambda m: m.memo.objects.append(m.stack[-1]), 8),
    "g": (lambda m: m.get(int(m.line())), 8),
    "h": (lambda m: m.get(m.take(1)[0]), 8),
    "j": (lambda m: m.get(m.number(4)), 8),
    "c": _push(_Machine.named, 300),
    "\x93": _push(lambda m: m.name(*m.last(2)), 200),
    "\x82": _push(lambda m: m.extension(1), 200),
    "\x83": _push(lambda m: m.extension(2), 200),
    "\x84": _push(lambda m: m.extension(4), 200),
    "R": _push(lambda m: _call(*m.last(2)), 200),
    "\x81": _push(lambda m: _call(*m.last(2)), 200),  # NEWOBJ
    "\x92": _push(lambda m: _call(*m.last(3)), 200),  # NEWOBJ_EX
    "i": _push(lambda m: Call(m.named(), tuple(m.marked())), 500),
    "o": _push(lambda m: _instance(m.marked()), 200),
    "b": (_Machine.build, 100),
    "P": _push(lambda m: m.reference(m.line().decode()), 160),
    "Q": _push(lambda m: m.reference(m.stack.pop()), 100),
}
_OPCODES = {ord(code): action for code, action in _ACTIONS.items()}
