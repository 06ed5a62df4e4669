"""Links that fail, servers that go away for a while, and connections that only drip."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from readers.blobs.remote import network, waiting
from tests.readers.blobs.remote.models import output_of, weights, write
from tests.readers.blobs.remote.server import Reply, Server, closed_port
from tests.support import assert_same, converted

REPOSITORY = "hf://org/model"


class Clock:
    """Passes only by sleeping."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds + 1e-9


@pytest.fixture
def clock(on_loopback, monkeypatch):
    """With the true pauses and patience."""
    monkeypatch.setattr(network, "FIRST_PAUSE_SECONDS", 0.25)
    monkeypatch.setattr(network, "PATIENCE_SECONDS", PATIENCE_SECONDS)
    clock = Clock()
    for module in (network, waiting):
        monkeypatch.setattr(module, "time", clock)
    return clock


PATIENCE_SECONDS = network.PATIENCE_SECONDS
OUTAGES = {"503": lambda reply: Reply(503), "no body": lambda reply: replace(reply, cut=0)}


@pytest.mark.parametrize("kind", OUTAGES)
def test_an_outage_of_minutes_is_waited_out_and_told(server, url, cli, clock, kind):
    server.tamper = lambda request, reply: request.start and clock.now < 280 and OUTAGES[kind](reply)
    said = cli(url.replace("//", "//me:SECRET@") + "?SECRET", "remote.safetensors").err
    assert Path("remote.safetensors").read_bytes() == output_of("www/m.safetensors")
    assert 280 <= clock.now < 290
    assert 1 <= said.count("trying again for up to") <= 5
    assert "SECRET" not in said


def test_an_outage_ends_the_job_after_five_minutes(server, url, refused, clock):
    server.tamper = lambda request, reply: request.start and Reply(503)
    assert "over 5 minutes" in refused(url)
    assert 300 <= clock.now < 310


def test_a_server_that_has_sent_nothing_gets_no_such_patience(server, url, refused, clock):
    with Server("www") as other:
        other.tamper = lambda *_: Reply(503)
        assert "503" in refused(url, "--lora", f"{other.url}/lora.safetensors")
    assert clock.now < 20


def test_a_wrong_reply_gets_no_such_patience(server, url, refused, clock):
    server.tamper = lambda request, reply: request.start and Reply(200, body=b"other")
    assert "other bytes" in refused(url)
    assert clock.now < 20


@pytest.fixture
def small_requests(monkeypatch):
    for module in ("ahead", "spans"):
        monkeypatch.setattr(f"readers.blobs.remote.{module}.REQUEST_BYTES", 1 << 16)


def bind_links(hub):
    def hold_to_range(request, reply):
        is_valid = request.query in (hub.signature, request.headers.get("range", "").replace("=", "%3D"))
        return None if is_valid else Reply(403, body=b"Auth failed: invalid range")

    hub.binds_links, hub.cdn.tamper = True, hold_to_range


def test_the_hub_is_asked_for_a_link_once_and_without_a_range(hub, small_requests):
    write(tensors := weights(), hub.commit() / "m.safetensors")
    bind_links(hub)
    assert_same(converted(REPOSITORY), tensors)
    assert ["range" in request.headers for request in hub.requests if "/resolve/" in request.path] == [False]
    assert len(hub.cdn.requests) > 5
    assert hub.cdn.sent == os.path.getsize(hub.folder / hub.branches["main"] / "m.safetensors")


def test_so_is_any_server_on_the_way_once_its_link_has_failed(hub, small_requests, monkeypatch):
    monkeypatch.setattr("readers.blobs.remote.downloads.CONNECTIONS", 1)
    write(tensors := weights(), hub.commit() / "m.safetensors")
    bind_links(hub)
    with Server("www") as front:
        front.tamper = lambda *_: Reply(302, {"Location": f"{hub.url}/org/model/resolve/main/m.safetensors"})
        assert_same(converted(f"{front.url}/m.safetensors"), tensors)
    assert ["range" in request.headers for request in hub.requests] == [True, False]


LINK_FAULTS = {
    "403": lambda *_: Reply(403),
    "404": lambda *_: Reply(404),
    "500": lambda *_: Reply(500),
    "416": lambda *_: Reply(416),
    "a page": lambda *_: Reply(200, body=b"<html>This link has expired"),
    "no body": lambda reply, _: replace(reply, cut=0),
    "more than it says": lambda reply, _: Reply(206, reply.headers | {"Content-Length": None}, bytes(10**6)),
    "a loop": lambda *_: Reply(302, {"Location": "?old"}),
    "a dead host": lambda _, nowhere: Reply(302, {"Location": nowhere}),
}


@pytest.mark.parametrize("fault", LINK_FAULTS)
def test_a_link_that_fails_in_any_way_is_renewed(server, url, fault):
    with Server("www") as front, closed_port() as nowhere:
        front.tamper = lambda *_: Reply(302, {"Location": url + ("?old" if len(front.requests) == 1 else "?new")})
        server.tamper = lambda request, reply: (
            len(server.requests) > 1 and request.query == "old" and LINK_FAULTS[fault](reply, nowhere)
        )
        assert_same(converted(f"{front.url}/m.safetensors"), weights())
    assert len(front.requests) == 2


def test_fresh_links_that_are_refused_for_a_while_are_an_outage(hub, clock):
    write(tensors := weights(), hub.commit() / "m.safetensors")
    hub.cdn.tamper = lambda request, reply: request.start and clock.now < 60 and Reply(403)
    assert_same(converted(REPOSITORY), tensors)


@pytest.fixture
def short_watch(monkeypatch):
    monkeypatch.setattr(network, "DRIP_SECONDS", 0.05)


@pytest.mark.parametrize("turn", [1, 2])
def test_a_connection_that_drips_is_replaced(server, url, short_watch, turn):
    server.tamper = lambda request, reply: len(server.requests) == turn and replace(reply, drip=500)
    assert_same(converted(url), weights())
    assert server.requests[turn].start < server.requests[turn - 1].start + 100_000


def test_a_server_that_only_drips_ends_the_job(server, url, refused, short_watch):
    server.tamper = lambda request, reply: request.start and replace(reply, drip=1)
    assert "only drips" in refused(url)


def test_a_download_that_cannot_be_taken_up_may_be_slower(server, url, short_watch):
    server.has_ranges = False
    server.tamper = lambda request, reply: replace(reply, drip=20_000)
    assert_same(converted(url), weights())
    assert len(server.requests) == 1
