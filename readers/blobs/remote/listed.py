"""What the hub's listing says of a file, to which its replies are held."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from readers.errors import InputError

WAY_OUT = "check HF_ENDPOINT and any proxy, and try again"


@dataclass(frozen=True)
class Listed:
    """`digest` is the SHA-256 of a file in Git LFS, or else git's own id of it. A mirror may list neither."""

    version: str
    size: int | None
    digest: str

    @property
    def has_digest(self) -> bool:
        return re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", self.digest) is not None

    def require_size(self, size: int) -> None:
        if self.size not in (None, size):
            raise InputError(f"the server sends {size:,} bytes where the hub lists {self.size:,}; {WAY_OUT}")

    def is_digest_of(self, size: int, pieces: Iterable[memoryview]) -> bool:
        is_gits = len(self.digest) == 40
        found = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False) if is_gits else hashlib.sha256()
        for piece in pieces:
            found.update(piece)
        return found.hexdigest() == self.digest
