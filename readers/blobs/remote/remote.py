"""From a typed URL to a path on its server."""

import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from readers.blobs.remote.downloads import Downloads
from readers.blobs.remote.links import Link, concealed, is_sound, revealed
from readers.blobs.remote.places import RemotePath, Store
from readers.blobs.remote.site import Site
from readers.blobs.remote.spans import Span
from readers.errors import UsageError

_HUB_HOSTS = ("huggingface.co", "hf.co")


def _split(url: str) -> SplitResult:
    if not is_sound(url):
        raise UsageError(
            "not a valid URL; check its host and port, and write a /, ?, # or @ inside a name or a password "
            "as %2F, %3F, %23 or %40"
        )
    return urlsplit(url)


def _is_on_hub(url: SplitResult) -> bool:
    """Told without huggingface_hub, which takes longer to import than a header takes to fetch."""
    endpoint = os.environ.get("HF_ENDPOINT", "")
    return url.netloc.lower() in _HUB_HOSTS or f"{endpoint}/".startswith(f"{url.scheme}://{url.netloc}/")


class Remote:
    """The servers of one session. A repository is asked for its commit once, however many inputs lie in it."""

    def __init__(self, spill_folder: Path | None) -> None:
        self._downloads = Downloads(spill_folder)
        self._repositories: dict[tuple[str, str, str], Store] = {}
        self._sites: dict[str, Site] = {}
        self.warnings: list[str] = []

    def close(self) -> None:
        self._downloads.close()

    def foresee(self, reads: Iterable[Span]) -> None:
        self._downloads.ahead.foresee(reads)

    def locate(self, source: str) -> RemotePath:
        url = revealed(concealed(source))
        if (url[:3].lower() == "hf:" or _is_on_hub(_split(url))) and (path := self._on_hub(Link(url))):
            return path
        site = self._sites.setdefault(url, Site(_split(url), self._downloads))
        return RemotePath(site, site.typed_parts)

    def _on_hub(self, url: Link) -> RemotePath | None:
        from readers.blobs.remote import hub

        is_name = url[:3].lower() == "hf:"
        found = hub.parse_name(url) if is_name else hub.parse_link(url)
        if found is None:
            return None
        asked, path = found
        key = (asked.kind, asked.id, asked.revision or "main")
        if key not in self._repositories:
            self._repositories[key] = repository = hub.Repository(asked, self._downloads)
            self.warnings += repository.warnings
        top = RemotePath(self._repositories[key], ())
        # What looks like a query may be part of a file's name.
        if (
            is_name
            and url.whole != url
            and (literal := top / (path + url.whole.removeprefix(url)).rstrip("/")).exists()
        ):
            return literal
        return top / path.rstrip("/") if path else top
