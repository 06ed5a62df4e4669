"""Zip and tar archives as mappings from names to lazy bytes. Nothing is ever extracted by its name."""

import struct
import tarfile
import zipfile
from collections.abc import Iterator, Mapping

from readers import limits
from readers.blobs.blob import Blob
from readers.blobs.checksum import CheckedBlob
from readers.blobs.inflate import InflatedBlob, deflate_pieces, unpacked_pieces
from readers.errors import DOWNLOAD_AGAIN, InputError, damaged, truncated

_ZIP_FAULTS = (zipfile.BadZipFile, OSError, ValueError, NotImplementedError, struct.error, OverflowError)


def is_zip(blob: Blob) -> bool:
    return blob.read(0, 4) in (b"PK\x03\x04", b"PK\x05\x06")


def is_tar(blob: Blob) -> bool:
    return blob.read(257, 5) == b"ustar"


class _ZipPayload(Blob):
    """A member's stored bytes. Only the local header knows where they start, so it is read on first use."""

    __slots__ = ("_archive", "_info", "_start")

    def __init__(self, archive: Blob, info: zipfile.ZipInfo, name: str) -> None:
        super().__init__(archive.session, name, info.compress_size)
        archive.require(info.header_offset, 30 + info.compress_size, f"member {info.filename}")
        self._archive = archive
        self._info = info
        self._start = 0

    def read_into(self, offset: int, out: memoryview) -> None:
        if not self._start:
            header = self._archive.read(self._info.header_offset, 30)
            if not header.startswith(b"PK\x03\x04"):
                raise damaged(f"member {self._info.filename} is not where the zip directory says")
            start = self._info.header_offset + 30 + sum(struct.unpack_from("<HH", header, 26))
            self._archive.require(start, self.size, f"member {self._info.filename}")
            self._start = start
        self._archive.read_into(self._start + offset, out)

    def remote_range(self, offset: int, nbytes: int) -> tuple[Blob, range] | None:
        header_bytes = 30 + len(self._info.filename) + 256  # with room for the padding that torch adds
        return self._archive.remote_range(self._info.header_offset + offset, header_bytes + nbytes)


class Zip(Mapping[str, Blob]):
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        try:
            self._file = zipfile.ZipFile(blob.stream(limits.ZIP_DIRECTORY_BYTES))
        except _ZIP_FAULTS as error:
            if b"PK\x05\x06" in blob.read(max(0, blob.size - 70_000), 70_000)[:-18]:
                raise damaged(f"its zip directory cannot be read ({error})") from None
            raise InputError(
                f"the file is truncated: it is a zip archive that ends after {blob.size:,} bytes, "
                f"before its directory; {DOWNLOAD_AGAIN}"
            ) from None
        # Some Windows tools write backslashes.
        self.infos = {i.filename.replace("\\", "/"): i for i in self._file.infolist() if i.filename[-1:] != "/"}
        limits.check_growth(sum(info.file_size for info in self.infos.values()), blob.size, "compression")
        self._members: dict[str, Blob] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self.infos)

    def __len__(self) -> int:
        return len(self.infos)

    def __contains__(self, name: object) -> bool:
        return name in self.infos

    def __getitem__(self, name: str) -> Blob:
        if name not in self._members:
            self._members[name] = self._member(name, self.infos[name])
        return self._members[name]

    def _member(self, name: str, info: zipfile.ZipInfo) -> Blob:
        if info.flag_bits & 1:
            raise InputError(f"member {name} is encrypted; unpack the archive first")
        member: Blob = _ZipPayload(self.blob, info, self.blob.name)
        if info.compress_type == zipfile.ZIP_DEFLATED:
            member = InflatedBlob(member, member.name, info.file_size, deflate_pieces(member))
        elif info.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            pieces = unpacked_pieces(member, info.compress_type == zipfile.ZIP_LZMA)
            member = InflatedBlob(member, member.name, info.file_size, pieces)
        elif info.compress_type != zipfile.ZIP_STORED:
            raise InputError(f"member {name} uses zip method {info.compress_type}; unpack the archive first")
        elif info.file_size != info.compress_size:
            raise damaged(f"member {name} has two different sizes")
        return CheckedBlob(member, name, info.CRC) if info.CRC else member


def _tar_members(blob: Blob) -> dict[str, Blob]:
    members: dict[str, Blob] = {}
    stream = blob.stream(1 << 20)
    try:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for count, info in enumerate(archive):
                limits.check(count, limits.TAR_MEMBERS, "members in a tar archive")
                if info.size < 0:
                    raise ValueError("a negative size")
                blob.require(info.offset_data, 0 if info.issparse() else info.size, f"member {info.name}")
                if info.isfile() and not info.issparse():
                    members[info.name.removeprefix("./")] = blob.window(info.offset_data, info.size, info.name)
            end = archive.offset
    except (tarfile.TarError, ValueError, OSError, OverflowError, RecursionError, IndexError) as error:
        if blob.size % 512 or stream.tell() >= blob.size:
            raise InputError(f"the tar archive is truncated at {blob.size:,} bytes; {DOWNLOAD_AGAIN}") from None
        raise damaged(f"its tar headers cannot be read ({error})") from None
    # tarfile takes a cut or spoiled header for the end of the archive.
    if any(rest := blob.read(end, 512)):
        raise (truncated("a tar header", end + 512, blob.size) if len(rest) < 512 else damaged("a bad tar header"))
    return members


def members_of(blob: Blob) -> Mapping[str, Blob] | None:
    """The members of a zip or tar archive, listed once however many probes ask."""
    known = blob.session.archives
    if blob not in known:
        known[blob] = Zip(blob) if is_zip(blob) else _tar_members(blob) if is_tar(blob) else None
    return known[blob]
