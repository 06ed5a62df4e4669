"""The folder that keeps compiled kernels. What is in it gets run, so only its owner may be able to write there."""

import contextlib
import hashlib
import os
from pathlib import Path

NAME = "ckpt-convert"
DIGEST_BYTES = 32


def _folder() -> Path:
    """Never the install itself, which may be read-only."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen, NAME)
    import platformdirs

    with contextlib.suppress(RuntimeError):
        if (usual := platformdirs.user_cache_path(NAME, appauthor=False, opinion=False)).is_absolute():
            return usual
    raise OSError("this user has no home folder")


def _require_private(path: Path, status: os.stat_result) -> None:
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise OSError(f"another user could write to {path}")


def read(name: str) -> bytes | None:
    with contextlib.suppress(OSError):
        folder = _folder()
        _require_private(folder, folder.stat())
        with open(folder / name, "rb") as file:
            _require_private(folder / name, os.fstat(file.fileno()))
            digest, code = file.read(DIGEST_BYTES), file.read()
        if hashlib.sha256(code).digest() == digest:
            return code
    return None


def save(name: str, code: bytes) -> None:
    """Raises `OSError` unless `read` will find it."""
    folder = _folder()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    _require_private(folder, folder.stat())
    partial = folder / f"{name}.{os.getpid()}"
    try:
        partial.touch(0o600)
        _require_private(partial, partial.stat())
        partial.write_bytes(hashlib.sha256(code).digest() + code)
        partial.replace(folder / name)  # two processes may race here, with the same bytes
    finally:
        partial.unlink(missing_ok=True)
