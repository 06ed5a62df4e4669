"""For a word that we do not take, the one thing that was probably meant."""

import difflib
from collections.abc import Collection

from convert.mixes import REQUESTS, meant_type
from readers.errors import UsageError
from readers.text import listed, program, quoted

_CLOSE = 0.75

_COMMANDS = {
    **dict.fromkeys(("info", "ls", "list", "describe", "summary", "dump", "view", "metadata"), "inspect"),
    **dict.fromkeys(("check", "validate", "test"), "verify"),
    **dict.fromkeys(("compare", "cmp"), "diff"),
    **dict.fromkeys(("print", "cat"), "show"),
}
_CONVERTING = ("convert", "quantize", "quantise", "quant", "export", "run")
_FLAGS = {
    **dict.fromkeys(("quant", "quantize", "quantization", "qtype", "outtype", "precision", "bits"), "--type"),
    **dict.fromkeys(("format", "fmt", "output-format"), "--to"),
    **dict.fromkeys(("out", "outfile", "dst", "output-path", "output-dir", "outdir", "out-dir"), "-o"),
    **dict.fromkeys(("y", "yes", "replace"), "--force"),
    **dict.fromkeys(("n", "dry", "simulate"), "--dry-run"),
    **dict.fromkeys(("shard-size", "split-max-size"), "--max-shard-size"),
    **dict.fromkeys(("ema-only", "use-ema", "extract-ema"), "--ema"),
    **dict.fromkeys(("j", "jobs", "nthreads", "workers"), "--threads"),
    "silent": "--quiet",
    "V": "--version",
    "override-kv": "--metadata",
}
_ADVICE = {
    "--pure": "a type with no _s, _m or _l, such as --type q4_k, is not mixed",
    "--leave-output-tensor": r"--tensor-type-rules '^output\.weight$=f16' keeps that tensor from being quantized",
}


def _meant_flag(flag: str, following: str | None, flags: Collection[str]) -> str | None:
    name = flag.lstrip("-").replace("_", "-")
    if "--type" in flags and (meant := meant_type(name, REQUESTS)):
        return f"--type {meant}"
    if "--to" in flags and name in ("safetensors", "gguf"):
        return f"--to {name}"
    known = _FLAGS.get(name)
    if known == "--type" and known in flags and following and (meant := meant_type(following, REQUESTS)):
        return f"--type {meant}"
    if known in flags or (known == "-o" and "--to" in flags):
        return known
    by_name = {own.lstrip("-"): own for own in flags if own.startswith("--")}
    begun = [own for own in by_name if len(name) > 2 and own.startswith(name)]
    close = begun if len(begun) == 1 else difflib.get_close_matches(name.lower(), by_name, 1, _CLOSE)
    return by_name[close[0]] if close else None


def unknown_flag(flag: str, following: str | None, flags: Collection[str]) -> UsageError:
    """`following` is the word after it, which may be its value."""
    if flag in _ADVICE and "--type" in flags:
        return UsageError(f"there is no option {flag}; {_ADVICE[flag]}")
    meant = _meant_flag(flag, following, flags)
    way_out = f"did you mean `{meant}`?" if meant else "--help lists this command's options"
    return UsageError(f"there is no option {flag}; {way_out}")


def unknown_command(word: str, rest: list[str], commands: Collection[str]) -> UsageError | None:
    """For a first word that is no file."""
    if not word.isalpha():
        return None
    name = word.lower()
    if name in _CONVERTING and rest:
        meant = rest
    elif name == "version":
        meant = ["--version"]
    elif _COMMANDS.get(name) in commands:
        meant = [_COMMANDS[name], *rest]
    elif close := difflib.get_close_matches(name, [*commands, "help"], 1, _CLOSE):
        meant = [*close, *rest]
    else:
        return None
    line = " ".join([program(), *map(quoted, meant)])
    return UsageError(f"there is no file or command '{word}'; did you mean `{line}`?")


def too_many(paths: list[str]) -> UsageError:
    return UsageError(
        f"a conversion takes IN and OUT, and was given {listed(paths)}; "
        f"quote a name that has spaces, or use `{program()} batch` for several models"
    )
