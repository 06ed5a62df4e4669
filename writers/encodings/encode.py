"""A weight's codes, computed a band of whole rows at a time as they are read."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from readers.blobs.scratch import Scratch
from readers.schemes.arrays.rotation import USUAL_RUN, rotate
from readers.tensors.decode import decode
from readers.tensors.dtypes import Array, DType
from readers.tensors.strided import Contiguous
from readers.tensors.tensor import CHUNK_VALUES, TensorStorage, chunks
from writers.encodings.decoding import held, is_decoded, read_floats, reader_of, run_on_blocks
from writers.encodings.directions import GAINS
from writers.encodings.guide import Guide
from writers.encodings.steering import Grid, steered, sweep_for
from writers.encodings.unfit import unfit
from writers.kernels import cache
from writers.kernels.arguments import FORMS, GET_SCALES, PUT_CODES, SIDE, TILE, Blocks, Rows, padded
from writers.kernels.layouts import Levels

KERNEL_VALUES = 1 << 22  # a job that converts fewer is done in numpy before a kernel could be compiled
LONG_CHUNK_BYTES = 1 << 21
DECODED_CHUNK_VALUES = 1 << 20  # a scheme's steps cost several calls for each chunk


@dataclass(frozen=True)
class Encoder:
    """From rows to a type's codes."""

    kernel: str  # as a `cache.Recipe` names it
    twin: Callable[[Array, DType], Array] | None = None  # in numpy, with the same bytes
    takes_importance: bool = False
    for_grids: str | None = None  # takes over where `kernel` gives up, and gives ordinary blocks the same bytes

    def recipe(self, title: str, dtype: DType, weighted: bool) -> cache.Recipe:
        return cache.Recipe(self.kernel, title, dtype, weighted and self.takes_importance)

    def run(self, title: str, dtype: DType, rows: Rows) -> bool:
        """False if a value is not finite, or does not fit."""
        makers = filter(None, (self.kernel, self.for_grids))
        return any(cache.run(cache.Recipe(maker, title, dtype, rows.importances is not None), rows) for maker in makers)


class Row(Protocol):
    """What this module needs of an `Encoding`."""

    @property
    def dtype(self) -> DType: ...
    @property
    def encoder(self) -> Encoder | None: ...
    @property
    def levels(self) -> Levels | None: ...
    @property
    def is_rotated(self) -> bool: ...


_NO_GUIDE = Guide()


