"""Writing an output, whole or not at all: a file, a set of shards or a folder."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from readers.blobs.spill import Room
from readers.errors import ConvertError, OutputError, blame, set_aside
from writers import disk, in_use, stream
from writers.exchange import Exchange
from writers.formats.layout import Layout
from writers.staging import flush_file, inherit_access, signals_held
from writers.workers import Times

Approve: TypeAlias = Callable[[Mapping[Path, Path]], None]  # is told where each new file is for now


class Destination(NamedTuple):
    """The path of a file, beside which any shards go; or that of a folder."""

    path: Path
    is_folder: bool = False

    @property
    def folder(self) -> Path:
        return self.path if self.is_folder else self.path.parent

    def exchanges(self) -> list[Exchange]:
        """The first is the one to use. A new folder is made beside its place, and then renamed."""
        inside = [Exchange(self.path / "convert")] if self.is_folder and os.path.isdir(self.path) else []
        return [*inside, Exchange(self.path)] if self.path.name else inside

    def recover(self) -> None:
        """Clear up after a run that was killed, so that there is one whole output or none."""
        for exchange in self.exchanges():
            exchange.recover(self.path)


@dataclass(frozen=True, eq=False)
class Output:
    """All the files that one conversion makes, and what it may replace.

    `rivals` lists the files that a loader would mistake for some of the `weights`, and that must go too.
    A small file that has its bytes already is left alone.
    `approve` sees the finished files before they take their names, and may raise to leave everything as it was.
    """

    destination: Destination
    weights: Mapping[Path, Layout]
    small_files: Mapping[Path, Layout] = field(default_factory=dict)
    rivals: Callable[[], list[Path]] = list
    may_replace: Callable[[Path], bool] = lambda _: False
    inputs: Sequence[os.stat_result] = ()
    temporary: Room | None = None
    approve: Approve = lambda _: None

    @property
    def files(self) -> dict[Path, Layout]:
        """Weights come last, since nothing loads without them."""
        return {**self.small_files, **self.weights}


def _require_folder_or_absent(folder: Path) -> None:
    if not os.path.isdir(place := disk.nearest_existing(folder)):
        raise OutputError("it is no folder, so the output cannot go into it; choose another name", path=str(place))


@contextlib.contextmanager
def _made_folders(folder: Path) -> Iterator[None]:
    """Make a folder and those above it. After a failure, those that were made go again if they are empty."""
    absent = [place for place in (folder, *folder.parents) if not os.path.lexists(place)]
    try:
        if absent:
            os.makedirs(folder, exist_ok=True)
        yield
    except BaseException:
        for place in absent:
            with contextlib.suppress(OSError):
                place.rmdir()
        raise


def _refuse_inputs(output: Output, paths: Sequence[Path]) -> None:
    read = {(status.st_dev, status.st_ino) for status in output.inputs}
    for path in filter(os.path.exists, paths):
        if ((status := path.stat()).st_dev, status.st_ino) in read:
            raise OutputError("it is also an input; choose another name for the output", path=str(path))


def _changes(output: Output) -> tuple[dict[Path, Layout], list[Path]]:
    """The files to write, and those that they replace, weights first. Refuses what cannot or may not be written."""
    for folder in dict.fromkeys(path.parent for path in output.files):
        _require_folder_or_absent(folder)
    new = {path: layout for path, layout in output.files.items() if path in output.weights or not layout.is_in(path)}
    old = list(dict.fromkeys([*output.rivals(), *filter(os.path.lexists, reversed(new))]))
    for path in filter(os.path.exists, old):
        if not path.is_file():
            what = "a folder" if path.is_dir() else "not a regular file"
            raise OutputError(f"it is {what}; move it, or choose another name for the output", path=str(path))
    _refuse_inputs(output, old)
    if kept := [str(path) for path in old if not output.may_replace(path)]:
        cause = "it exists already; pass --force to replace it" + (", and also:" if kept[1:] else "")
        raise OutputError(cause, path=kept[0], choices=kept[1:])
    return new, old


def rehearse(output: Output) -> tuple[dict[Path, Layout], list[Path]]:
    """Raises what would stop `write` before it began. Gives the files to write, and those that they replace."""
    new, old = _changes(output)
    for path in filter(os.path.exists, old):
        in_use.refuse(path)
    with blame(str(output.destination.path)):
        disk.require_space(output.destination.folder, sum(each.nbytes for each in new.values()), output.temporary)
    return new, old


def _require_sound(file: Path, layout: Layout, name: Path) -> None:
    if file.stat().st_size != layout.nbytes or not layout.check(file):
        raise OutputError("it does not read back as written; check the disk", path=str(name))


def _commit(output: Output, exchange: Exchange, staged: Mapping[Path, Path]) -> None:
    destination = output.destination
    if destination.is_folder and exchange.anchor == destination.path:
        # This fails if files have appeared there.
        in_use.patiently(lambda: exchange.staged(destination.path).rename(destination.path))
        return
    new, old = _changes(output)
    if new.keys() != staged.keys():
        raise OutputError("its files changed meanwhile; run this again", path=str(destination.path))
    for path, file in staged.items() if old else ():  # otherwise a power cut loses nothing that the input lacks
        flush_file(file)
        inherit_access(file, [path] if path in old else old)
    with signals_held():
        exchange.commit(list(new), old)


@contextlib.contextmanager
def _keeping_the_work(exchange: Exchange, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not in_use.explains(error):
            raise
        kept = exchange.rescue()
        way_out = f"move the finished output from {kept} into its place" if kept else "run this again"
        raise OutputError(f"{in_use.CAUSE}; close it there, and {way_out}", path=str(path)) from None


@contextlib.contextmanager
def _staging(output: Output) -> Iterator[dict[Path, Layout]]:
    """Gives the files to fill. Unless that raises, they then take their names."""
    destination = output.destination
    exchange = destination.exchanges()[0]
    try:
        _refuse_inputs(output, [exchange.work, exchange.lock])
        destination.recover()
        new, old = rehearse(output)
        with _made_folders(exchange.anchor.parent), exchange.begun(destination.path, is_private=bool(old)):
            staged = {path: exchange.staged(path) for path in new}
            for folder in {file.parent for file in staged.values()}:
                os.makedirs(folder, exist_ok=True)
            yield {staged[path]: layout for path, layout in new.items()}
            for path, layout in new.items():
                _require_sound(staged[path], layout, path)
            output.approve(staged)
            with _keeping_the_work(exchange, destination.path):
                _commit(output, exchange, staged)
    except OSError as error:
        sizes = [layout.nbytes for layout in output.files.values()]
        raise OutputError(disk.why_unwritten(error, destination.folder, sizes), path=str(destination.path)) from None


def write_together(outputs: Sequence[Output], threads: int | None, times: Times) -> dict[Output, ConvertError]:
    """Gives the failure of each that has one, and makes the others."""
    failures: dict[Output, ConvertError] = {}
    with contextlib.ExitStack() as everything:
        stages = {output: everything.enter_context(contextlib.ExitStack()) for output in outputs}
        files: dict[Output, dict[Path, Layout]] = {}
        for output, stage in stages.items():
            with set_aside(failures, output):
                files[output] = stage.enter_context(_staging(output))
        unfilled = stream.fill(list(files.values()), threads, times) if files else {}
        for number, output in enumerate(files):
            with set_aside(failures, output), stages[output]:
                if number in unfilled:
                    raise unfilled[number]
    return failures


def write(output: Output, threads: int | None) -> None:
    for error in write_together([output], threads, {}).values():
        raise error
