"""One job's connections, and the retrying of what fails on them."""

import contextvars
import email.utils
import logging
import math
import re
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, TypeVar

import httpx2

from readers import limits
from readers.blobs.remote import waiting
from readers.blobs.remote.links import Link
from readers.blobs.remote.refusals import RefusedError, refusal, status_text
from readers.errors import InputError
from readers.text import printable

CONNECTIONS = 12
TIMEOUT_SECONDS = 30
MOST_REDIRECTS = 20
ATTEMPTS = 7  # in a row, with no progress between them
ATTEMPTS_AT_FIRST_CONTACT = 2  # a mistyped host should not take long
PATIENCE_SECONDS = 300  # with a server that has sent data before
PROGRESS_BYTES = 1 << 14
FIRST_PAUSE_SECONDS = 0.25
MOST_DOUBLINGS = 5
LONGEST_PAUSE_SECONDS = 600  # that a server may ask for
TOLD_PAUSE_SECONDS = 2  # a wait that is shorter needs no word
TELLING_SECONDS = 60
DRIP_BYTES, DRIP_SECONDS = 1 << 18, 10  # a connection that is slower than this is replaced
WHOLE_FILE_LENIENCY = 12  # a download that is given up for dripping starts again from its first byte
_RATE_LIMIT = re.compile(r";\s*r\s*=\s*0\s*;\s*t\s*=\s*(?P<seconds>\d+)")  # no requests remain, for so long
_PASSING_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505}

_Result = TypeVar("_Result")
_log = logging.getLogger("ckpt_convert")

# The client logs each URL whole, signature and all, wherever a program has turned logging on.
_is_our_request = contextvars.ContextVar("is_our_request", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _is_our_request.get())


class Address(NamedTuple):
    """`redirects` is how many are expected. Those are asked for with no range, since a link may be signed for it."""

    url: str
    authorization: str | None = None
    is_hub: bool = False
    timeout: float = TIMEOUT_SECONDS
    redirects: int = 0

    @property
    def host(self) -> str:
        return Link(self.url).split("/")[2]


class BrokenReplyError(Exception):
    """Worth another try. `pause` is how many seconds the server asks for."""

    def __init__(self, what: str, pause: float = 0) -> None:
        super().__init__(what)
        self.pause = pause


class WrongReplyError(BrokenReplyError):
    """The server is there, and sends something else. That is worth a few tries, and no long wait."""


def is_encoded(reply: httpx2.Response) -> bool:
    return reply.headers.get("content-encoding", "").lower() not in ("", "identity")


def body_of(reply: httpx2.Response, leniency: float = 1) -> Iterator[bytes]:
    """Unpacked, if the server packed it unasked. With a `leniency`, it may drip that many times slower."""
    if is_encoded(reply) and reply.headers["content-encoding"].lower() not in ("gzip", "deflate"):
        raise InputError("the server sends the file in an encoding that is not read; download it, and convert that")
    given, watched_from, watched_since = 0, 0, time.monotonic()
    for chunk in reply.iter_bytes():
        waiting.check_wanted()
        given += len(chunk)
        limits.check_growth(given, reply.num_bytes_downloaded, "compression", limits.STREAM_GROWTH_BYTES)
        if time.monotonic() - watched_since > DRIP_SECONDS * leniency:
            raise BrokenReplyError("the connection only drips")
        yield chunk
        if given - watched_from >= DRIP_BYTES:
            watched_from, watched_since = given, time.monotonic()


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
    if is_hub and reply.status_code == 429 and (limit := _RATE_LIMIT.search(reply.headers.get("ratelimit", ""))):
        return float(limit["seconds"])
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
        self.proven_hosts: set[str] = set()  # a file has come from each
        self._not_before = self._silent_until = -math.inf
        try:
            self._client = httpx2.Client(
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
        try:
            reply = self._last_reply(address, span)
        except (httpx2.InvalidURL, ValueError, OverflowError):
            raise httpx2.LocalProtocolError("malformed") from None
        with closing(reply):
            if reply.status_code not in (200, 206, 416):
                failure = failure_of(reply, address.is_hub)
                if isinstance(failure, RefusedError):
                    failure.is_of_link = bool(reply.history)
                raise failure
            yield reply

    def _last_reply(self, address: Address, span: range | None) -> httpx2.Response:
        headers = {"authorization": address.authorization} if address.authorization else {}
        request = self._client.build_request("GET", address.url, headers=headers, timeout=address.timeout)
        history: list[httpx2.Response] = []
        expected = address.redirects
        while len(history) <= MOST_REDIRECTS:
            if span and len(history) >= expected:
                request.headers["range"] = f"bytes={span.start}-{span.stop - 1}"
            reply = self._client.send(request, stream=True)
            if reply.next_request:  # which has no Authorization if it leaves the host
                with closing(reply):
                    deque(body_of(reply), maxlen=0)  # so that its connection can be used again
                request = reply.next_request
                history.append(reply)
            elif span and len(history) < expected and reply.status_code == 200:  # it has the file itself
                reply.close()
                expected = 0
            else:
                reply.history = history
                return reply
        raise InputError("the server redirects without end; check the URL, and sign in if need be")

    def persist(self, address: Address, attempt: Callable[[], _Result]) -> _Result:
        """Call `attempt` until it works. A pause that the server asks for holds for every connection."""
        failures, failing_since, received = 0, 0.0, self.received
        while True:
            waiting.sleep(self._not_before - time.monotonic())
            is_proven, attempts = address.host in self.proven_hosts, ATTEMPTS
            marked = _is_our_request.set(True)
            try:
                return attempt()
            except BrokenReplyError as error:
                broken = error
            except httpx2.DecodingError:
                broken = WrongReplyError("the reply is garbled")
            except httpx2.TransportError as error:
                broken = _as_broken(error)
                if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout) and not is_proven:
                    attempts = ATTEMPTS_AT_FIRST_CONTACT
            finally:
                _is_our_request.reset(marked)
            # A server that turns some connections away while it feeds others is still at work.
            if not failures or self.received >= received + PROGRESS_BYTES:
                failures, failing_since, received = 0, time.monotonic(), self.received
            failures += 1
            patience = PATIENCE_SECONDS if is_proven and not isinstance(broken, WrongReplyError) else 0
            waited = time.monotonic() - failing_since
            if broken.pause > LONGEST_PAUSE_SECONDS:
                raise InputError(f"{broken}, and asks for a pause of {broken.pause / 60:,.0f} minutes; try again then")
            if failures >= attempts and waited >= patience:
                tries = f"{failures} tries over {_duration(waited)}" if patience else f"{failures} tries"
                raise InputError(f"{broken}, in {tries}; check the URL and the network, or try again later")
            self._pause(address, broken, failures, patience - waited)

    def _pause(self, address: Address, broken: BrokenReplyError, failures: int, patience_left: float) -> None:
        now, pause = time.monotonic(), FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, MOST_DOUBLINGS)
        self._not_before = max(self._not_before, now + broken.pause)
        if max(pause, broken.pause) >= TOLD_PAUSE_SECONDS and now >= self._silent_until:
            self._silent_until = now + TELLING_SECONDS
            plan = f"trying again for up to {_duration(patience_left)}" if patience_left > 0 else "trying again"
            plan = f"waiting {_duration(broken.pause)}, as it asks" if broken.pause > pause else plan
            _log.warning("%s: %s; %s", printable(address.host), broken, plan)
        waiting.sleep(pause)


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds >= 90 else f"{seconds:.0f} s"
