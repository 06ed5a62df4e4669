"""A repository on the Hugging Face hub, held at the commit that it had when it was first asked for."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

import httpx2
from huggingface_hub import HfApi, constants, get_token, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, HfUriError
from huggingface_hub.hf_api import RepoSibling
from huggingface_hub.utils import HfUri, parse_hf_uri  # type: ignore[attr-defined]

from readers.blobs.blob import Context
from readers.blobs.remote.blob import RemoteBlob
from readers.blobs.remote.downloads import Downloads
from readers.blobs.remote.listed import Listed
from readers.blobs.remote.network import TIMEOUT_SECONDS, Address, failure_of
from readers.blobs.remote.places import Parts
from readers.errors import InputError, UsageError

_FORM = "hf://ORG/NAME[@REVISION][/PATH]"


def parse_name(name: str) -> HfUri:
    try:
        uri = parse_hf_uri("hf" + name[2:])
    except HfUriError:
        raise UsageError(f"not a name on the hub; write {_FORM}") from None
    if uri.type == "bucket":
        raise UsageError(f"a bucket has no commits to read from; give its file's https:// link, or {_FORM}")
    return uri


def parse_link(url: str) -> HfUri | None:
    """None for a link that names no repository, and is fetched as it stands."""
    try:
        uri = parse_hf_uri(url, constants.ENDPOINT)
    except HfUriError:
        return None
    return None if uri.type == "bucket" else uri


def _is_plain(parts: Parts) -> bool:
    """A listing's names may become those of local files."""
    return not any(part == ".." or "\0" in part or PureWindowsPath(part).name != part or not part for part in parts)


class Repository:
    can_list = True

    def __init__(self, uri: HfUri, downloads: Downloads) -> None:
        if constants.is_offline_mode():
            raise InputError("HF_HUB_OFFLINE is set, so the hub is not asked; unset it, or name a local copy")
        self._uri = uri
        self._downloads = downloads
        self._token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
        self._timeout = max(TIMEOUT_SECONDS, constants.HF_HUB_DOWNLOAD_TIMEOUT)
        self._commit, self._files = downloads.network.persist(Address(constants.ENDPOINT), self._ask)
        self._folders: dict[Parts, set[str]] = defaultdict(set, {(): set()})
        for parts in self._files:
            for depth, name in enumerate(parts):
                self._folders[parts[:depth]].add(name)

    def _ask(self) -> tuple[str, dict[Parts, RepoSibling]]:
        api, uri = HfApi(constants.ENDPOINT, token=self._token or False), self._uri
        try:
            info = api.repo_info(
                uri.id, revision=uri.revision, repo_type=uri.type, files_metadata=True, timeout=self._timeout
            )
            files = {tuple(file.rfilename.split("/")): file for file in getattr(info, "siblings", None) or ()}
            if not isinstance(info.sha, str) or not info.sha.isalnum():
                raise ValueError("no commit")
        except HfHubHTTPError as error:
            raise failure_of(error.response, is_hub=True) from None
        except (UnicodeEncodeError, httpx2.InvalidURL):
            raise httpx2.LocalProtocolError("malformed") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError("the hub's answer describes no repository; check HF_ENDPOINT and any proxy") from None
        return info.sha, {parts: file for parts, file in files.items() if _is_plain(parts)}

    def url(self, parts: Parts, pinned: bool = False) -> str:
        revision = self._commit if pinned else self._uri.revision
        top = replace(self._uri, revision=revision, path_in_repo="").to_uri()
        return "/".join((top.replace("hf://models/", "hf://"), *parts))

    def lasting_name(self, parts: Parts) -> str | None:
        return "/".join((self._uri.type, self._uri.id, *parts))

    def entries(self, folder: Parts) -> Sequence[str]:
        return sorted(self._folders.get(folder, ()))

    def is_folder(self, parts: Parts) -> bool:
        return parts in self._folders

    def size(self, parts: Parts, is_guess: bool) -> int | None:
        return (self._files[parts].size or 0) if parts in self._files else None

    def open(self, parts: Parts, session: Context) -> RemoteBlob:
        name, path = self.url(parts), "/".join(parts)
        if parts not in self._files:
            near = difflib.get_close_matches(path, ["/".join(each) for each in self._files], 1)
            way_out = f"did you mean {near[0]}?" if near else "check the path"
            raise InputError(f"the repository has no such file; {way_out}", path=name)
        url = hf_hub_url(
            self._uri.id, path, repo_type=self._uri.type, revision=self._commit, endpoint=constants.ENDPOINT
        )
        authorization = self._token and f"Bearer {self._token}"
        address = Address(url, authorization, is_hub=True, timeout=self._timeout, redirects=1)
        file = self._files[parts]
        # A file's own id outlasts the commits that leave it alone.
        listed = Listed(file.blob_id or self._commit, file.size, file.lfs.sha256 if file.lfs else file.blob_id)
        return self._downloads.blob(session, name, address, listed)
