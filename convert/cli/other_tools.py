"""Command lines that people know from other tools, rewritten as ours before they are parsed.

convert model.pth -o model.gguf -t q8_0 -f
convert --imatrix m.dat model.gguf small.gguf Q4_K_M 8      as llama-quantize
convert -M convert -m model.ckpt -o model.gguf -t 8 -v      as stable-diffusion.cpp
"""

import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from convert.cli import suggestions, terminal, windows_paths
from convert.cli.flags import flags_of
from convert.mixes import REQUESTS, parse_type
from convert.options import OPTIONS
from readers.errors import UsageError
from readers.text import program, quoted

Flags: TypeAlias = Mapping[str, bool]  # a command's own, and whether each takes a value

_SPELLINGS = {alias: flags_of(name, option)[0] for name, option in OPTIONS.items() for alias in option.aliases}
_OUT = ("-o", "--output")
_IN = ("-m", "--model", "--diffusion-model")
_MODE = ("-M", "--mode")
_ONE_TENSOR = {"--output-tensor-type": r"^output\.weight$", "--token-embedding-type": r"^token_embd\.weight$"}
_NEEDLESS = ("-v", "--verbose", "--color", "--convert-name", "--allow-requantize")  # we do as much unasked
_INPUTS = [flag for name, option in OPTIONS.items() if option.is_input for flag in flags_of(name, option)]
_PATH_FLAGS = ("--out-dir", "--comfyui", *_IN, *_OUT, *_INPUTS)
_TYPE_LIKE = re.compile(r"(i?q|tq|b?fp?|float|int)\d\w*|copy|\d+", re.IGNORECASE)


class _Word(NamedTuple):
    """An option with its value, if it takes one; or, with no `flag`, an argument."""

    flag: str | None
    value: str | None = None


def _foreign_flags(flags: Flags, command: str | None) -> dict[str, bool]:
    foreign = {other: flags[ours] for other, ours in _SPELLINGS.items() if ours in flags}
    if "--tensor-type-rules" in flags:
        foreign |= dict.fromkeys(_ONE_TENSOR, True)
    if command in (None, "verify", "batch", "ladder"):
        foreign |= dict.fromkeys(_OUT, True)
    if command is None:
        foreign |= dict.fromkeys((*_IN, *_MODE), True) | dict.fromkeys(_NEEDLESS, False)
    return {flag: takes_value for flag, takes_value in foreign.items() if flag not in flags}


def _words(arguments: list[str], flags: Flags, own: Flags) -> Iterator[_Word]:
    rest = arguments[::-1]
    while rest:
        word = rest.pop()
        flag, equals, value = word.partition("=")
        if word == "--":
            yield from (_Word(None, argument) for argument in reversed(rest))
            return
        if not word.startswith("-") or word == "-":
            yield _Word(None, word)
        elif flag in flags and equals:
            yield _Word(flag, value)
        elif flags.get(word):
            if not rest:
                raise UsageError(f"{word} needs a value")
            yield _Word(word, rest.pop())
        elif word in flags:
            yield _Word(word)
        elif flags.get(word[:2]):  # -j4
            yield _Word(word[:2], word[2:])
        elif word[:2] in flags and word[2:].isalpha() and f"-{word[2]}" in flags:  # -qf
            yield _Word(word[:2])
            rest.append(f"-{word[2:]}")
        else:
            raise suggestions.unknown_flag(flag, value if equals else rest[-1] if rest else None, own)


def _is_type(word: str) -> bool:
    try:
        parse_type(word)
    except UsageError:
        return _TYPE_LIKE.fullmatch(word) is not None
    return True


def _type_name(word: str) -> str:
    """llama-quantize also takes GGUF's number for a type, and COPY."""
    by_number = {str(request.file_type): name for name, request in REQUESTS.items()}
    return "keep" if word.lower() == "copy" else by_number.get(word, word)


def _as_llama_quantize(paths: list[str], given: Collection[str]) -> tuple[list[str], list[_Word]]:
    """`IN [OUT] TYPE [THREADS]`."""
    threads = []
    if len(paths) > 2 and paths[-1].isdecimal() and _is_type(paths[-2]):
        paths, threads = paths[:-1], [_Word("--threads", paths[-1])]
    has_type = not {"--type", "--dtype"}.isdisjoint(given)
    could_be_out = len(paths) == 2 and not threads and (has_type or "--to" in given or os.path.isdir(paths[1]))
    if len(paths) not in (2, 3) or could_be_out or not _is_type(paths[-1]):
        return paths + [word.value for word in threads if word.value], []
    if has_type:
        raise UsageError(f"the type is given twice, by --type and as '{paths[-1]}'; give one")
    return paths[:-1], [_Word("--type", _type_name(paths[-1])), *threads]


