"""Why a server gave no file, and what to do about it. A reply's own words are never repeated: they may quote a URL."""

from http.client import responses

import httpx2

from readers.errors import InputError

_SIGN_IN = "run `hf auth login`, or set HF_TOKEN"
_BY_HUB_CODE = {
    "GatedRepo": f"the model is gated; accept its terms on its page on the hub, and {_SIGN_IN}",
    "RepoNotFound": f"the hub has no such repository, or it is private; check the name, or {_SIGN_IN}",
    "RevisionNotFound": "the repository has no such branch, tag or commit; check what follows the @",
    "EgressLimitReached": "the account has used up its download allowance on the hub; try again when that is renewed",
}


class RefusedError(InputError):
    """The server answered, and asking again would change nothing."""

    is_of_link = False  # the answer came from where the server had redirected to


class MissingError(RefusedError):
    """The server has no such file."""


def status_text(reply: httpx2.Response) -> str:
    return f"{reply.status_code} {responses.get(reply.status_code, '')}".strip()


def _hub_cause(reply: httpx2.Response) -> str | None:
    has_token = "authorization" in reply.request.headers
    if cause := _BY_HUB_CODE.get(reply.headers.get("x-error-code", "")):
        return cause + (", for an account that has access" if has_token and cause.endswith(_SIGN_IN) else "")
    if reply.status_code == 401:
        return f"the hub does not accept your token; {_SIGN_IN} anew" if has_token else _BY_HUB_CODE["RepoNotFound"]
    if reply.status_code == 403 and has_token:
        return "your token may not read this repository (403 Forbidden); check its permissions on the hub"
    return None


def refusal(reply: httpx2.Response, is_hub: bool) -> RefusedError:
    status = status_text(reply)
    if is_hub and (cause := _hub_cause(reply)):
        return RefusedError(cause)
    match reply.status_code:
        case 404 | 410:
            return MissingError(f"the server has no such file ({status}); check the URL")
        case 401:
            return RefusedError(f"the server wants a login ({status}); use a link that holds a valid key or password")
        case 403:
            return RefusedError(f"the server denies access ({status}); check your access, or get a fresh link")
    return RefusedError(f"the server answers {status}; check the URL")
