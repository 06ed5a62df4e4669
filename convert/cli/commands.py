"""The commands. Each imports what only it needs, to keep the others quick to start."""

import glob
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from convert.cli import progress, summary, terminal
from convert.cli.flags import JSON, REPORTING, with_flags
from convert.options import FOR_ONE_OUTPUT, OPTIONS, Group, Options
from convert.version import VERSION
from readers.blobs.remote.links import local_path
from readers.blobs.session import Session
from readers.errors import UsageError, blame

_EVERY_GROUP = ~Group(0)
_IN = "A file, a shard index, a folder, ARCHIVE@MEMBER, or a URL (https:// or hf://ORG/NAME)."
_OUT = "A .safetensors or .gguf file, or a folder. Also -o OUT. Default: a name made from IN and the type."
_TYPES = "A file for each of these types. Default, with no --fits: the usual GGUF types from q2_k to q8_0."
_FITS = "A file for each of these sizes, with the best types that fit. GGUF, unless --to says otherwise."
In = Annotated[str, typer.Argument(metavar="IN", help=_IN, show_default=False)]


def _version(asked: bool) -> None:
    if asked:
        terminal.result([f"ckpt-convert {VERSION}"])
        raise typer.Exit


def _first_words(incomplete: str) -> list[str]:
    """With no command that fits, the shell completes file names itself."""
    commands = [name for name in SUBCOMMANDS if incomplete and name.startswith(incomplete)]
    return commands and commands + glob.glob(glob.escape(incomplete) + "*")


@with_flags(_EVERY_GROUP, REPORTING)
def convert(
    source: Annotated[str, typer.Argument(metavar="IN", help=_IN, show_default=False, autocompletion=_first_words)],
    destination: Annotated[str | None, typer.Argument(metavar="[OUT]", help=_OUT, show_default=False)] = None,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_version, is_eager=True)
    ] = False,
    **typed: Any,
) -> None:
    """Convert a checkpoint to safetensors or GGUF, without running its pickle.

    \b
    Examples:
      convert model.pth model.safetensors
      convert model.ckpt model.safetensors --type f16 --ema
      convert model.ckpt model.gguf --type q4_k_m
      convert flux.safetensors --vram 8GB --comfyui ComfyUI
      convert old-model/ new-model/

    \b
    Other commands, each with its own --help:
      convert inspect IN          what a file holds
      convert show IN TENSOR      a tensor's values and statistics
      convert pickle IN           its pickle, as text
      convert source IN [CLASS]   the Python source that it carries
      convert verify IN [OUT]     check a file, or a conversion
      convert diff A B            how far apart two models are
      convert batch IN... --out-dir DIR --to safetensors|gguf|folder
      convert ladder IN --out-dir DIR [--types A,B] [--fits 6GB,8GB]
      convert install-node DIR    put our nodes into a ComfyUI
    """
    from convert import job

    with progress.shown(typed):
        report = job.run(source, destination, Options.parse(typed))
    if typed["json"]:
        terminal.json_result(report)
    elif report.dry_run:
        terminal.result(summary.folded_plan(report) if sys.stdout.isatty() else summary.plan(report))
    if typed["quiet"]:
        terminal.warn(report.warnings)
    else:
        terminal.say(summary.conversion(report))


@with_flags(Group.SUBTREE | Group.READING, JSON)
def inspect(
    source: Annotated[list[str], typer.Argument(metavar="IN...", help=_IN, show_default=False)],
    tensors: Annotated[bool, typer.Option("--tensors", help="List each tensor, unfolded.")] = False,
    tree: Annotated[bool, typer.Option("--tree", help="Show the saved nesting and its plain values.")] = False,
    sizes: Annotated[
        bool, typer.Option("--sizes", help="Show the output's size and error at each type instead.")
    ] = False,
    **typed: Any,
) -> None:
    """Show what a checkpoint holds, without reading its weights. Several, or a folder of them, get a line each.

    Example: convert inspect model.ckpt --tree
    """
    from convert.views import overview, several

    if sizes:
        from convert.views import sizes as view

        if len(source) > 1:
            raise UsageError("--sizes takes one model at a time")
        with progress.shown({"progress": None}):
            found, warnings = view.sizes(source[0], Options.parse(typed))
        if typed["json"]:
            terminal.json_result({"source": source[0], "sizes": found})
        else:
            terminal.result(view.lines(found))
        terminal.warn(warnings)
        return
    if models := several.models_among(source):
        each = several.overviews(models, Options.parse(typed))
        is_sound = not any(facts["error"] for facts in each)
        if typed["json"]:
            terminal.json_result({"ok": is_sound, "results": each})
        else:
            terminal.result(several.lines(each, sys.stdout.isatty()))
        raise typer.Exit(int(not is_sound))
    facts = overview.overview(source[0], Options.parse(typed), tree or typed["json"])
    if typed["json"]:
        terminal.json_result(facts)
    else:
        terminal.result(overview.lines(facts, tensors))
    terminal.warn(facts["warnings"])


