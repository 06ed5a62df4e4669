"""What users' programs may rely on. Lines may be added to surface.txt; none may change or go."""

import inspect
import json
from pathlib import Path

import typer

import convert
from convert.cli.commands import SUBCOMMANDS
from convert.cli.main import INTERRUPTED, application
from tests.support import saved, seeded


def flags():
    commands = {"": typer.main.get_command(application(None))} | typer.main.get_command(application("show")).commands
    assert list(commands)[1:] == list(SUBCOMMANDS)
    for name, command in commands.items():
        yield from (f"flag {name or 'convert'} {'/'.join(parameter.opts)}" for parameter in command.params)


def parameters(function):
    for p in inspect.signature(function).parameters.values():
        yield f"{'*' * (p.kind is p.KEYWORD_ONLY)}{p.name}" + f"={p.default!r}" * (p.default is not p.empty)


def names():
    for name in convert.__all__:
        thing = getattr(convert, name)
        if not inspect.isclass(thing):
            yield from (f"python {name}({parameter})" for parameter in parameters(thing))
            continue
        yield f"python {name}({thing.__base__.__name__})"
        members = {*vars(thing), *getattr(thing, "__annotations__", ()), *getattr(thing, "__members__", ())}
        yield from (f"python {name}.{member}" for member in sorted(members) if member[0] != "_" and member != "saved")


def fields(value, path):
    if isinstance(value, list):
        for item in value:
            yield from fields(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from fields(item, path if key == "children" else f"{path}.{key}")


def test_the_public_surface(cli):
    x, shared = seeded(2, 32), [1]
    model = {"a.w": x, "b.w": x, "a.nan": x[0] / 0}
    source = saved({"model": model, "meta": x.to("meta"), "one": shared, "two": shared}, "in/a.pth")
    found = [*flags(), *names()]
    for title, command in {
        "convert": f"{source} a.gguf --type q8_0",
        "inspect": f"inspect {source} --all",
        "verify": f"verify {source} a.gguf",
        "verify ": f"verify {source}",
        "batch": "batch in --out-dir out --to gguf",
        "verify folders": "verify in out",
        "ladder": f"ladder {source} --out-dir rungs --types f16",
    }.items():
        result = json.loads(cli(*command.split(), "--json", status=None).out)
        result |= {"results": []} if title == "verify folders" else {}
        found += fields(result, f"json {title.strip()} ")
    for title, command in {"done": "--version", "bad file": "inspect nothing", "wrong usage": "--nothing"}.items():
        found.append(f"status {title} {cli(*command.split(), status=None).status}")
    found.append(f"status interrupted {INTERRUPTED}")
    assert sorted(set(found)) == Path(__file__).with_name("surface.txt").read_text().splitlines()
