"""What is done with each kind of input. Anything but a `ConvertError` is a finding. Nothing here opens a connection."""

import json
import shutil
import warnings
from functools import partial
from pathlib import Path

import httpx2

import convert
from convert.batches import stamp
from convert.options import Options
from convert.views import overview
from readers.blobs.remote import file, hub, network, remote
from readers.blobs.remote.links import Link, is_url
from readers.blobs.remote.places import RemotePath
from readers.blobs.remote.site import Site
from tests.fuzz import scenes
from tests.readers.samples import exercise

LORA_BASE = {
    "model.safetensors": {"a.fc.weight": ["F32", 8, 4], "a.fc.bias": ["F32", 8], "a.conv.weight": ["F16", 8, 4, 3, 3]}
}
SECRET = "s3cret"


def _count_passed(*steps):
    passed = 0
    for step in steps:
        try:
            step()
            passed += 1
        except convert.ConvertError:
            pass
    return passed


def _inspect():
    return list(overview.lines(overview.overview("in", Options(), with_tree=True), True))


def _convert(source="in", out="out.safetensors", **options):
    def step():
        Path(out).unlink(missing_ok=True)  # replacing it would wait for the disk
        convert.convert(source, out, threads=1, **options)

    return step


def _layers():
    return _count_passed(
        _inspect,
        _convert(type="f32"),
        _convert(target="comfyui", dry_run=True),
        _convert(out="out.gguf", dry_run=True),
    )


def _lora():
    scenes.build("base", LORA_BASE)
    return _count_passed(_inspect, _convert("base", lora="in"), _convert(target="comfyui"))


def _shards():
    return _count_passed(_inspect, _convert())


def _folder():
    shutil.rmtree("out", ignore_errors=True)
    return _count_passed(_convert(out="out", to="folder", type="f16", verify=True))


def _tokenizer():
    encoder = partial(_convert, "in/model.safetensors", "out.gguf")
    return _count_passed(encoder(), encoder(tokenizer="in/spiece.model"))


def _stamp():
    found = stamp.read(Path("in/model.safetensors"))
    return int(found is not None and found.has_source_of(found) and bool(found.as_metadata(is_folder=True)))


def _in_scene(steps, data):
    try:
        scenes.build("in", json.loads(data))
    except (scenes.NoSceneError, ValueError, RecursionError):
        return 0
    return steps()


def _in_copy(folder, name, data):
    """In the place of one file of a folder that `make_seeds` left."""
    Path(folder, name).write_bytes(data)
    # A view can stand for gigabytes, which is sound but slow.
    return _count_passed(partial(convert.inspect, folder), _convert(folder, all=True, dry_run=True))


def _size(data):
    text = data.decode(errors="surrogateescape")
    return _count_passed(*(partial(Options.parse, {name: text}) for name in ("fit", "max_shard_size", "lora")))


def _as_link(url):
    site = Site(remote._split(url), downloads=None)
    hub.parse_link(url)
    path = RemotePath(site, site.typed_parts)
    assert not any("/" in part or "\0" in part for part in path.parts)
    return path.name, path.suffix, str(path.with_name("config.json"))


def _url(data):
    url = data.decode(errors="surrogateescape")
    if not is_url(url):
        return 0
    assert SECRET in url or SECRET not in Link(f"{url}?key={SECRET}")
    return _count_passed(*(partial(parse, Link(url)) for parse in (hub.parse_name, _as_link)))


def _reply(data):
    headers = [line.partition(b": ")[::2] for line in data.split(b"\n")]
    request = httpx2.Request("GET", "http://localhost/")  # never sent
    for status in (401, 429, 503):
        network.failure_of(httpx2.Response(status, headers=headers, request=request), is_hub=True)
    return int(file._stated_range(httpx2.Response(206, headers=headers)) is not None)


TARGETS = {
    "file": exercise,
    "layers": partial(_in_scene, _layers),
    "lora": partial(_in_scene, _lora),
    "shards": partial(_in_scene, _shards),
    "folder": partial(_in_scene, _folder),
    "tokenizer": partial(_in_scene, _tokenizer),
    "stamp": partial(_in_scene, _stamp),
    "distributed": partial(_in_copy, "distributed", ".metadata"),
    "unzipped": partial(_in_copy, "unzipped", "data.pkl"),
    "size": _size,
    "url": _url,
    "reply": _reply,
}


def run(data):
    """The first line names the target. Gives how many of its steps took the input."""
    name, _, body = data.partition(b"\n")
    target = TARGETS.get(name.decode(errors="replace"))
    with warnings.catch_warnings(action="ignore"):
        return int(target(body)) if target else 0
