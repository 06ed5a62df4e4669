"""A reply is taken only if it is known to hold the bytes that were asked for."""

import gzip
import json
import os
import random
from dataclasses import replace
from pathlib import Path

import pytest

import convert
from readers.blobs.remote.file import HEAD_BYTES
from readers.blobs.session import Session
from tests.readers.blobs.remote.models import weights, write
from tests.readers.blobs.remote.server import Reply
from tests.support import assert_same, converted, saved, seeded

REPOSITORY = "hf://org/model"


def gzipped(reply, **headers):
    return Reply(reply.status, reply.headers | {"Content-Encoding": "gzip"} | headers, gzip.compress(reply.data))


def without_range(reply):
    return replace(reply, status=200, headers=reply.headers | {"Content-Range": None})


def test_a_range_with_the_status_200(server, url):
    server.tamper = lambda request, reply: replace(reply, status=200)
    assert_same(converted(url), weights())
    assert server.sent == os.path.getsize("www/m.safetensors")
    assert all("range" in request.headers for request in server.requests)


UNCLEAR_RANGES = {
    "unstated": without_range,
    "unstated, with no length": lambda reply: Reply(200, {"Content-Length": None}, reply.data),
    "with no size": lambda reply: replace(reply, status=200, headers={"Content-Range": "bytes 0-131071/*"}),
    "stated, on the whole file": lambda reply: replace(reply, status=200, span=range(reply.file.stat().st_size)),
    "refused": lambda reply: Reply(416),
    "compressed": gzipped,
    "compressed, with no length": lambda reply: gzipped(reply, **{"Content-Length": None}),
}


@pytest.mark.parametrize("kind", UNCLEAR_RANGES)
def test_after_an_unclear_range_the_whole_file_is_asked_for(server, url, kind):
    server.tamper = lambda request, reply: "range" in request.headers and UNCLEAR_RANGES[kind](reply)
    assert_same(converted(url), weights())
    assert ["range" in request.headers for request in server.requests] == [True, False]


def test_a_part_is_not_taken_for_the_whole_file(server, url, refused):
    part = {"Content-Range": f"bytes 5-{HEAD_BYTES + 9}/999999"}
    server.tamper = lambda request, reply: replace(reply, status=200, span=range(5, HEAD_BYTES + 10), headers=part)
    assert "other bytes than were asked for" in refused(url)


def test_a_later_range_that_is_compressed_is_not_taken_for_data(server, url):
    server.tamper = lambda request, reply: len(server.requests) == 2 and gzipped(reply, **{"Content-Length": None})
    assert_same(converted(url), weights())


def test_a_whole_file_is_unpacked_only_from_a_known_encoding(server, url, refused, monkeypatch):
    server.has_ranges = False
    server.tamper = lambda request, reply: gzipped(reply)
    with Session() as session:
        assert session.open(session.locate(url)).read(0, 10**6) == Path("www/m.safetensors").read_bytes()
    monkeypatch.setattr("readers.limits.STREAM_GROWTH_BYTES", 0)
    Path("www/zeros.pt").write_bytes(bytes(10**6))
    assert "through compression" in refused(f"{server.url}/zeros.pt")
    server.tamper = lambda request, reply: reply.headers.update({"Content-Encoding": "rot13"})
    assert "in an encoding that is not read" in refused(url)


@pytest.mark.parametrize("left", [{}, {"ETag": ""}, {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}])
def test_a_file_that_changes_and_loses_its_etag_gives_no_blend(server, url, refused, left):
    other = write(weights(seed=7), "other.safetensors")

    def change_after_the_first(request, reply):
        if len(server.requests) > 1:
            return replace(reply, file=other, headers=reply.headers | {"ETag": None} | left)
        return replace(reply, headers=left | reply.headers)

    server.tamper = change_after_the_first
    assert "may have changed" in refused(url)


def test_one_reply_without_the_etag_is_asked_for_again(server, url):
    server.tamper = lambda request, reply: len(server.requests) == 2 and reply.headers.update(ETag=None)
    assert_same(converted(url), weights())
    assert server.requests[1].start == server.requests[2].start


def test_a_version_that_is_named_late_is_held_to(server, url, refused):
    def name_each_anew(request, reply):
        reply.headers["ETag"] = f'"{len(server.requests)}"' if request.start else None

    server.tamper = name_each_anew
    assert "the file changed on the server" in refused(url)


