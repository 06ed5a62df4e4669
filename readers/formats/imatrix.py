"""Importance matrices: for each weight, the mean squared activation of each input column.

The `.dat` form is an i32 count; for each entry an i32-prefixed name, i32 calls, i32 n, and n floats that
are sums over the calls. The GGUF form has the tensors `<name>.in_sum2` and `<name>.counts`.
"""

import struct
from dataclasses import dataclass

import numpy as np

from readers import limits
from readers.blobs.blob import Blob
from readers.blobs.remote.places import Place
from readers.blobs.session import Session
from readers.errors import InputError, blame
from readers.formats import gguf_file
from readers.tensors.dtypes import Array, DType
from readers.tensors.strided import Contiguous
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values


@dataclass(frozen=True)
class Importance:
    """One entry: a row of column sums for each expert, and how often each expert ran."""

    sums: TensorStorage
    counts: TensorStorage | None = None

    def columns(self, row_length: int) -> Array:
        """[experts, row_length]. Only ratios matter, so each row's largest is 1; without data, all are."""
        sums = values(self.sums).astype(np.float64).reshape(-1, row_length)
        if not np.isfinite(sums).all() or (sums < 0).any():
            raise InputError("its importances are negative or not finite; collect the matrix again")
        if self.counts and self.counts.count == len(sums):
            sums[values(self.counts) <= 0] = 0
        largest = sums.max(axis=1, keepdims=True)
        # The floor keeps a block of unused columns from having no error to minimise.
        ratios = np.maximum(sums / np.where(largest > 0, largest, 1), 1e-10)
        return np.where(largest > 0, ratios, 1).astype(np.float32)


def _read_dat(file: Blob) -> dict[str, Importance]:
    def number(offset: int) -> int:
        return int(struct.unpack("<i", file.exactly(offset, 4, "an entry"))[0])

    count, offset, entries = number(0), 4, {}
    if not 0 < count <= limits.TENSORS or not 0 < number(4) <= 4096:
        raise InputError("not an importance matrix; give the .dat or GGUF file that sd-cli or llama-imatrix wrote")
    for _ in range(count):
        length = number(offset)
        limits.check(length, 4096, "bytes in a name")
        name = file.exactly(offset + 4, length, "an entry").decode("utf-8", "surrogateescape")
        columns, offset = number(offset + length + 8), offset + length + 12
        file.require(offset, 4 * columns, "an entry")
        entries[name] = Importance(TensorStorage(name, DType.F32, (columns,), Contiguous(file, DType.F32, offset)))
        offset += 4 * columns
    return entries


def read_imatrix(path: Place, session: Session) -> dict[str, Importance]:
    file = session.open(path)
    with blame(file.name):
        if not gguf_file.probe(file):
            return _read_dat(file)
        tensors = gguf_file.read(file).root
        names = [name.removesuffix(".in_sum2") for name in tensors if name.endswith(".in_sum2")]
        if not names:
            raise InputError("a GGUF file with no importance matrix in it; give the file that llama-imatrix wrote")
        return {name: Importance(tensors[f"{name}.in_sum2"], tensors.get(f"{name}.counts")) for name in names}
