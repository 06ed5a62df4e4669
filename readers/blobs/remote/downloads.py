"""What one job's remote files share: connections, and the memory for reading ahead."""

from contextlib import ExitStack
from pathlib import Path

from readers.address_space import room_for_threads
from readers.blobs.blob import Context
from readers.blobs.remote.ahead import BUFFER_BYTES, ReadAhead
from readers.blobs.remote.blob import RemoteBlob
from readers.blobs.remote.file import RemoteFile
from readers.blobs.remote.listed import Listed
from readers.blobs.remote.network import CONNECTIONS, Address, Network


class Downloads:
    def __init__(self, spill_folder: Path | None) -> None:
        self.network = Network()
        self._grants = ExitStack()
        threads = self._grants.enter_context(room_for_threads(CONNECTIONS, BUFFER_BYTES))
        self.ahead = ReadAhead(threads, self.network.closed)
        self._spill_folder = spill_folder
        self._files: dict[Address, RemoteFile] = {}

    def file(self, address: Address, listed: Listed | None = None) -> RemoteFile:
        if address not in self._files:
            self._files[address] = RemoteFile(self.network, address, self._spill_folder, listed)
        return self._files[address]

    def blob(self, session: Context, name: str, address: Address, listed: Listed | None = None) -> RemoteBlob:
        return RemoteBlob(session, name, self.file(address, listed), self.ahead)

    def close(self) -> None:
        self.network.close()
        self.ahead.clear()
        self._grants.close()
        for file in self._files.values():
            file.close()
