"""Servers that break off, refuse, lie or change their files."""

import email.utils
import itertools
import json
import logging
import os
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

import convert
from readers.blobs.remote import network
from tests.readers.blobs.remote.models import output_of, weights, write, write_shards
from tests.readers.blobs.remote.server import Reply, Server, closed_port
from tests.support import assert_same, converted, spawn, tensors_in


def shifted(reply):
    span = range(reply.span.start + 1, reply.span.stop)
    stated = f"bytes {span[0]}-{span[-1]}/{reply.file.stat().st_size}"
    return replace(reply, span=span, headers=reply.headers | {"Content-Range": stated})


FAULTS = {
    "cut": lambda reply: replace(reply, cut=len(reply.span) // 2),
    "cut, with no length": lambda reply: replace(reply, cut=99, headers=reply.headers | {"Content-Length": None}),
    "no body": lambda reply: replace(reply, cut=0),
    "502": lambda reply: Reply(502, body=b"<html>"),
    "429": lambda reply: Reply(429, {"Retry-After": "soon"}),
    "another range": shifted,
    "a wrong length": lambda reply: replace(reply, span=reply.span[1:]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_every_other_reply_is_broken(server, url, fault):
    turns = itertools.cycle([True, False])
    server.tamper = lambda request, reply: next(turns) and FAULTS[fault](reply)
    assert_same(converted(url), weights())
    assert len(server.requests) >= 4


def test_a_cut_reply_is_taken_up_where_it_ended(server, url):
    server.tamper = lambda request, reply: request.start and replace(reply, cut=20_000)
    assert_same(converted(url), weights())
    assert len(server.requests) > 2 * network.ATTEMPTS
    assert server.sent == os.path.getsize("www/m.safetensors")


@pytest.mark.parametrize("fault", ["no body", "502", "another range"])
@pytest.mark.parametrize("from_byte", [0, 1])
def test_a_lasting_fault_ends_the_tries(server, url, refused, fault, from_byte):
    server.tamper = lambda request, reply: request.start >= from_byte and FAULTS[fault](reply)
    assert f"in {network.ATTEMPTS} tries" in refused(url)
    assert len(server.requests) == from_byte + network.ATTEMPTS


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(server, url, as_date):
    def busy_once(request, reply):
        asked = email.utils.formatdate(time.time() + 2, usegmt=True) if as_date else "1"
        return len(server.requests) == 2 and Reply(503, {"Retry-After": asked})

    server.tamper = busy_once
    assert_same(converted(url), weights())
    assert server.requests[2].time - server.requests[1].time >= 1


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(401), "wants a login (401 Unauthorized)"),
        (Reply(403), "denies access (403 Forbidden)"),
        (Reply(404), "no such file (404 Not Found)"),
        (Reply(418), "answers 418"),
        (Reply(429, {"Retry-After": "7200"}), "a pause of 120 minutes"),
        (Reply(200, body=b"<!DOCTYPE html><title>Sign in</title>"), "a web page (HTML), not the weights"),
        (Reply(416, {"Content-Range": "bytes */0"}), "the file is empty"),
        (Reply(302, {"Location": "file:///m.safetensors"}), "a redirect is malformed"),
    ],
)
def test_a_refusal_has_its_cause_and_is_not_repeated(server, url, refused, reply, cause):
    server.tamper = lambda *_: reply
    message = refused(url.replace("//", "//me:SECRET@") + "?key=SECRET")
    assert message.startswith(f"error: {url}: ")
    assert cause in message
    assert "SECRET" not in message
    assert len(server.requests) == 1


def test_bad_urls(server, url, refused, cli):
    with closed_port() as nowhere:
        assert "cannot connect (" in refused(f"{nowhere}/m.pt")
    assert "cannot connect (" in refused(url.replace("http", "https"))
    for malformed in ("http://", "http://127.0.0.1:port/m.pt", "http://[::1/m.pt"):
        assert "not a valid URL" in refused(malformed, status=2)
    assert "can only be read" in cli("www/m.safetensors", url, status=2).err
    server.tamper = lambda request, reply: Reply(302, {"Location": request.path})
    assert "redirects without end" in refused(url)


@pytest.mark.parametrize("mark", ["ETag", "Last-Modified", "size", "none", "removed"])
def test_a_file_that_changes_is_an_error(server, url, refused, mark):
    def change_after_the_first(request, reply):
        version = reply.headers.pop("ETag", None)
        if mark in ("ETag", "Last-Modified"):
            reply.headers[mark] = version
        if len(server.requests) == 1:
            reply.body, reply.span = reply.file.read_bytes()[: len(reply.span)], range(0)
            write(weights(5 if mark == "size" else 4, seed=7), reply.file)
            os.utime(reply.file, (1, 1))
            if mark == "removed":
                reply.file.unlink()

    server.tamper = change_after_the_first
    assert "the file changed on the server" in refused(url)