def write_folder(hub, name, nbytes):
    folder = hub.commit()
    write(weights(), folder / "model.safetensors")
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    (folder / name).write_bytes(random.Random(0).randbytes(nbytes))
    return folder / name


def spoiled(reply):
    is_last = reply.span.stop == reply.file.stat().st_size
    return Reply(reply.status, reply.headers, reply.data[:-1] + bytes([reply.data[-1] ^ is_last]))


WRONG_FILES = {
    "a login page": lambda reply: Reply(200, {"Content-Type": "text/html"}, b"<html>Sign in</html>"),
    "cut": lambda reply: Reply(200, {"Content-Length": None}, reply.data[:500]),
    "raw gzip": lambda reply: Reply(200, body=gzip.compress(reply.file.read_bytes())),
    "empty": lambda reply: Reply(200),
    "empty, by its range": lambda reply: (
        Reply(416, {"Content-Range": "bytes */0"}) if reply.status == 206 else Reply(200)
    ),
    "one bit": spoiled,
}


def tamper_with(hub, name, change):
    hub.tamper = hub.cdn.tamper = lambda request, reply: request.path.endswith(name) and reply.file and change(reply)


@pytest.mark.parametrize("fault", WRONG_FILES)
@pytest.mark.parametrize(
    ("name", "nbytes"), [("merges.txt", 1000), ("vocab.json", 300_000), ("spiece.model", 300_000)], ids=str
)
def test_a_hub_folders_small_file_is_held_to_its_listing(hub, refused, fault, name, nbytes):
    write_folder(hub, name, nbytes)
    tamper_with(hub, name, WRONG_FILES[fault])
    message = refused(REPOSITORY, "--verify", out="copy")
    assert name in message and "the hub lists" in message


@pytest.mark.parametrize("nbytes", [0, 1000, HEAD_BYTES, 5_000_000])
@pytest.mark.parametrize("name", ["merges.txt", "vocab.json", "extra.safetensors"])
def test_a_sound_small_file_is_copied(hub, name, nbytes):
    file = write_folder(hub, name, nbytes)
    assert not convert.convert(REPOSITORY, "copy", verify=True).warnings
    assert Path("copy", name).read_bytes() == file.read_bytes()


def test_a_head_that_was_looked_into_is_still_held_to_its_digest(hub, refused):
    head = write_folder(hub, "colbert_linear.pt", 0)
    saved({"weight": seeded(300, 300)}, head)
    convert.convert(REPOSITORY, "sound")
    assert Path("sound", head.name).read_bytes() == head.read_bytes()
    inside = head.read_bytes()[200_000:200_016]
    tamper_with(hub, head.name, lambda reply: Reply(reply.status, reply.headers, reply.data.replace(inside, bytes(16))))
    assert "the hub lists" in refused(REPOSITORY, out="copy")


def test_a_hub_that_compresses_its_text_files(hub):
    file = write_folder(hub, "vocab.json", 300_000)
    tamper_with(hub, ".json", gzipped)
    convert.convert(REPOSITORY, "copy")
    assert Path("copy/vocab.json").read_bytes() == file.read_bytes()


def test_a_wrong_digest_can_be_ignored_and_one_that_is_not_listed_gets_a_warning(hub, cli):
    def unlist(request, reply):
        if request.path.startswith("/api/"):
            listing = json.loads(reply.body)
            listing["siblings"] = [{"rfilename": each["rfilename"]} for each in listing["siblings"]]
            reply.body = json.dumps(listing).encode()

    write_folder(hub, "merges.txt", 1000)
    tamper_with(hub, "merges.txt", spoiled)
    assert "merges.txt: its digest is not" in cli(REPOSITORY, "spoiled", "--ignore-checksums").err
    hub.tamper = unlist
    assert "cannot be checked" in cli(REPOSITORY, "unlisted").err


def test_weights_are_held_to_their_listed_size(hub, refused):
    write(weights(), hub.commit() / "m.safetensors")
    other = write(weights(5), "other.safetensors").absolute()
    hub.cdn.tamper = lambda request, reply: hub.cdn.file_reply(request, other)
    assert "the hub lists" in refused(REPOSITORY)
