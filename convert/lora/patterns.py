"""PEFT's `alpha_pattern` and `rank_pattern`: regular expressions, of which the first that ends a module's path counts.

`re` would try each on each module, and may backtrack for ever. Here a pattern is followed backwards through the
endings that the paths have, all at once. A plain name then takes a step a letter, however many modules there are.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

from readers.errors import InputError
from readers.text import shorten

MOST_STEPS = 20_000_000  # some seconds
_LONGEST_PATH = 1000
_START = "\n"  # stands before each path


class _TooHardError(Exception):
    pass


class _Endings:
    def __init__(self, paths: Iterable[str]) -> None:
        self._steps = 0
        self._letters_before: dict[str, set[str]] = defaultdict(set)
        for path in paths:
            text = _START + path[-_LONGEST_PATH:]
            for at in range(1, len(text) + 1):
                self._letters_before[text[at:]].add(text[at - 1])
        self._alphabet = set[str]().union(*self._letters_before.values()) - {_START}

    def matching(self, pattern: str) -> set[str]:
        return self._longer(_parser.parse(pattern), {""})

    def _longer(self, pattern: Any, endings: set[str]) -> set[str]:
        """The endings that are a match of the parsed `pattern`, followed by one of `endings`."""
        if pattern.state.flags != re.UNICODE:
            raise _TooHardError
        for item in reversed(pattern.data):
            self._steps += len(endings) + 1
            if self._steps > MOST_STEPS:
                raise _TooHardError
            endings = self._longer_by(item, pattern.state, endings)
        return endings

    def _longer_by(self, item: Any, state: Any, endings: set[str]) -> set[str]:
        match str(item[0]), item[1]:
            case "LITERAL", code:
                return self._after({chr(code)}, endings)
            case "ANY", _:
                return self._after(self._alphabet, endings)
            case "IN" | "NOT_LITERAL", _:
                one_letter = _compiler.compile(_parser.SubPattern(state, [item]))
                self._steps += len(self._alphabet)
                return self._after(set(filter(one_letter.match, self._alphabet)), endings)
            case "AT", _parser.AT_BEGINNING | _parser.AT_BEGINNING_STRING:
                return self._after({_START}, endings)
            case "AT", _parser.AT_END | _parser.AT_END_STRING:
                return endings & {""}
            case "SUBPATTERN", (_, 0, 0, inner):
                return self._longer(inner, endings)
            case "BRANCH", (_, choices):
                return set[str]().union(*(self._longer(choice, endings) for choice in choices))
            case "MAX_REPEAT" | "MIN_REPEAT", (least, most, inner):
                return self._repeated(inner, least, most, endings)
            case "ASSERT", (1, ahead):
                return endings & self._longer(ahead, set(self._letters_before))
            case "ASSERT_NOT", (1, ahead):
                return endings - self._longer(ahead, set(self._letters_before))
        raise _TooHardError

    def _after(self, letters: set[str], endings: set[str]) -> set[str]:
        before = self._letters_before
        return {letter + ending for ending in endings for letter in before.get(ending, ()) if letter in letters}

    def _repeated(self, pattern: Any, least: int, most: int, endings: set[str]) -> set[str]:
        for _ in range(min(least, _LONGEST_PATH + 1)):
            endings = self._longer(pattern, endings)
        found, newest = set(endings), endings
        for _ in range(most - least):
            if not (newest := self._longer(pattern, newest) - found):
                break
            found |= newest
        return found


def first_matches(patterns: Iterable[str], paths: Iterable[str]) -> dict[str, int]:
    """For each path that one of the patterns matches, from its start or from a dot, the place of the first."""
    paths = list(paths)
    endings = _Endings(paths)
    places: dict[str, int] = {}
    for place, pattern in enumerate(patterns):
        said = f"its configuration has the pattern '{shorten(pattern)}'"
        try:
            places |= dict.fromkeys(endings.matching(pattern).difference(places), place)
        except (re.error, OverflowError, RecursionError):
            raise InputError(f"{said}, which is not valid; correct it") from None
        except _TooHardError:
            raise InputError(f"{said}, which is too intricate to follow; give the modules' plain names") from None
    found = {}
    for path in paths:
        after_dots = (path[dot.end() :] for dot in re.finditer(r"\.", path[:_LONGEST_PATH]))
        if matched := [places[ending] for ending in (_START + path, path, *after_dots) if ending in places]:
            found[path] = min(matched)
    return found