def test_a_server_that_names_no_version_is_read(server, url):
    server.tamper = lambda request, reply: reply.headers.update(ETag=None)
    assert_same(converted(url), weights())


@pytest.mark.parametrize("states_length", [True, False])
def test_a_server_without_ranges_is_downloaded_once(server, url, cli, states_length):
    server.has_ranges = False
    if not states_length:
        server.tamper = lambda request, reply: reply.headers.update({"Content-Length": None})
    assert "downloaded to a temporary file" in cli(url, "out.safetensors", "--verify").err
    assert_same(tensors_in("out.safetensors"), weights())
    assert len(server.requests) == 1
    assert sorted(os.listdir()) == ["out.safetensors", "www"]


def test_a_download_that_breaks_off_starts_again(server, url):
    server.has_ranges = False
    server.tamper = lambda request, reply: len(server.requests) < 3 and FAULTS["cut"](reply)
    assert_same(converted(url), weights())


def test_a_query_and_a_password_reach_the_server_and_nothing_else(server, url, cli, caplog):
    caplog.set_level(logging.INFO)
    typed = url.replace("//", "//me:SECRET@") + "?key=SECRET"
    write(weights(), "www/part-00001-of-00002.pt")
    results = [
        cli(typed, "out.gguf", "--json"),
        cli(typed, "out.gguf", f"--imatrix={typed}", "--type", "q4_0", status=1),
        cli("inspect", typed, "--json"),
        cli("inspect", typed.replace("m.safetensors", "part-00001-of-00002.pt")),
        cli("show", typed, "absent", status=1),
        cli("show", typed, "layer.0.weight", typed, status=2),
        cli("source", typed),
        cli("verify", typed, "out.gguf", "--json"),
        cli("batch", typed, "--out-dir", "mirror", "--to", "gguf", "--json"),
    ]
    report = convert.convert(typed, "api.gguf")
    with pytest.raises(convert.TensorError) as raised:
        convert.open(typed, key="absent")
    assert report.source == raised.value.path == url
    assert "SECRET" not in f"{results} {report} {caplog.text}"
    assert not [file for file in Path().rglob("*.gguf") if b"SECRET" in file.read_bytes()]
    assert {(each.query, each.headers["authorization"]) for each in server.requests} == {
        ("key=SECRET", "Basic bWU6U0VDUkVU")
    }


def test_a_password_and_a_query_do_not_follow_a_redirect(server, url):
    with Server("www") as front:
        front.tamper = lambda *_: Reply(302, {"Location": url})
        assert output_of(front.url.replace("//", "//me:SECRET@") + "/m?SECRET") == output_of("www/m.safetensors")
    assert len(front.requests) == 1
    assert not [each for each in server.requests if each.query or "authorization" in each.headers]


def test_an_index_names_nothing_outside_its_folder(server, refused):
    index = write_shards(weights(1), "www/in")
    local = write(weights(1), "www/outside.safetensors").absolute()
    with Server("www") as other:
        elsewhere = f"{other.url}/{local.name}"
        for name in (elsewhere, elsewhere[5:], str(local), local.as_uri(), f"../{local.name}", f"%2e%2e/{local.name}"):
            index.write_text(json.dumps({"weight_map": {"layer.0.weight": name}}))
            message = refused(f"{server.url}/in/{index.name}")
            assert "not a file inside its own folder" in message or "missing shard" in message
    assert not other.requests
    assert all(request.path.startswith("/in/") for request in server.requests)


@pytest.mark.skipif(os.name == "nt", reason="sends a signal")
@pytest.mark.parametrize("command", ["URL out.gguf", "batch URL --out-dir . --to gguf"])
def test_an_interrupt_does_not_wait_for_the_server(server, command):
    write(weights(2, rows=3000), "www/m.safetensors")
    is_waiting = threading.Event()

    def stall(request, reply):
        if 0 < request.start < 5_000_000:
            is_waiting.set()
            return Reply(503, {"Retry-After": "590"})
        return None

    server.tamper = stall
    process = spawn(*command.replace("URL", f"{server.url}/m.safetensors").split())
    try:
        assert is_waiting.wait(100)
        process.send_signal(signal.SIGTERM)
        assert "interrupted" in process.communicate(timeout=100)[1]
    finally:
        process.kill()
    assert os.listdir() == ["www"]
