"""Writing a folder of files, whole or not at all.

A new folder is filled under a hidden name and then renamed. One that exists may hold anything, so there the files are
made in a hidden folder inside it, and `folder_exchange` moves them in. Nothing is removed but what they replace.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from readers.blobs.blob import Blob
from readers.blobs.spill import Room
from readers.errors import OutputError
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage, chunks
from writers import folder_exchange, output, stream
from writers.encodings.encode import watching_for_zeros
from writers.formats.layout import Layout
from writers.staging import Staging, flush_file, partial_path, signals_held
from writers.workers import Progress

_INSIDE = "convert"  # names the lock and the hidden folder within a folder that exists

Approve: TypeAlias = Callable[[Callable[[Path], Path]], None]  # is told where each file's content is for now


@dataclass(frozen=True)
class Order:
    """`rivals` lists the files that a loader would mistake for some of the `weights`, and that must go too."""

    path: Path
    small_files: dict[Path, Layout]
    weights: dict[Path, Layout]
    rivals: Callable[[], list[Path]]
    inputs: list[os.stat_result]
    may_replace: Callable[[Path], bool]
    temporary: Room | None = None

    @property
    def files(self) -> dict[Path, Layout]:
        """Weights come last, since nothing loads without them."""
        return self.small_files | self.weights

    @property
    def nbytes(self) -> int:
        return sum(layout.nbytes for layout in self.files.values())


@dataclass(frozen=True)
class _Bytes:
    blob: Blob

    def read_into(self, start: int, out: memoryview) -> None:
        self.blob.read_into(start, out)


def copy_of(name: str, blob: Blob) -> Layout:
    return Layout(b"", [(TensorStorage(name, DType.U8, (blob.size,), _Bytes(blob)), 0)], blob.size)


def holding(data: bytes) -> Layout:
    return Layout(data, [], len(data))


def pieces(layout: Layout) -> Iterator[bytes]:
    """The bytes of a small file."""
    yield layout.header
    for tensor, _ in layout.placed:
        yield from (bytes(tensor.read(start, count)) for start, count in chunks(tensor.count))


def holds(path: Path, layout: Layout) -> bool:
    """Whether a file is this small file already."""
    if not os.path.isfile(path) or path.stat().st_size != layout.nbytes:
        return False
    with open(path, "rb") as file:
        return all(file.read(len(piece)) == piece for piece in pieces(layout))


def nearest_existing(path: Path) -> Path:
    return next((place for place in (path, *path.parents) if os.path.lexists(place)), path)


def require_folder_or_absent(folder: Path) -> None:
    if not os.path.isdir(place := nearest_existing(folder)):
        raise OutputError("it is no folder, so the output cannot go into it; choose another name", path=str(place))


@contextlib.contextmanager
def made_folders(folder: Path) -> Iterator[None]:
    """Make a folder and those above it. After a failure, those that were made go again if they are empty."""
    require_folder_or_absent(folder)
    absent = [place for place in (folder, *folder.parents) if not os.path.lexists(place)]
    try:
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            cause = f"the folder cannot be made ({error.strerror}); check the path and its permissions"
            raise OutputError(cause, path=str(folder)) from None
        yield
    except BaseException:
        for place in absent:
            with contextlib.suppress(OSError):
                place.rmdir()
        raise


def _changes(order: Order) -> tuple[dict[Path, Layout], list[Path]]:
    """The files to write, and those that they replace, weights first. Refuses what cannot or may not be written."""
    for folder in dict.fromkeys(path.parent for path in order.files):
        require_folder_or_absent(folder)
    new = {path: layout for path, layout in order.small_files.items() if not holds(path, layout)} | order.weights
    old = list(dict.fromkeys([*order.rivals(), *filter(os.path.lexists, reversed(new))]))
    read = {(status.st_dev, status.st_ino) for status in order.inputs}
    for path in filter(os.path.exists, old):
        if not path.is_file():
            raise OutputError("it is not a regular file; move it, or choose another folder", path=str(path))
        if ((status := path.stat()).st_dev, status.st_ino) in read:
            raise OutputError("it is also an input; choose another folder for the output", path=str(path))
    if kept := [path for path in old if not order.may_replace(path)]:
        others = [str(path) for path in kept[1:]]
        cause = "it exists already; pass --force to replace it" + (", and also:" if others else "")
        raise OutputError(cause, path=str(kept[0]), choices=others)
    return new, old


def _check_space(order: Order, new: dict[Path, Layout]) -> None:
    nbytes = sum(layout.nbytes for layout in new.values())
    output.check_space(nearest_existing(order.path) / "*", nbytes, order.temporary)


def rehearse(order: Order) -> None:
    """Raises what would stop `write` before it began."""
    _check_space(order, _changes(order)[0])


def _fill(
    new: dict[Path, Layout], staged: Callable[[Path], Path], threads: int | None, progress: Progress | None
) -> list[str]:
    tensors = [tensor for layout in new.values() for tensor, _ in layout.placed]
    total, before = sum(tensor.nbytes for tensor in tensors), 0

    def report(done: int, _: int, tensor: str) -> None:
        if progress:
            progress(before + done, total, tensor)

    with watching_for_zeros(tensors) as warnings:
        for path, layout in new.items():
            file = staged(path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(exist_ok=False)
            stream.fill(file, layout, threads, report)
            before += sum(tensor.nbytes for tensor, _ in layout.placed)
            if file.stat().st_size != layout.nbytes or not layout.check(file):
                raise OutputError("it does not read back as written; check the disk", path=str(path))
    return warnings


def recover(folder: Path) -> None:
    """Settle an exchange that was killed, so that the folder holds one whole output or none."""
    anchor = folder / _INSIDE
    if os.path.lexists(partial_path(anchor)):
        with Staging(anchor) as staging:
            staging.claim()
            folder_exchange.settle(folder, partial_path(anchor))


def write(order: Order, threads: int | None, progress: Progress | None, approve: Approve) -> list[str]:
    """Gives warnings for the report. `approve` may raise, to leave everything as it was."""
    exists = os.path.isdir(order.path)
    anchor = order.path / _INSIDE if exists else order.path
    try:
        require_folder_or_absent(order.path)
        with made_folders(anchor.parent), Staging(anchor) as staging:
            staging.claim()
            work = partial_path(anchor)
            folder_exchange.settle(order.path, work)
            try:
                return _write(order, work, exists, threads, progress, approve)
            finally:
                with signals_held():
                    folder_exchange.settle(order.path, work)
    except OSError as error:
        raise OutputError(output.why_unwritten(error, order.path, order.files), path=str(order.path)) from None


def _write(
    order: Order, work: Path, exists: bool, threads: int | None, progress: Progress | None, approve: Approve
) -> list[str]:
    new, _ = _changes(order)
    _check_space(order, new)

    def staged(path: Path) -> Path:
        return work / folder_exchange.NEW / path.relative_to(order.path) if path in new else path

    work.mkdir(0o700)
    warnings = _fill(new, staged, threads, progress)
    approve(staged)
    if not exists:
        (work / folder_exchange.NEW).rename(order.path)  # which the system refuses if files have appeared there
        return warnings
    wanted, old = _changes(order)
    if wanted.keys() != new.keys():
        raise OutputError("its files changed meanwhile; run this again", path=str(order.path))
    for path in new if old else ():  # otherwise a power cut loses nothing that the input does not hold
        flush_file(staged(path))
        if path in old and path.exists():
            with contextlib.suppress(OSError):  # a file system without permissions
                shutil.copymode(path, staged(path))
    with signals_held():
        folder_exchange.exchange(order.path, work, list(new), old)
    return warnings
