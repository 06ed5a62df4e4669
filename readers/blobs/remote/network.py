"""One job's connections, and the retrying of what fails on them."""

import contextvars
import email.utils
import logging
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, TypeVar

import httpx2

from readers.blobs.remote import waiting
from readers.blobs.remote.refusals import refusal, status_text
from readers.errors import InputError

CONNECTIONS = 12
TIMEOUT_SECONDS = 30
ATTEMPTS = 7  # in a row, with nothing received between them
ATTEMPTS_AT_FIRST_CONTACT = 2  # a mistyped host should not take long
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 600
_PASSING_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505}

_Result = TypeVar("_Result")

# The client logs each URL whole, signature and all, wherever a program has turned logging on.
_is_our_request = contextvars.ContextVar("is_our_request", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _is_our_request.get())


class Address(NamedTuple):
    url: str
    authorization: str | None = None
    is_hub: bool = False
    timeout: float = TIMEOUT_SECONDS


class BrokenReplyError(Exception):
    """Worth another try. `pause` is how many seconds the server asks for."""

    def __init__(self, what: str, pause: float = 0) -> None:
        super().__init__(what)
        self.pause = pause


def _asked_pause(reply: httpx2.Response, is_hub: bool) -> float:
    asked = reply.headers.get("retry-after", "").strip()
    if asked.isdecimal():
        return float(asked)
    if until := email.utils.parsedate_tz(asked):
        now = email.utils.parsedate_tz(reply.headers.get("date", ""))  # its clock may not be ours
        try:
            return email.utils.mktime_tz(until) - (email.utils.mktime_tz(now) if now else time.time())
        except (ValueError, OverflowError):
            return 0
    if is_hub and reply.status_code == 429:
        from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

        if (limit := parse_ratelimit_headers(reply.headers)) and not limit.remaining:
            return limit.reset_in_seconds
    return 0


def failure_of(reply: httpx2.Response, is_hub: bool) -> Exception:
    if reply.status_code in _PASSING_STATUSES:
        return BrokenReplyError(f"the server answers {status_text(reply)}", _asked_pause(reply, is_hub))
    return refusal(reply, is_hub)


def _system_error(error: BaseException | None) -> OSError | None:
    if error is None or isinstance(error, OSError):
        return error
    return _system_error(error.__cause__ or error.__context__)


def _as_broken(error: httpx2.TransportError) -> BrokenReplyError:
    """Only the system's words are quoted, since the client's may hold a URL or a header."""
    cause = _system_error(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        raise InputError(
            f"the server's certificate is not trusted ({cause.verify_message}); "
            "check the URL, or name your network's own authority in SSL_CERT_FILE"
        ) from None
    if isinstance(error, httpx2.UnsupportedProtocol | httpx2.LocalProtocolError):
        raise InputError("the URL, the token or a redirect is malformed; check the URL and HF_TOKEN") from None
    if isinstance(error, httpx2.TimeoutException):
        return BrokenReplyError("the server does not answer in time")
    if isinstance(error, httpx2.ConnectError | httpx2.ProxyError):
        reason = cause.strerror if cause and cause.strerror else "refused by the server or a proxy"
        return BrokenReplyError(f"cannot connect ({reason})")
    return BrokenReplyError("the connection breaks off")


class Network:
    def __init__(self) -> None:
        self.closed = threading.Event()
        self.received = 0  # bytes that need not be asked for again; only its growth matters
        self._not_before = 0.0
        try:
            # The client drops Authorization where a redirect leaves the host.
            self._client = httpx2.Client(
                follow_redirects=True,
                headers={"accept-encoding": "identity", "user-agent": "ckpt-convert"},
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=2 * CONNECTIONS),
            )
        except (ImportError, ValueError, OSError, httpx2.InvalidURL):
            raise InputError(
                "the proxy or certificate settings cannot be used; check HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE "
                "(a SOCKS proxy needs `pip install socksio`)"
            ) from None

    def close(self) -> None:
        self.closed.set()
        self._client.close()

    @contextmanager
    def get(self, address: Address, span: range | None) -> Iterator[httpx2.Response]:
        """One try, inside `persist`. Gives a reply with the status 200, 206 or 416, whose body is still to come."""
        headers = {"range": f"bytes={span.start}-{span.stop - 1}"} if span else {}
        if address.authorization:
            headers["authorization"] = address.authorization
        try:
            request = self._client.build_request("GET", address.url, headers=headers, timeout=address.timeout)
            reply = self._client.send(request, stream=True)
        except (httpx2.InvalidURL, ValueError, OverflowError):
            raise httpx2.LocalProtocolError("malformed") from None
        with closing(reply):
            if reply.status_code not in (200, 206, 416):
                raise failure_of(reply, address.is_hub)
            yield reply

    def persist(self, attempt: Callable[[], _Result]) -> _Result:
        """Call `attempt` until it works. A pause that the server asks for holds for every connection."""
        failures = 0
        while True:
            received = self.received
            waiting.sleep(FIRST_PAUSE_SECONDS * 2 ** (failures - 1) if failures else 0)
            waiting.sleep(self._not_before - time.monotonic())
            attempts = ATTEMPTS
            marked = _is_our_request.set(True)
            try:
                return attempt()
            except BrokenReplyError as error:
                broken = error
            except httpx2.TooManyRedirects:
                raise InputError("the server redirects without end; check the URL, and sign in if need be") from None
            except httpx2.DecodingError:
                broken = BrokenReplyError("the reply is garbled")
            except httpx2.TransportError as error:
                broken = _as_broken(error)
                if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout) and not self.received:
                    attempts = ATTEMPTS_AT_FIRST_CONTACT
            finally:
                _is_our_request.reset(marked)
            # A server that turns some connections away while it feeds others is still at work.
            failures = 1 if self.received > received else failures + 1
            if broken.pause > LONGEST_PAUSE_SECONDS:
                raise InputError(f"{broken}, and asks for a pause of {broken.pause / 60:,.0f} minutes; try again then")
            if failures >= attempts:
                raise InputError(f"{broken}, in {failures} tries; check the URL and the network, or try again later")
            self._not_before = max(self._not_before, time.monotonic() + broken.pause)
