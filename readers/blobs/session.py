"""What one job's inputs share: open files, the spill file, large buffers, pending checksums and warnings."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from readers import limits
from readers.blobs.blob import Blob
from readers.blobs.buffer_pool import BufferPool
from readers.blobs.checksum import CheckedBlob
from readers.blobs.files import FileBlob, Handles
from readers.blobs.keeper import Keeper
from readers.blobs.remote.blob import RemoteBlob
from readers.blobs.remote.links import concealed, is_url
from readers.blobs.remote.places import Place
from readers.blobs.spill import Spill
from readers.errors import InputError, blame

if TYPE_CHECKING:
    from readers.blobs.remote.remote import Remote


class Session:
    def __init__(self, *, ignore_checksums: bool = False, spill_folder: Path | None = None) -> None:
        self.ignore_checksums = ignore_checksums
        self.files: dict[Place, FileBlob | RemoteBlob] = {}
        self.remote: Remote | None = None  # from the first URL on
        self.warnings: list[str] = []
        self.pending_checks: list[Callable[[], None]] = []
        self.archives: dict[Blob, Mapping[str, Blob] | None] = {}
        self._depth = 0
        self.spill = Spill(spill_folder)
        self.keeper = Keeper(self.spill)
        self.buffer_pool = BufferPool()
        self._handles = Handles()
        self._spill_folder = spill_folder
        self._resources = ExitStack()
        self._resources.callback(self.spill.close)
        self._resources.callback(self._handles.close)
        self._resources.callback(self.buffer_pool.clear)
        self.close = weakref.finalize(self, self._resources.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close()
        if isinstance(error, InputError):  # a file that changes under us looks damaged, and is not
            self.require_unchanged()

    def locate(self, source: str) -> Place:
        """What was typed for an input, as a local path or one on a server."""
        if not is_url(source):
            return Path(source)
        from readers.blobs.remote.remote import Remote

        with blame(concealed(source)):
            self.remote = self.remote or self._resources.enter_context(closing(Remote(self._spill_folder)))
            place = self.remote.locate(source)
        for text in self.remote.warnings:
            self.warn(text)
        return place

    def open(self, path: Place, in_parts: bool = False) -> FileBlob | RemoteBlob:
        """`in_parts` is for a checkpoint, of which no more is to be fetched than is read."""
        if path not in self.files:
            self.files[path] = (
                FileBlob(self, path, self._handles) if isinstance(path, Path) else path.store.open(path.parts, self)
            )
        if isinstance(file := self.files[path], RemoteBlob):
            file.is_read_in_parts = in_parts
        return file

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Around the reading of a file that lies inside another."""
        limits.check(self._depth + 1, limits.ARCHIVE_NESTING, "files inside each other")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @property
    def nbytes(self) -> int:
        return sum(file.size for file in self.files.values())

    def check_growth(self, nbytes: int) -> None:
        """Before reading tensors of this size: views and shared references can multiply a file."""
        limits.check_growth(nbytes, self.nbytes, "shared or repeated data")

    def check_every_member(self) -> int:
        """Check each zip member, needed or not. Gives how many have a checksum."""
        members = [blob for archive in self.archives.values() for blob in (archive or {}).values()]
        checked = [blob for blob in members if isinstance(blob, CheckedBlob)]
        for blob in checked:
            blob.finish()
        self.finish_checks()
        return len(checked)

    def require_unchanged(self) -> None:
        """After the last read: what was read from a file that has changed may be a blend of two."""
        for file in self.files.values():
            file.require_unchanged()

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def finish_checks(self) -> None:
        """Complete the checksum of every member that was read in part or out of order."""
        while self.pending_checks:
            self.pending_checks.pop()()