@with_flags(Group.SUBTREE | Group.READING)
def show(
    source: In,
    tensor: Annotated[
        str, typer.Argument(metavar="TENSOR", help="A name or glob, with a slice if wanted.", show_default=False)
    ],
    **typed: Any,
) -> None:
    """Show a tensor's values, its layout and its statistics.

    Example: convert show model.pth 'fc.weight[0, :8]'
    """
    from convert.views.show import lines

    with Session(ignore_checksums=typed["ignore_checksums"]) as session:
        terminal.verbatim(lines(source, tensor, Options.parse(typed), session))
        terminal.warn(session.warnings)


def pickle(source: In) -> None:
    """Print a file's pickle as text, running none of it.

    Example: convert pickle 'model.zip@*/data.pkl'
    """
    from convert.views.pickle_text import lines
    from readers.opening.paths import pickle_at
    from readers.pickles.opcodes import PickleError, read_pickle

    # A damaged pickle is just what one wants to look at.
    with Session(ignore_checksums=True) as session, blame(source):
        blob, offset = pickle_at(source, session)
        try:
            terminal.verbatim(lines(read_pickle(blob, offset).value, blob))
        except PickleError as error:
            terminal.verbatim(lines(error.partial, blob))
            raise
        finally:
            terminal.warn(session.warnings)


@with_flags(Group.READING)
def source(
    source: In,
    name: Annotated[
        str | None, typer.Argument(metavar="[CLASS]", help="A class, or Class.method.", show_default=False)
    ] = None,
    **typed: Any,
) -> None:
    """Print the Python source that an old whole-module file, a StyleGAN pickle or TorchScript carries.

    Example: convert source model.pth Net.forward
    """
    from convert.planning.inputs import open_contents
    from convert.views.source_text import lines

    with Session(ignore_checksums=typed["ignore_checksums"]) as session, blame(source):
        contents = open_contents(source, session)
        if contents.sources or name:
            terminal.verbatim(lines(contents, name), keep="\t")
        else:
            terminal.say([f"{source} carries no source code; only legacy whole modules, StyleGAN and TorchScript do"])
        terminal.warn(session.warnings)


@with_flags(_EVERY_GROUP & ~Group.WRITING, {"metadata": OPTIONS["metadata"]} | REPORTING)
def verify(
    source: In,
    output: Annotated[
        str | None, typer.Argument(metavar="[OUT]", help="Its conversion, or a batch's --out-dir.", show_default=False)
    ] = None,
    **typed: Any,
) -> None:
    """Check a file's structure, checksums and values; or compare a conversion with it, tensor by tensor.

    Give the options that the conversion was given. The exit status is 1 on a mismatch. It proves
    the write and not the choice of tensors, so read what it lists before you delete the original.

    Example: convert verify model.ckpt model.safetensors --ema
    """
    from convert.checking.verify import verify
    from convert.cli import results

    options = Options.parse(typed)
    with progress.shown(typed):
        found = verify(source, output, options)
    verdicts, ok = found.each, found.ok
    if typed["json"]:
        terminal.json_result(found.for_json)
    for verdict in verdicts:
        if not typed["json"] and not (typed["quiet"] and verdict.ok):
            terminal.result(results.verdict(verdict, brief=len(verdicts) > 1))
        terminal.warn(verdict.warnings)
    if ok and len(verdicts) > 1 and not (typed["json"] or typed["quiet"]):
        terminal.result([results.SCOPE])
    raise typer.Exit(int(not ok))


