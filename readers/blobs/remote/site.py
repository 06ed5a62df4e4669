"""Any web server. It has files, and no folders that could be listed."""

import re
from collections.abc import Sequence
from urllib.parse import SplitResult, quote, unquote

from readers.blobs.blob import Context
from readers.blobs.remote.blob import RemoteBlob
from readers.blobs.remote.downloads import Downloads
from readers.blobs.remote.links import Link
from readers.blobs.remote.network import Address
from readers.blobs.remote.places import Parts
from readers.blobs.remote.refusals import MissingError, RefusedError
from readers.errors import blame


def _decoded(segment: str) -> str:
    """A name stays one name, also in a local path."""
    return re.sub(r"[/\\:\0]", lambda found: quote(found[0], safe=""), unquote(segment))


class Site:
    """The server of one typed URL. Files beside that one are asked for with its query, which may be their key too."""

    can_list = False

    def __init__(self, typed: SplitResult, downloads: Downloads) -> None:
        self._typed = typed._replace(fragment="")
        self._downloads = downloads
        self._segments = typed.path.split("/")[1:]
        self.typed_parts = tuple(map(_decoded, self._segments))

    def _segment(self, depth: int, name: str) -> str:
        """A signature may cover the very spelling that was typed. Any other name is only ever a name."""
        typed = self._segments[depth] if depth < len(self._segments) else ""
        for spelling in (typed, *(typed[: at.start()] for at in re.finditer("@", typed))):
            if _decoded(spelling) == name:
                return spelling
        return quote(name, safe="", errors="replace")

    def url(self, parts: Parts, pinned: bool = False) -> Link:
        path = "".join(f"/{self._segment(depth, name)}" for depth, name in enumerate(parts))
        return Link(self._typed._replace(path=path).geturl())

    def lasting_name(self, parts: Parts) -> str | None:
        return None if self._typed.query else self.url(parts)

    def entries(self, folder: Parts) -> Sequence[str]:
        return ()

    def is_folder(self, parts: Parts) -> bool:
        """Only those above the typed file are known."""
        return len(parts) < len(self.typed_parts) and parts == self.typed_parts[: len(parts)]

    def size(self, parts: Parts, is_guess: bool) -> int | None:
        url = self.url(parts)
        file = self._downloads.file(Address(url.whole))
        try:
            with blame(url):
                file.open(may_download=False)
        except RefusedError as error:
            if is_guess or isinstance(error, MissingError):
                return None
            raise
        return None if is_guess and file.is_web_page else file.size

    def open(self, parts: Parts, session: Context) -> RemoteBlob:
        url = self.url(parts)
        return self._downloads.blob(session, url, Address(url.whole))
