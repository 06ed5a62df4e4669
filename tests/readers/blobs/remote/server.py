"""A web server on loopback that serves a folder, and can play the hub, be slow, or misbehave."""

import contextlib
import hashlib
import json
import re
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

_RESOLVE = re.compile(r"/(?P<repo>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<path>.+)")
_INFO = re.compile(r"/api/models/(?P<repo>[^/]+/[^/]+)(/revision/(?P<revision>.+))?")
_STEP = 1 << 18


@dataclass
class Request:
    path: str
    query: str
    headers: dict
    time: float

    @property
    def start(self):
        return int(re.search(r"\d+", self.headers.get("range", "0"))[0])


@dataclass
class Reply:
    """The body is `body`, or else `span` of `file`. The connection is dropped after `cut` bytes of it.

    With `drip`, that many bytes of the span are sent at a time, with a pause after each.
    """

    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    file: Path | None = None
    span: range = range(0)
    cut: int | None = None
    drip: int | None = None

    @property
    def data(self):
        return self.file.read_bytes()[self.span.start : self.span.stop] if self.span else self.body


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):  # the client may leave at any time
            super().handle()

    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        request = Request(path, query, {name.lower(): text for name, text in self.headers.items()}, time.monotonic())
        server.requests.append(request)
        time.sleep(server.delay)
        reply = server.answer(request)
        reply = server.tamper(request, reply) or reply
        self.send_response(reply.status)
        for name, text in ({"Content-Length": len(reply.span or reply.body)} | reply.headers).items():
            if text is not None:
                self.send_header(name, text)
        self.end_headers()
        self.close_connection = reply.cut is not None or reply.headers.get("Content-Length", 0) is None
        self.wfile.write(reply.body[: reply.cut])
        if span := reply.span[: reply.cut]:
            with reply.file.open("rb") as file:
                for offset in span[:: reply.drip or _STEP]:
                    count = min(reply.drip or _STEP, span.stop - offset)
                    server.spend(count)
                    self.connection.sendfile(file, offset, count)
                    if reply.drip:
                        time.sleep(0.01)


class Server(ThreadingHTTPServer):
    """`tamper(request, reply)` may change a reply, or give another. `rate` is in bytes a second, for all together."""

    request_queue_size = 64

    def __init__(self, folder, delay=0.0, rate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.delay, self.rate = Path(folder).absolute(), delay, rate
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tamper = lambda request, reply: None
        self.has_ranges = True
        self._lock = threading.Lock()
        self._busy_until = 0.0
        self.reset()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reset(self):
        self.requests, self.sent = [], 0

    def spend(self, nbytes):
        with self._lock:
            self.sent += nbytes
            # A sleep that overran is made up for.
            self._busy_until = max(self._busy_until, time.monotonic() - 0.01) + (nbytes / self.rate if self.rate else 0)
            pause = self._busy_until - time.monotonic()
        if pause > 0:
            time.sleep(pause)

    def answer(self, request):
        return self.file_reply(request, self.folder / unquote(request.path[1:]))

    def file_reply(self, request, file):
        if not file.is_file():
            return Reply(404)
        size = file.stat().st_size
        headers = {"ETag": f'"{file.stat().st_mtime_ns:x}"'}
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", ""))
        if not asked or not self.has_ranges:
            return Reply(200, headers, file=file, span=range(size))
        if not (span := range(int(asked[1]), min(size, int(asked[2]) + 1))):
            return Reply(416, {"Content-Range": f"bytes */{size}"})
        return Reply(206, headers | {"Content-Range": f"bytes {span[0]}-{span[-1]}/{size}"}, file=file, span=span)


class Hub(Server):
    """Has the repository org/model, whose commits are folders of `cdn`, to which it redirects."""

    def __init__(self, cdn):
        super().__init__(cdn.folder, cdn.delay)
        self.cdn = cdn
        self.branches = {}
        self.gate = None  # the token that may read files
        self.signature = "signed"
        self.binds_links = False  # whether the Range that asks for a link becomes its signature

    def commit(self, branch="main"):
        """Gives the new, empty folder."""
        self.branches[branch] = hashlib.sha1(str(len(list(self.folder.iterdir()))).encode()).hexdigest()
        (folder := self.folder / self.branches[branch]).mkdir()
        return folder

    def answer(self, request):
        if not (found := _INFO.fullmatch(request.path) or _RESOLVE.fullmatch(request.path)):
            return Reply(404)
        if found["repo"] != "org/model":
            return Reply(401, {"X-Error-Code": "RepoNotFound"})
        revision = unquote(found["revision"] or "main")
        folder = self.folder / self.branches.get(revision, revision)
        if not folder.is_dir():
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        if found.re is _INFO:
            files = [self._described(file, folder) for file in folder.rglob("*") if file.is_file()]
            return Reply(200, body=json.dumps({"id": "org/model", "sha": folder.name, "siblings": files}).encode())
        if self.gate and request.headers.get("authorization") != f"Bearer {self.gate}":
            return Reply(403 if "authorization" in request.headers else 401, {"X-Error-Code": "GatedRepo"})
        if found["path"].endswith(".json"):  # the hub keeps small files itself
            return self.file_reply(request, folder / unquote(found["path"]))
        signature = request.headers.get("range", self.signature) if self.binds_links else self.signature
        return Reply(302, {"Location": f"{self.cdn.url}/{folder.name}/{found['path']}?{quote(signature)}"})

    def _described(self, file, folder):
        """What Git LFS holds is listed with the id of its pointer, and a digest of its own."""
        data = file.read_bytes()
        described = {"rfilename": file.relative_to(folder).as_posix(), "size": len(data)}
        if file.suffix not in (".json", ".txt"):
            digest = hashlib.sha256(data).hexdigest()
            described["lfs"] = {"sha256": digest, "size": len(data), "pointerSize": 130}
            data = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(data)}\n".encode()
        return described | {"blobId": hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()}


@contextlib.contextmanager
def closed_port():
    """A URL on loopback that is ours, and at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
