"""A repository on the Hugging Face hub, held at the commit that it had when it was first asked for.

huggingface_hub only gives the token and the settings. Its requests and its parser of names differ too much between the
versions that transformers asks for.
"""

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from huggingface_hub import constants, get_token

from readers import limits
from readers.blobs.blob import Context
from readers.blobs.remote.blob import RemoteBlob
from readers.blobs.remote.downloads import Downloads
from readers.blobs.remote.links import is_sound, is_url
from readers.blobs.remote.listed import Listed
from readers.blobs.remote.network import TIMEOUT_SECONDS, WHOLE_FILE_LENIENCY, Address, body_of
from readers.blobs.remote.places import Parts
from readers.errors import InputError, UsageError
from readers.json_text import parse_json
from readers.text import counted, listed

LONGEST_NAME_BYTES = 255
_FORM = "hf://ORG/NAME[@REVISION][/PATH]"
_NO_REPOSITORY = "the hub's answer describes no repository; check HF_ENDPOINT and any proxy"
_KINDS = "model|dataset|space|kernel"
_REPOSITORY = rf"/*((?P<kind>{_KINDS})s/)?(?!(({_KINDS}|bucket)s?|papers|collections|docs)/)(?P<id>\w[\w.-]*/\w[\w.-]*)"
_SLASHED_REVISION = r"refs/(pr/\d+|convert/[\w.-]+)"
_REVISION = rf"(?P<revision>{_SLASHED_REVISION}|[^/]+)"
_PATH = r"(/(?P<path>([^/]+/)*[^/]*)/*)?"
_NAME = re.compile(rf"{_REPOSITORY}(@{_REVISION})?{_PATH}", re.ASCII)
_PAGE = re.compile(rf"{_REPOSITORY}(/(blame|blob|raw|resolve|tree)(/{_REVISION}{_PATH})?)?/?", re.ASCII)


class Revision(NamedTuple):
    """A repository, and the branch, tag or commit that was asked for, if any."""

    kind: str
    id: str
    revision: str | None

    @property
    def top(self) -> str:
        return self.id if self.kind == "model" else f"{self.kind}s/{self.id}"


def _revision_of(found: re.Match[str] | None) -> Revision | None:
    if found is None:
        return None
    revision = found["revision"] and unquote(found["revision"])
    if revision and (revision in (".", "..") or not revision.isprintable()):  # dots would lead elsewhere in a URL
        return None
    return Revision(found["kind"] or "model", found["id"], revision)


def parse_name(name: str) -> tuple[Revision, str]:
    """And the path in it."""
    rest = name.partition("://")[2]
    if rest.startswith("buckets/"):
        raise UsageError(f"a bucket has no commits to read from; give its file's https:// link, or {_FORM}")
    found = _NAME.fullmatch(rest)
    if not (found and (asked := _revision_of(found))):
        raise UsageError(f"not a name on the hub; write {_FORM}")
    return asked, found["path"] or ""


def parse_link(url: str) -> tuple[Revision, str] | None:
    """None for a link that names no repository, and is fetched as it stands."""
    path = urlsplit(url).path
    if url.startswith(f"{constants.ENDPOINT}/"):  # which may have a path of its own
        path = url.removeprefix(constants.ENDPOINT)
    found = _PAGE.fullmatch(re.sub("/+", "/", path))
    if not (found and (asked := _revision_of(found))):
        return None
    return asked, "/".join(unquote(part).replace("/", "%2F") for part in (found["path"] or "").split("/"))


def _is_plain(name: str) -> bool:
    """A listing's names may become those of local files, on any system."""
    is_text = not re.search("[\0\ud800-\udfff]", name)
    is_one_name = name not in ("", "..") and PureWindowsPath(name).name == name
    return is_text and is_one_name and len(name.encode()) <= LONGEST_NAME_BYTES


def _entry(described: Any, commit: str) -> tuple[Parts, Listed]:
    match described:
        case {"rfilename": str(name), **rest}:
            size, git_id, lfs = rest.get("size"), rest.get("blobId"), rest.get("lfs")
            digest = lfs.get("sha256") if isinstance(lfs, dict) else git_id
            if size is None or (type(size) is int and 0 <= size < 1 << 63):
                # A file's own id outlasts the commits that leave it alone.
                return tuple(name.split("/")), Listed(str(git_id or commit), size, str(digest or ""))
    raise InputError(_NO_REPOSITORY)