@with_flags(Group.SUBTREE | Group.RUNNING | Group.READING, REPORTING)
def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="The source, or the base model.", show_default=False)],
    b: Annotated[str, typer.Argument(metavar="B", help="What to compare with it.", show_default=False)],
    tensors: Annotated[bool, typer.Option("--tensors", help="List every tensor that differs.")] = False,
    **typed: Any,
) -> None:
    """Show how far apart two models are: names, shapes, types, each tensor's error and one overall figure.

    The exit status is 0 whenever both could be read.

    Example: convert diff model.safetensors model-q4.gguf
    """
    from convert.checking.diff import diff
    from convert.cli import differences

    with progress.shown(typed):
        found = diff(a, b, Options.parse(typed))
    if typed["json"]:
        terminal.json_result(found)
    else:
        terminal.result(differences.lines(found, tensors))
    terminal.warn(found.warnings)


@with_flags(_EVERY_GROUP, REPORTING, without=("type", "fit", *FOR_ONE_OUTPUT))
def ladder(
    source: In,
    out_dir: Annotated[
        str, typer.Option("--out-dir", metavar="DIR", help="For the files and their table.", show_default=False)
    ],
    types: Annotated[list[str] | None, typer.Option("--types", "--type", "-t", metavar="A,B", help=_TYPES)] = None,
    fits: Annotated[list[str] | None, typer.Option("--fits", "--fit", metavar="6GB,8GB", help=_FITS)] = None,
    **typed: Any,
) -> None:
    """Write many types of one model from one read of it, with a table for its model card. Only what is missing is made.

    \b
    Examples:
      convert ladder flux.safetensors --out-dir flux-gguf
      convert ladder flux.safetensors -o out --types q4_k_m,fp8 --fits 6GB
    """
    from convert.cli import ladder_summary
    from convert.ladders.run import run_ladder

    with progress.shown(typed):
        found = run_ladder(source, out_dir, types, fits, Options.parse(typed))
    if typed["json"]:
        terminal.json_result(found)
    show = terminal.result if found.dry_run and not typed["json"] else terminal.say
    show(ladder_summary.problems(found) if typed["quiet"] else ladder_summary.lines(found))
    raise typer.Exit(int(not found.ok))


@with_flags(_EVERY_GROUP, REPORTING)
def batch(
    sources: Annotated[list[str], typer.Argument(metavar="IN...", help="Files and folders.", show_default=False)],
    out_dir: Annotated[
        str, typer.Option("--out-dir", metavar="DIR", help="Mirrors the folders' layout.", show_default=False)
    ],
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", metavar="N", min=1, help="Models at a time. Default: 2.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    **typed: Any,
) -> None:
    """Convert every model in some files and folders. Outputs that are up to date are skipped.

    \b
    Examples:
      convert batch models --out-dir small --to gguf --type q8_0
      convert batch old -o tidy --to safetensors -t f16 --no-widen --drop-ema
    """
    from convert.batches.agenda import is_from_a_model_folder
    from convert.batches.run import run_batch
    from convert.cli import batch_summary

    with progress.shown(typed):
        found = run_batch(sources, local_path(out_dir), typed, jobs, scheduler)
    if typed["json"]:
        terminal.json_result(found)
    show, stream = (
        (terminal.result, sys.stdout) if typed["dry_run"] and not typed["json"] else (terminal.say, sys.stderr)
    )
    is_told = Options.parse(typed).to == "safetensors" and not typed["quiet"]
    if is_told and any(map(is_from_a_model_folder, found.results)):
        terminal.say(["note: this writes only the weights; --to folder writes folders that from_pretrained loads"])
    show(batch_summary.problems(found) if typed["quiet"] else batch_summary.lines(found, stream.isatty()))
    raise typer.Exit(int(not found.ok))


def install_node(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="ComfyUI's own folder.", show_default=False)],
) -> None:
    """Put two nodes into a ComfyUI, which convert and inspect models there. Run it again to update them.

    Example: convert install-node ComfyUI
    """
    from convert.cards.comfyui import Installation
    from convert.cards.install import install_nodes

    place = install_nodes(Installation.at(folder))
    terminal.say([f"wrote {place}", 'restart ComfyUI, and add the node "Convert and Load Model"'])


SUBCOMMANDS: dict[str, Callable[..., None]] = {
    command.__name__.replace("_", "-"): command
    for command in (inspect, show, pickle, source, verify, diff, batch, ladder, install_node)
}