class Encoded:
    """The source of a weight at another type. With no `encoder`, that is F32. `compiled` allows kernels for all."""

    __slots__ = ("compiled", "dtype", "encoder", "encoding", "guide", "on_band", "weight")
    is_layer = False

    def __init__(self, weight: TensorStorage, encoding: Row, guide: Guide | None, compiled: bool) -> None:
        self.weight, self.encoding, self.guide = weight, encoding, guide or _NO_GUIDE
        self.dtype, self.encoder = encoding.dtype, encoding.encoder
        self.compiled = compiled or self.guide.chooses_levels
        self.on_band: Callable[[int, Rows, memoryview], None] | None = None  # hears of its first row and true values

    @property
    def title(self) -> str:
        return self.dtype.name

    @property
    def form(self) -> DType:
        """What the encoder is given."""
        is_direct = self.encoder and self.weight.dtype in FORMS and not self.guide.chooses_levels
        return self.weight.dtype if is_direct else DType.F32

    @property
    def length(self) -> int:
        """Of a row. One that is too long to be held counts as rows of one block."""
        length = self.weight.shape[-1] if self.weight.shape else 1
        return length if 0 < length <= CHUNK_VALUES else self.dtype.block

    @property
    def row_nbytes(self) -> int:
        return self.dtype.nbytes(self.length)

    @property
    def band(self) -> int:
        """How many rows are encoded at once: whole tiles and whole sweeps, if that can be."""
        most = chunk_values(self.weight) if self.compiled and not self.guide.chooses_levels else CHUNK_VALUES
        rows = max(1, most // self.length)
        return rows - rows % max(SIDE, TILE // math.gcd(TILE, self.length)) or rows

    def recipes(self) -> Iterator[cache.Recipe]:
        """The kernels that it is sure to need."""
        if self.encoder:
            weighted = self.guide.columns is not None or self.guide.needs_exact_inputs
            yield self.encoder.recipe(self.title, self.dtype, weighted)
        if self.guide.chooses_levels and self.encoding.levels:
            yield from filter(None, (reader_of(self.dtype) if self.dtype.is_quantized else None, GAINS))
            yield sweep_for(self.encoding.levels)

    def read_into(self, start: int, out: memoryview) -> None:
        row_nbytes, offset = self.row_nbytes, self.dtype.nbytes(start)
        end = offset + len(out)
        top, bottom = offset // row_nbytes, (end - 1) // row_nbytes + 1
        for above, count in chunks(bottom - top, self.band):
            first = top + above
            low, high = first * row_nbytes, (first + count) * row_nbytes
            wanted = out[max(low - offset, 0) : high - offset]
            if len(wanted) == high - low and count * self.length % TILE == 0:
                self.encode_rows(first, count, wanted)
                continue
            with Scratch(self.dtype.nbytes(padded(count * self.length))) as codes:
                self.encode_rows(first, count, codes)
                wanted[:] = codes[max(offset - low, 0) :][: len(wanted)]

    def encode_rows(self, first: int, count: int, codes: memoryview) -> Rows:
        """`codes` has room for whole tiles."""
        start, total, form = first * self.length, count * self.length, self.form
        with Scratch(form.nbytes(padded(total))) as data:
            rows = Rows(data, FORMS.index(form), total, self.length, codes, self._importances(start, total))
            true_values = values = (data if self.encoder else codes)[: form.nbytes(total)]
            if form is not DType.F32:
                self.weight.source.read_into(start, values)
            else:
                true_values = read_floats(self.weight, start, values, self.compiled, self.dtype)
            if self.encoder:
                data[len(values) :] = bytes(len(data) - len(values))
                rows = self.run(self.encoder, first, rows)
            if self.guide.chooses_levels:
                self.steer(first, rows)
            if self.on_band:
                self.on_band(first, rows, true_values)
        return rows

    def decoded(self, rows: Rows) -> TensorStorage:
        """What their codes stand for, before any rotation is undone."""
        return held(rows.codes, self.dtype, (rows.total // rows.length, rows.length))

    def unrotated(self, matrix: Array) -> Array:
        return rotate(matrix, USUAL_RUN) if self.encoding.is_rotated else matrix

    def _importances(self, start: int, total: int) -> Array | None:
        takes_them = self.encoder and self.encoder.takes_importance
        importances = self.guide.importances(self.weight, start, total) if takes_them else None
        return importances if importances is None or total % TILE == 0 else np.pad(importances, (0, -total % TILE))

    def steer(self, first: int, rows: Rows) -> None:
        """Keeps the scales that the rows have, and chooses their levels as the guide says."""
        assert self.encoding.levels
        values = np.frombuffer(rows.values, np.float32, rows.total).reshape(-1, self.length)
        directions = self.guide.directions
        if directions and self.encoding.is_rotated:  # as the encoder has left the values
            directions = directions.rotated
        if self.dtype.is_quantized or np.isfinite(values).all():  # a cast keeps NaN
            seed = 0 if directions else self.guide.seed
            self.put_codes(rows, steered(values, self.grid(rows), self.encoding.levels, directions, seed, first))

    def steered_again(self, start: int, true: Array, blocks: Array) -> Array:
        """A copy of these whole rows' blocks, with the codes that the guide gives under their scales."""
        codes = np.zeros(self.dtype.nbytes(padded(true.size)), np.uint8)
        codes[: blocks.size] = blocks.reshape(-1)
        self.steer(start // self.length, Rows(true, 0, true.size, self.length, codes))
        return codes[: blocks.size].reshape(blocks.shape)

    def grid(self, rows: Rows) -> Grid:
        if not self.dtype.is_quantized:
            return Grid(1.0)
        both = np.zeros((2, padded(rows.total) // SIDE), np.float32)
        run_on_blocks(self.dtype, Blocks(GET_SCALES, rows.codes, rows.total, None, *both))
        return Grid(*both[:, : rows.total // SIDE].reshape(2, -1, self.length // SIDE))

    def put_codes(self, rows: Rows, codes: Array) -> None:
        if self.dtype.is_quantized:
            whole = np.pad(codes.reshape(-1), (0, -rows.total % TILE)) if rows.total % TILE else codes
            run_on_blocks(self.dtype, Blocks(PUT_CODES, rows.codes, rows.total, codes=whole))
        else:
            np.frombuffer(rows.codes, np.uint8, codes.size).reshape(codes.shape)[:] = codes

    def run(self, encoder: Encoder, first: int, rows: Rows) -> Rows:
        """`first` is the number of the first row."""
        try:
            if (self.compiled or not encoder.twin) and encoder.run(self.title, self.dtype, rows):
                return rows
        except cache.NoKernelError:
            if encoder.twin is None:
                raise
        # A kernel takes finite values only. A twin keeps NaN and infinity where the type has them.
        with np.errstate(invalid="ignore"):
            numbers = decode(self.form, rows.values)[: rows.total].astype(np.float32, copy=False)
        if encoder.twin is None:
            raise unfit(numbers, self.dtype)
        rows.codes[: self.dtype.nbytes(rows.total)] = encoder.twin(numbers, self.dtype).view(np.uint8).data
        return rows


def recipes_for(tensors: Iterable[TensorStorage]) -> Iterator[cache.Recipe]:
    """Of a job that is large enough for kernels."""
    sources = [tensor.source for tensor in tensors if isinstance(tensor.source, Encoded)]
    for source in sources if sum(each.weight.count for each in sources) >= KERNEL_VALUES else ():
        yield from source.recipes()


def chunk_values(tensor: TensorStorage) -> int:
    """How many to read at once. Where no numpy array is made of them, more values spread Python's cost thinner."""
    if isinstance(source := tensor.source, Encoded):
        return source.dtype.count(source.band * source.row_nbytes)
    if isinstance(source, Contiguous) and tensor.dtype in FORMS:
        return tensor.dtype.count(LONG_CHUNK_BYTES)
    return DECODED_CHUNK_VALUES if is_decoded(tensor) else CHUNK_VALUES
