"""The declared options as typer's, and the flags that only the command line has."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, TypeAlias

import typer

from convert.options import OPTIONS, RUNNING, Group, Option, one_of

Command: TypeAlias = Callable[..., None]

JSON = {"json": Option(RUNNING, "Print the result as JSON.")}
QUIET = {"quiet": Option(RUNNING, "No progress or summary; warnings remain.", flags=("--quiet", "-q"))}
_PROGRESS = "A bar at a terminal (auto), a line of JSON on standard error for each event (json), or none."
PROGRESS = {"progress": one_of(RUNNING, _PROGRESS, "auto|json|none", "--progress", ("auto", "json", "none"))}
REPORTING = QUIET | JSON | PROGRESS


def flags_of(name: str, option: Option) -> tuple[str, ...]:
    return option.flags or (f"--{name.replace('_', '-')}",)


def _parameter(name: str, option: Option) -> inspect.Parameter:
    def complete(incomplete: str) -> list[str]:
        return [choice for choice in option.choices if choice.startswith(incomplete.lower())]

    declared = typer.Option(
        *flags_of(name, option),
        help=option.help,
        metavar=option.value,
        show_default=False,
        autocompletion=complete if option.choices else None,
    )
    kind: Any = option.typed_as | None if option.value else bool
    default = None if option.value else False
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, declared]
    )


def with_flags(
    groups: Group, more: dict[str, Option] | None = None, without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Show typer a command's `**typed` as the options of these groups, and `more`."""
    options = {name: option for name, option in OPTIONS.items() if option.group in groups and name not in without} | (
        more or {}
    )

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters = own + [_parameter(name, option) for name, option in options.items()]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate
