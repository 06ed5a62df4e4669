"""A folder of files, described in JSON, so that a change to a name, a shape or a setting leaves the container sound.

A safetensors file is `{name: [type, *shape]}`. An object in place of that list is stored as JSON in a tensor of
bytes, as markers are, and the values under `__metadata__` become JSON text.
"""

import json
import math
import re
import shutil
from pathlib import Path

BYTES_EACH = {"F64": 8, "I64": 8, "C64": 8, "F32": 4, "I32": 4, "F16": 2, "BF16": 2}
MOST_BYTES = 1 << 16
_FILE_NAME = re.compile(r"(\w{1,20}/)?\w[\w.-]{0,60}\.(json|safetensors|model)", re.ASCII)


class NoSceneError(Exception):
    pass


def _as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def _tensor(described):
    match described:
        case dict():
            data = json.dumps(described).encode()
            return "U8", [len(data)], data
        case [str(dtype), *shape] if all(type(size) is int and 0 <= size <= MOST_BYTES for size in shape):
            if (nbytes := math.prod(shape) * BYTES_EACH.get(dtype, 1)) <= MOST_BYTES:
                # Finite in every type of float, and a valid index in an integer of four bytes.
                return dtype, shape, (b"\0" if dtype == "I32" else b"\x38") * nbytes
    raise NoSceneError


def _safetensors(described):
    if not isinstance(described, dict):
        raise NoSceneError
    header, data = {}, b""
    for name, entry in described.items():
        if name == "__metadata__" and isinstance(entry, dict):
            header[name] = {key: _as_text(value) for key, value in entry.items()}
            continue
        dtype, shape, more = _tensor(entry)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(more)]}
        data += more
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def build(folder, scene):
    if not isinstance(scene, dict) or not all(map(_FILE_NAME.fullmatch, scene)):
        raise NoSceneError
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in scene.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        is_weights = path.suffix == ".safetensors"
        path.write_bytes(_safetensors(content) if is_weights else _as_text(content).encode(errors="replace"))
