"""torch's storages, and the strided views of them that tensors are."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from readers.blobs.blob import Blob
from readers.blobs.spill import Claim
from readers.contents import SourceText
from readers.errors import InputError, damaged
from readers.tensors.dtypes import DType
from readers.tensors.strided import Contiguous, claims_of, strided_source
from readers.tensors.tensor import Saved, TensorStorage, checked_sizes
from readers.tensors.values import ByteSwapped
from readers.tree import LongString, Record

# The start of a storage or tensor class's name: its element type, and torch's name if it is quantized.
CLASSES: dict[str, tuple[DType, str | None]] = {
    "Double": (DType.F64, None),
    "Float": (DType.F32, None),
    "Half": (DType.F16, None),
    "BFloat16": (DType.BF16, None),
    "Long": (DType.I64, None),
    "Int": (DType.I32, None),
    "Short": (DType.I16, None),
    "Char": (DType.I8, None),
    "Byte": (DType.U8, None),
    "Bool": (DType.BOOL, None),
    "ComplexFloat": (DType.C64, None),
    "ComplexDouble": (DType.C128, None),
    "QInt8": (DType.I8, "qint8"),
    "QUInt8": (DType.U8, "quint8"),
    "QInt32": (DType.I32, "qint32"),
    "QUInt4x2": (DType.U8, "quint4x2"),
    "QUInt2x4": (DType.U8, "quint2x4"),
    "Untyped": (DType.U8, None),
    "_Untyped": (DType.U8, None),
}


@dataclass(slots=True, eq=False)
class Storage:
    """A run of elements, and the source of a storage that was saved bare."""

    blob: Blob
    dtype: DType
    quantized: str | None
    identity: Hashable
    device: str
    big_endian: bool = False

    def read_into(self, start: int, out: memoryview) -> None:
        source = Contiguous(self.blob, self.dtype)
        (ByteSwapped(source, self.dtype) if self.big_endian else source).read_into(start, out)

    def claims(self) -> Iterator[Claim]:
        return self.blob.claims()

    def bare(self) -> TensorStorage:
        saved = Saved(self.identity, device=self.device, layout="storage")
        return TensorStorage("", self.dtype, (self.dtype.count(self.blob.size),), self, saved=saved)

    def part(self, offset: Any, count: Any) -> "Storage":
        start, nbytes = map(self.dtype.nbytes, checked_sizes((offset, count), "storage view"))
        if start + nbytes > self.blob.size:
            raise damaged(f"a view reaches byte {start + nbytes:,} of a storage of {self.blob.size:,} bytes")
        return replace(self, blob=self.blob.window(start, nbytes, "a view"), identity=(self.identity, offset))

    def view(self, offset: Any, sizes: Any, steps: Any, dtype: DType | None = None) -> TensorStorage:
        dtype = dtype or self.dtype
        shape, strides = checked_sizes(sizes), checked_sizes(steps, "list of strides")
        (offset,) = checked_sizes((offset,), "storage offset")
        source = strided_source(self.blob, dtype, offset, shape, strides)
        if self.big_endian and dtype.block_nbytes > 1:
            source = ByteSwapped(source, dtype)
        if dtype.block > 1:  # torch counts the bytes of 4-bit pairs
            shape = (*shape[:-1], (shape[-1] if shape else 1) * dtype.block)
        return TensorStorage("", dtype, shape, source, saved=Saved(self.identity, offset, strides, self.device))


def storage_of(cls: Any, count: Any, device: Any, key: Hashable, locate: Callable[[int], Blob]) -> Storage:
    """The storage that a persistent id describes. `locate` is given its size and finds its bytes."""
    name = cls.name if type(cls) is Record else "?"
    kind = CLASSES.get(name.rpartition(".")[2].removesuffix("Storage"))
    if kind is None:
        raise InputError(f"unknown storage class {name}; the file is damaged, or needs a newer convert")
    blob = locate(kind[0].nbytes(checked_sizes((count,), "storage size")[0]))
    return Storage(blob, *kind, (blob.name, key), device if type(device) is str else "cpu")


def empty_tensor(class_name: str, blob: Blob) -> TensorStorage:
    """One of a class such as `torch.LongTensor`, which was saved with no storage."""
    dtype, _ = CLASSES.get(class_name.rpartition(".")[2].removesuffix("Tensor"), (DType.F32, None))
    return TensorStorage("", dtype, (0,), Contiguous(blob, dtype))


def class_with_source(sources: list[SourceText], cls: Any, file: Any, text: Any) -> Any:
    """Old files give each module class's source beside it."""
    if type(cls) is Record and type(text) in (str, LongString):
        module, _, name = cls.name.rpartition(".")
        file = file if type(file) is str else "unknown file"
        sources.append(SourceText(name, file, text.blob if type(text) is LongString else text, module))
    return cls


class TensorBlob(Blob):
    """A tensor's row-major bytes, for taking views of it."""

    __slots__ = ("_tensor",)

    def __init__(self, like: Blob, tensor: TensorStorage) -> None:
        super().__init__(like.session, like.name, tensor.nbytes)
        self._tensor = tensor

    def read_into(self, offset: int, out: memoryview) -> None:
        self._tensor.source.read_into(self._tensor.dtype.count(offset), out)

    def claims(self) -> Iterator[Claim]:
        return claims_of(self._tensor.source)
