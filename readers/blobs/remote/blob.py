"""A file on a server as a blob."""

from typing import TYPE_CHECKING

from readers.blobs.blob import Blob, Context
from readers.errors import blame
from readers.text import size_text

if TYPE_CHECKING:
    from readers.blobs.remote.ahead import ReadAhead
    from readers.blobs.remote.file import RemoteFile

NOTED_COPY_BYTES = 1 << 17  # a server may send a smaller file whole because that is all that was asked for


class RemoteBlob(Blob):
    __slots__ = ("_ahead", "file")

    def __init__(self, session: Context, name: str, file: "RemoteFile", ahead: "ReadAhead") -> None:
        with blame(name):
            file.open()
        super().__init__(session, name, file.size)
        self.file = file
        self._ahead = ahead
        if file.copy and file.size > NOTED_COPY_BYTES:
            session.warn(
                f"{name}: the server sends no ranges, so all {size_text(file.size)} were downloaded to a temporary file"
            )

    def read_into(self, offset: int, out: memoryview) -> None:
        if self.file.copy:
            self.file.copy.read_into(offset, out)
            return
        known = memoryview(self.file.head)[offset : offset + len(out)]
        out[: len(known)] = known
        with blame(self.name):
            self._ahead.read_into(self.file, offset + len(known), out[len(known) :])

    def remote_range(self, offset: int, nbytes: int) -> tuple[Blob, range] | None:
        start, stop = max(offset, len(self.file.head)), min(offset + nbytes, self.size)
        return None if self.file.copy else (self, range(start, stop))

    @property
    def version(self) -> str | None:
        """What the server or the hub calls this content."""
        return self.file.version

    def require_unchanged(self) -> None:
        with blame(self.name):
            self.file.require_unchanged()
