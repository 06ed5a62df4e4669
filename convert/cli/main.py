"""The entry point: picks the command by the first word, and turns failures into a message and a status."""

import gc
import io
import os
import re
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import typer

WRONG_USAGE = 2
INTERRUPTED = 130


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def _help_of(command: Callable[..., None]) -> str:
    """Its docstring, with examples that can be pasted."""
    from readers.text import program, quoted

    def as_typed(example: re.Match[str]) -> str:
        return example["lead"] + program() + re.sub(r"'([^']*)'", lambda word: quoted(word[1]), example["rest"])

    return re.sub(r"(?P<lead>  |: )convert(?P<rest> .*)", as_typed, command.__doc__ or "")


def application(first_word: str | None) -> "typer.Typer":
    """typer cannot mix positionals with subcommands, so a conversion is an application of its own."""
    import typer

    from convert.cli import commands
    from convert.cli.help import SectionedCommand

    settings: dict[str, Any] = {
        "rich_markup_mode": None,
        "pretty_exceptions_enable": False,
        "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 100},
    }
    app = typer.Typer(**settings)
    if first_word in commands.SUBCOMMANDS:
        for command in commands.SUBCOMMANDS.values():
            app.command(cls=SectionedCommand, help=_help_of(command))(command)
    else:
        own = {"help": _help_of(commands.convert), "context_settings": settings["context_settings"]}
        app.command(cls=SectionedCommand, no_args_is_help=True, **own)(commands.convert)
    return app


def _first_word(arguments: list[str]) -> str | None:
    # A shell that asks for completions passes the words so far in its own way.
    typed = os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS") or ""
    words = arguments or typed.split()[1:]
    return words[0] if words else None


def _dispatch(arguments: list[str]) -> int:
    import typer

    from convert.cli import commands, failures, other_tools, terminal
    from readers.errors import UsageError
    from readers.text import program

    name = program().removeprefix("python -m ")  # completion is installed under it
    (parsing_error,) = typer.BadParameter.__bases__  # typer has no public name for it
    try:
        words = other_tools.first_word_settled(arguments, commands.SUBCOMMANDS)
        command = typer.main.get_command(application(_first_word(words)))
        return command.main(other_tools.as_ours(words, command), prog_name=name, standalone_mode=False) or 0
    except SystemExit as stop:  # after completions
        return stop.code if isinstance(stop.code, int) else 1
    except Exception as error:
        if not isinstance(error, parsing_error):
            raise
        error.show(text := io.StringIO())  # type: ignore[attr-defined]
        terminal.say(text.getvalue().removesuffix("\n").split("\n"))  # it quotes what was typed
        failures.print_if_asked(arguments, failures.facts(UsageError("")), error.format_message())  # type: ignore[attr-defined]
        return WRONG_USAGE


def run(arguments: list[str]) -> int:
    from convert.cli import failures, terminal
    from readers.blobs.remote.links import concealed
    from readers.errors import ConvertError, StillRunningError, UsageError
    from readers.text import printable

    status, facts = 1, failures.facts(KeyboardInterrupt())
    try:
        if (status := _dispatch(list(map(concealed, arguments)))) != INTERRUPTED:
            return status
        message = "interrupted; nothing was left half written"
    except StillRunningError as error:
        message, status = f"interrupted; {error}", INTERRUPTED
    except ConvertError as error:
        message, facts = f"error: {error}", failures.facts(error)
        status = WRONG_USAGE if isinstance(error, UsageError) else 1
    except MemoryError as error:
        facts = failures.facts(error)
        message = "error: out of memory; close other programs, raise the memory limit, or pass --threads 1"
    except OSError as error:
        facts = failures.facts(error)
        message = f"error: {printable(str(error.filename or 'output'))}: {error.strerror}; check the path and the disk"
    # Only here has the traceback let go of the job's memory.
    terminal.say(message.split("\n"))
    failures.print_if_asked(arguments, facts, message)
    return status


def _prepare_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        # A closed stream's number would go to the next file that is opened, which could be the output.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def main() -> None:
    # We never multiply matrices, and starting BLAS threads takes time and address space.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(250_000)  # imports and plans make many objects, and almost no garbage
    _prepare_streams()
    for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)):
        if signal.getsignal(number) is signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, _interrupt)
    try:
        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # or Python looks through every object, several times, as it ends