class Repository:
    can_list = True

    def __init__(self, asked: Revision, downloads: Downloads) -> None:
        if constants.HF_HUB_OFFLINE:
            raise InputError("HF_HUB_OFFLINE is set, so the hub is not asked; unset it, or name a local copy")
        if not (is_url(constants.ENDPOINT) and is_sound(constants.ENDPOINT)):
            raise InputError("HF_ENDPOINT is not a valid URL; correct it, or unset it")
        self._asked = asked
        self._downloads = downloads
        self._token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
        self._commit, files = self._listing()
        self._files = {
            parts: file
            for parts, file in files.items()
            if all(map(_is_plain, parts)) and not any(parts[:depth] in files for depth in range(len(parts)))
        }
        self._left_out = ["/".join(parts) for parts in files if parts not in self._files]
        self._folders: dict[Parts, set[str]] = defaultdict(set, {(): set()})
        for parts in self._files:
            for depth, name in enumerate(parts):
                self._folders[parts[:depth]].add(name)

    @property
    def warnings(self) -> list[str]:
        count = counted(len(self._left_out), "file")
        cause = "as not every system allows such names"
        return [f"{self.url(())}: {count} left out, {cause}: {listed(self._left_out)}"] if self._left_out else []

    def _address(self, path: str, redirects: int = 0) -> Address:
        authorization = self._token and f"Bearer {self._token}"
        timeout = max(TIMEOUT_SECONDS, constants.HF_HUB_DOWNLOAD_TIMEOUT)
        return Address(f"{constants.ENDPOINT}/{path}", authorization, is_hub=True, timeout=timeout, redirects=redirects)

    def _listing(self) -> tuple[str, dict[Parts, Listed]]:
        kind, repository, revision = self._asked
        at = f"/revision/{quote(revision, safe='')}" if revision else ""
        address, network = self._address(f"api/{kind}s/{repository}{at}?blobs=true"), self._downloads.network

        def fetch() -> bytes:
            text = bytearray()
            with network.get(address, None) as reply:
                for chunk in body_of(reply, WHOLE_FILE_LENIENCY):
                    text += chunk
                    limits.check(len(text), limits.HEADER_BYTES, "bytes in a repository's listing")
            return bytes(text)

        text = network.persist(address, fetch)
        try:
            described = parse_json(text, "a repository's listing")
        except InputError:
            described = None
        match described:
            case {"sha": str(commit), "siblings": list(files)} if commit.isascii() and commit.isalnum():
                return commit, dict(_entry(file, commit) for file in files)
        raise InputError(_NO_REPOSITORY)

    def url(self, parts: Parts, pinned: bool = False) -> str:
        revision = self._commit if pinned else self._asked.revision
        if revision and not re.fullmatch(_SLASHED_REVISION, revision):
            revision = re.sub("[/?%]", lambda found: quote(found[0], safe=""), revision)
        return "/".join((f"hf://{self._asked.top}" + (f"@{revision}" if revision else ""), *parts))

    def lasting_name(self, parts: Parts) -> str | None:
        return "/".join((self._asked.kind, self._asked.id, *parts))

    def entries(self, folder: Parts) -> Sequence[str]:
        return sorted(self._folders.get(folder, ()))

    def is_folder(self, parts: Parts) -> bool:
        return parts in self._folders

    def size(self, parts: Parts, is_guess: bool) -> int | None:
        return (self._files[parts].size or 0) if parts in self._files else None

    def open(self, parts: Parts, session: Context) -> RemoteBlob:
        name, path = self.url(parts), "/".join(parts)
        if path in self._left_out:
            raise InputError("not every system allows such a name; download the file under another", path=name)
        if parts not in self._files:
            near = difflib.get_close_matches(path, ["/".join(each) for each in self._files], 1)
            way_out = f"did you mean {near[0]}?" if near else "check the path"
            raise InputError(f"the repository has no such file; {way_out}", path=name)
        address = self._address(f"{self._asked.top}/resolve/{self._commit}/{quote(path)}", redirects=1)
        return self._downloads.blob(session, name, address, self._files[parts])
