"""The options that several commands share, each defined once."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from convert.models.parts import JOINABLE, PARTS
from convert.options import TARGETS
from convert.precision.mixes import REQUESTS

Flags = dict[str, tuple[Any, Any]]


def _flag(names: str, text: str, value: str | None = None, kind: Any = str | None, choices: Any = None) -> Flags:
    def complete(incomplete: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(incomplete.lower())]

    option = typer.Option(
        *names.split(), help=text, metavar=value, show_default=False, autocompletion=choices and complete
    )
    name = names.split()[0].removeprefix("--").replace("-", "_")
    return {name: (Annotated[kind, option], None) if value else (Annotated[bool, option], False)}


_MANY = list[str] | None

SUBTREE = {
    **_flag("--key", "Take this dotted subtree.", "PATH"),
    **_flag("--all", "Take every tensor; a conversion keeps the nesting and plain values too."),
    **_flag("--ema", "Take the EMA weights."),
}
CONTENT = {
    **SUBTREE,
    **_flag("--include", "Take only names that match. Repeatable.", "GLOB", _MANY),
    **_flag("--exclude", "Leave out names that match. Repeatable.", "GLOB", _MANY),
    **_flag("--strip-prefix", "Remove this from the start of names. Repeatable.", "PREFIX", _MANY),
    **_flag("--rename", "Then replace within names. Repeatable.", "REGEX=TEXT", _MANY),
    **_flag("--add-prefix", "Then put this before names.", "PREFIX"),
    **_flag(
        "--type --dtype",
        f"Store floating-point tensors as: {', '.join(REQUESTS)}. Default: keep.",
        "TYPE",
        choices=REQUESTS,
    ),
    **_flag("--tensor-type-rules", "Types by name; the first match wins over --type.", "REGEX=TYPE,...", _MANY),
    **_flag(
        "--target",
        "Whose rules to apply: auto, sd.cpp or none. auto is sd.cpp for a known diffusion model going to GGUF.",
        "TARGET",
        choices=TARGETS,
    ),
    **{k: v for part in JOINABLE for k, v in _flag(f"--{part}", f"Join this {part} into the output.", "FILE").items()},
    **_flag("--only", f"Extract one component: {', '.join(PARTS)}.", "PART", choices=PARTS),
    **_flag("--imatrix", "An importance matrix for the quantizers (.dat or GGUF).", "FILE"),
}
WRITING = {
    **_flag("--metadata", "Add a metadata entry. Repeatable.", "KEY=VALUE", _MANY),
    **_flag("--max-shard-size", "Write safetensors shards of at most this size, and an index.", "5GB"),
    **_flag("--dry-run", "Show the plan and the output's size; write nothing."),
    **_flag("--verify", "Compare the output with the input before it takes its name."),
    **_flag("--force", "Replace an existing output."),
}
JSON = _flag("--json", "Print the result as JSON.")
CHECKSUMS = _flag("--ignore-checksums", "Go on after a bad checksum, with a warning.")
RUNNING = {
    **_flag("--quiet -q", "No progress or summary; warnings remain."),
    **JSON,
    **_flag("--threads", "Worker threads. Default: one for each core, up to 8.", "N", int | None),
    **CHECKSUMS,
}


def with_flags(flags: Flags) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show typer a command's `**given` as these options."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            for name, (annotation, default) in flags.items()
        ]
        command.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
        return command

    return decorate