def _ours(word: _Word, command: str | None) -> _Word:
    flag, value = word
    if flag == "-t" and value and value.removeprefix("-").isdecimal():  # stable-diffusion.cpp's, where -1 is "any"
        return _Word("--threads", value) if int(value) > 0 else _Word("--verbose")
    if flag in _ONE_TENSOR:
        return _Word("--tensor-type-rules", f"{_ONE_TENSOR[flag]}={value}")
    if flag in _OUT and command in ("batch", "ladder"):
        return _Word("--out-dir", value)
    return _Word(_SPELLINGS.get(flag or "", flag), value)


def _expanded_for_windows(words: list[_Word], command: str | None, takes_many: bool) -> Iterator[_Word]:
    """Only paths: not the patterns of options, nor the tensor or class that follows IN."""
    arguments = 0
    for flag, value in words:
        arguments += flag is None
        is_path = flag in _PATH_FLAGS if flag else arguments == 1 or command not in ("show", "source")
        if value is None or not is_path:
            yield _Word(flag, value)
        elif flag is None and takes_many:
            yield from (_Word(None, path) for path in windows_paths.expanded(value))
        else:
            yield _Word(flag, windows_paths.expanded_to_one(value))


def _paths(words: list[_Word], command: str | None) -> tuple[list[str], list[_Word]]:
    """The arguments in their order, and the options that some of them turn out to be."""

    def values(*flags: str | None) -> list[str]:
        return [word.value for word in words if word.flag in flags and word.value is not None]

    if modes := [mode for mode in values(*_MODE) if mode != "convert"]:
        raise UsageError(f"of stable-diffusion.cpp's modes this has only -M convert; run sd-cli for '{modes[0]}'")
    if len(values(*_IN)) > 1:
        raise UsageError("give one model as IN; --vae, --clip_l, --clip_g, --t5xxl and --llm join components to it")
    paths, outputs, options = values(*_IN) + values(None), values(*_OUT), list[_Word]()
    if command is None:
        paths, options = _as_llama_quantize(paths, [word.flag for word in words if word.flag])
    if outputs and not paths:
        raise UsageError("IN is missing; give the file to read")
    if len(outputs) > 1:
        raise UsageError("OUT is given twice; give one")
    if command is None and len(paths + outputs) > 2:
        raise suggestions.too_many(paths + outputs)
    return paths + outputs, options


def first_word_settled(arguments: list[str], commands: Collection[str]) -> list[str]:
    """`help` and `help COMMAND` as `--help`. A file of that name wins."""
    if not arguments or arguments[0] in commands or os.path.lexists(arguments[0]):
        return arguments
    first, *rest = arguments
    if first == "help":
        return [*(word for word in rest[:1] if word in commands), "--help"]
    if error := suggestions.unknown_command(first, rest, commands):
        raise error
    return arguments


def _warn_of_several_types(words: list[_Word]) -> None:
    types = [word.value for word in words if word.flag in ("--type", "--dtype") and word.value]
    if len(set(types)) > 1:
        ladder = f"{program()} ladder IN --out-dir DIR --types {quoted(','.join(dict.fromkeys(types)))}"
        terminal.warn([f"only the last --type counts, {types[-1]}; for a file of each, use `{ladder}`"])


def _rewritten(arguments: list[str], command: str | None, flags: Flags, takes_many: bool) -> list[str]:
    """`arguments` are those after the command's name, and `command` is None for a conversion."""
    foreign = _foreign_flags(flags, command)
    typed = _words(arguments, {**foreign, **flags}, flags)
    words = [word if word.flag in flags else _ours(word, command) for word in typed]
    if sys.platform == "win32":
        words = list(_expanded_for_windows(words, command, takes_many))
    paths, more = _paths(words, command)
    if command != "ladder":
        _warn_of_several_types(words)
    result: list[str] = []
    for flag, value in words + more:
        if flag is None or flag not in flags:
            continue
        if value is None:
            result.append(flag)
        else:  # a value on a switch is left for the parser to refuse
            result += [flag, value] if flags[flag] else [f"{flag}={value}"]
    return [*result, "--", *paths] if paths else result


def as_ours(arguments: list[str], command: Any) -> list[str]:
    """`command` is the parser's: a conversion, or the group of which the first word names one."""
    name = arguments[0] if arguments and hasattr(command, "commands") else None
    parameters = command.commands[name].params if name else command.params
    flags = dict.fromkeys(("-h", "--help"), False)
    for parameter in parameters:
        if parameter.param_type_name == "option":
            flags |= dict.fromkeys(parameter.opts, not parameter.is_flag)
    takes_many = any(parameter.nargs == -1 for parameter in parameters)
    own = arguments[:1] if name else []
    return own + _rewritten(arguments[len(own) :], name, flags, takes_many)
