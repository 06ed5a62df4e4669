"""`convert source`: the Python source that a file carries.

Definitions are found by indentation, not by parsing, so Python 2 and TorchScript work like any other.
"""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from readers import limits
from readers.contents import Contents, SourceText
from readers.errors import TensorError
from readers.text import listed, utf8_text

_TOKEN = re.compile(
    r"""\#[^\n]*|(?P<string>\"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\Z)|'''(?:\\.|[^\\])*?(?:'''|\Z)"""
    r"""|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)|\\\n|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<end>\n)""",
    re.DOTALL,
)
_HEAD = re.compile(r"\s*(?:class|(?:async\s+)?def)\s+(\w+)")


@dataclass
class _Definition:
    name: str
    indent: int
    first: int
    last: int = 0


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


class _Source:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.verbatim: set[int] = set()  # lines inside a string, where spaces are part of the value
        self.definitions: list[_Definition] = []
        open_now: list[_Definition] = []
        decorated = None
        for first, last in self._statements(text + "\n"):
            line = self.lines[first]
            while open_now and _indent(line) <= open_now[-1].indent:
                open_now.pop()
            start = first if decorated is None else decorated
            if (head := _HEAD.match(line)) and len(open_now) < 20:
                name = ".".join([*(outer.name for outer in open_now[-1:]), head[1]])
                open_now.append(_Definition(name, _indent(line), start))
                self.definitions.append(open_now[-1])
            decorated = start if line.lstrip().startswith("@") else None
            for definition in open_now:
                definition.last = last

    def _statements(self, text: str) -> Iterator[tuple[int, int]]:
        """The first and last line of each logical line that is no blank or comment."""
        first = number = depth = 0
        for token in _TOKEN.finditer(text):
            breaks = token[0].count("\n")
            if token.lastgroup == "string" and breaks:
                opening = self.lines[number]
                inner = range(number + 1, min(number + 1 + breaks, len(self.lines)))
                is_docstring = number == first and opening.lstrip().lstrip("rRuU").startswith(token[0][:3])
                filled = (self.lines[at] for at in inner if self.lines[at].strip())
                if not is_docstring or any(_indent(line) < _indent(opening) for line in filled):
                    self.verbatim.update(inner)
            depth = max(0, depth + (token.lastgroup == "open") - (token.lastgroup == "close"))
            if token.lastgroup == "end" and not depth:
                if self.lines[first].lstrip()[:1] not in ("", "#"):
                    yield first, number
                first = number + 1
            number += breaks

    def dedented(self, definition: _Definition) -> Iterator[str]:
        for number in range(definition.first, definition.last + 1):
            line = self.lines[number]
            yield line if number in self.verbatim else line[min(definition.indent, _indent(line)) :]


def _text(source: SourceText) -> str:
    if not isinstance(source.text, str):
        limits.check(source.text.size, limits.HEADER_BYTES, "bytes of source")
    text = source.text if isinstance(source.text, str) else utf8_text(source.text.read(0, source.text.size))
    return text.replace("\r\n", "\n").rstrip("\n")


def _distinct(contents: Contents) -> Iterator[tuple[SourceText, str]]:
    """Each source once, with its text. StyleGAN repeats one module's for each of its objects."""
    objects, texts = set(), set()
    for source in contents.sources:
        if id(source.text) not in objects and (key := (source.name, source.module, _text(source))) not in texts:
            texts.add(key)
            yield source, key[2]
        objects.add(id(source.text))


def lines(contents: Contents, wanted: str | None) -> Iterator[str]:
    shown, names = 0, []
    for source, text in _distinct(contents):
        title = f"# {source.module}.{source.name}, from {source.file}" if source.name else f"# {source.file}"
        if wanted is None:
            yield from [*["", ""] * bool(shown), title.replace("\n", " "), *text.split("\n")]
            shown += 1
            continue
        limits.check(len(text), limits.SOURCE_BYTES, "bytes in one source file")
        parsed = _Source(text)
        for definition in parsed.definitions:
            names.append(definition.name)
            if wanted in (definition.name, f"{source.module}.{definition.name}"):
                yield from [*["", ""] * bool(shown), title.replace("\n", " "), *parsed.dedented(definition)]
                shown += 1
    if wanted is not None and not shown:
        near = difflib.get_close_matches(wanted, list(dict.fromkeys(names))[:20_000], 6, 0)
        raise TensorError(f"its source defines no '{wanted}'; the nearest names are {listed(near) or 'none'}")
