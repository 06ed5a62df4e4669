"""Why a file that no reader takes is no checkpoint, and what to do about it."""

import re

from readers.blobs import archives
from readers.blobs.blob import Blob
from readers.errors import DOWNLOAD_AGAIN, InputError
from readers.text import listed, shorten

_KERAS = "a Keras or HDF5 file, which is not read; get the PyTorch weights, or export them with Keras"
_NPZ = (
    "a numpy .npz archive, which is read only through a plugin; "
    "load it with numpy, and save it with safetensors.numpy.save_file"
)
_UNPACK = "archive, which is not read; unpack it first"
_SIGNS = [
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the weights; run `git lfs pull`, or download the file itself",
    ),
    (rb"/annex/objects/", "a git-annex pointer, not the weights; run `git annex get`"),
    (
        rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|!--|script|meta|title)",
        "a web page (HTML), not the weights; sign in if need be, and use the page's direct download link",
    ),
    (rb"(?s)\s*<\?xml", "an XML page, probably a server's error; check the link and download it again"),
    (rb"\x89HDF\r\n", _KERAS),
    (
        rb"(?s)\x08[\x01-\x20](\x12.{0,2}[\x20-\x7e]{3}|\x12\x00|\x3a|\x28|\x42|\x1a)",
        "an ONNX model, which is not read; get the PyTorch checkpoint that it was exported from",
    ),
    (rb"(?s)....TFL3", "a TensorFlow Lite model, which is not read; get the PyTorch weights"),
    (rb"lmgg|fmgg|tjgg", "a GGML file from before GGUF, which is not read; get the model as GGUF"),
    (rb"\x93NUMPY", "a .npy array, which is not read; load it with numpy and save it with pickle.dump"),
    (rb"7z\xbc\xaf", f"a 7-Zip {_UNPACK}"),
    (rb"Rar!", f"a RAR {_UNPACK}"),
    (rb"\x28\xb5\x2f\xfd", f"a Zstandard {_UNPACK}"),
]
_STARTS = (b"PK\x03\x04", b"GGUF", b"\x80\x02")


def known_fault(file: Blob) -> InputError | None:
    head = file.read(0, 4096)
    if not head:
        return InputError(f"the file is empty (0 bytes); {DOWNLOAD_AGAIN}")
    if not any(head):
        return InputError(f"the file starts with nothing but zeros, as an unfinished download does; {DOWNLOAD_AGAIN}")
    if (members := archives.members_of(file)) is not None:
        if "model.weights.h5" in members:
            return InputError(_KERAS)
        if members and all(name.endswith(".npy") for name in members):
            return InputError(_NPZ)
        return InputError(f"an archive with no checkpoint in it; it holds {listed(members) or 'nothing'}")
    for pattern, message in _SIGNS:
        if re.match(pattern, head):
            return InputError(message)
    text = " ".join(head.decode("utf-8-sig", "replace").split())
    if re.match(r'\{ ?"|\[ ?[{"]', text):
        return InputError(
            f"JSON, not the weights, and perhaps a server's error ({shorten(text, 120)}); "
            "check the link and your access, and download the file again"
        )
    if any(start.startswith(head) for start in _STARTS):
        return InputError(f"the file is truncated after {file.size} bytes; {DOWNLOAD_AGAIN}")
    return None


def unknown(file: Blob, tried: list[str]) -> InputError:
    head = file.read(0, 80)
    text = head.decode("latin1").strip()
    reads = f' and reads "{text}"' if text.isascii() and text.isprintable() else ""
    cut = "incomplete, or " if file.size < 512 else ""
    return InputError(
        f"unknown format: the file starts with {head[:16].hex(' ')}{reads}; tried {', '.join(tried)}. "
        f"It is {cut}no checkpoint; check where it came from"
    )
