"""A matrix in a storage, turned once into the spill file, for views that run down its columns.

Each such view, or each band of a large one, would sweep the whole matrix. The copy is cut into slabs of a few
rows, and each slab lies column after column:

    slab 0: column 0, column 1, ...    slab 1: column 0, column 1, ...

So the storage is read once, in order, and neighbouring columns are one read from each slab.
"""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from readers.blobs.blob import Blob
from readers.blobs.buffer_pool import SLOT_BYTES, SLOTS
from readers.blobs.scratch import Scratch
from readers.blobs.shared_work import SharedWork
from readers.blobs.spill import Claim
from readers.tensors.boxes import GAP_BYTES, WINDOW_BYTES, copy_box, even_step, gather, opaque, read_cost, span
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import Shape, chunks

TURNING_COST = 8  # of a byte, in bytes read from a local file
FETCHING_COST = 16  # of a byte from a server, likewise
PIECE_BYTES = 1 << 16  # a read from a slab should be this long
FEWEST_SLAB_ROWS = 32
MOST_SLAB_ROWS = 8192
RECTANGLE_BYTES = 1 << 20  # of the copy, held at once by a thread that reads it


@dataclass(frozen=True, slots=True)
class _Padded:
    """A storage, whose end may cut a matrix's last row short. No view reads what is missing."""

    blob: Blob
    dtype: DType

    def read_into(self, start: int, out: memoryview) -> None:
        offset = self.dtype.nbytes(start)
        if present := out[: max(0, self.blob.size - offset)]:
            self.blob.read_into(offset, present)


def _is_fetched_each_time(blob: Blob) -> bool:
    """A small storage from a server stays in memory while it is read."""
    return blob.size > SLOT_BYTES and blob.remote_range(0, 1) is not None


def cost_in_place(blob: Blob, box: Shape, strides: Shape, itemsize: int) -> float:
    """Of each byte of a view that is read a `box` at a time, in bytes read from a local file."""
    if _is_fetched_each_time(blob):
        return FETCHING_COST * span(box, strides) / math.prod(box)  # the gaps are fetched too
    return read_cost(box, strides, itemsize)


def _joined(one: range, other: range) -> range:
    return range(min(one.start, other.start), max(one.stop, other.stop)) if one else other


class Matrix:
    """Rows `pitch` blocks apart from block `origin` on, as far as views take part in them.

    It is turned when that saves more than it costs: on the views that a job foresees, or else on those read so far.
    """

    def __init__(self, blob: Blob, dtype: DType, origin: int, pitch: int) -> None:
        self._storage = _Padded(blob, dtype)
        self._itemsize = dtype.block_nbytes
        self._origin = origin
        self._pitch = pitch
        self._rows = self._columns = range(0)
        self._narrowest = pitch
        self._saving = 0.0
        self._lock = threading.Lock()
        self._turning: SharedWork | None = None
        self._spilled_at = self._slab_rows = self._tile_columns = 0

    def include(self, rows: range, columns: range, columns_at_once: int) -> bool:
        """Make it cover a view, unless it is too late."""
        with self._lock:
            if self._turning:
                return False
            self._rows, self._columns = _joined(self._rows, rows), _joined(self._columns, columns)
            self._narrowest = min(self._narrowest, columns_at_once)
            return True

    def claims(self, saving: float) -> Iterator[Claim]:
        if not self._turning:
            yield Claim(self, self._nbytes(), saving / self._cost())

    def foresee(self) -> None:
        """Enough of its views will be read, so the first need not sweep the storage."""
        with self._lock:
            self._saving = math.inf

    @property
    def is_worth_turning(self) -> bool:
        return self._saving >= self._cost()

    def unread_ranges(self) -> Iterator[tuple[Blob, int, int]]:
        """The blob, offset and length that turning reads, unless it has begun."""
        if not self._turning:
            first = self._origin + self._rows[0] * self._pitch + self._columns[0]
            count = span((len(self._rows), len(self._columns)), (self._pitch, 1))
            blob, offset = self._storage.blob, first * self._itemsize
            yield blob, offset, min(count * self._itemsize, blob.size - offset)

    def expect(self, saving: float) -> None:
        """A view is being read, which would read this many bytes less from the copy."""
        with self._lock:
            self._saving += saving
            if not self._turning and self.is_worth_turning:
                self._slab_rows, self._tile_columns = self._tile_shape()
                self._spilled_at = self._storage.blob.session.spill.reserve(self._nbytes())
                slabs = -(-len(self._rows) // self._slab_rows)
                self._turning = SharedWork(slabs * self._tiles_in_a_slab(), most_threads=SLOTS)

    def turn_if_due(self) -> bool:
        """Whether `gather` may be called."""
        if not (turning := self._turning):
            return False
        turning.finish(self._turn_tile)
        return True

    def _cost(self) -> float:
        shape = (len(self._rows), len(self._columns))
        reading = cost_in_place(self._storage.blob, shape, (self._pitch, 1), self._itemsize)
        return math.prod(shape) * self._itemsize * (reading + TURNING_COST)

    def _nbytes(self) -> int:
        slab_rows, _ = self._tile_shape()
        return -(-len(self._rows) // slab_rows) * slab_rows * len(self._columns) * self._itemsize

    def _tile_shape(self) -> tuple[int, int]:
        """What is turned at once: a whole slab if that leaves long pieces, or else a part that is at most square."""
        room, columns = SLOT_BYTES // self._itemsize, len(self._columns)
        whole_rows = room // columns
        piece_bytes_a_row = self._narrowest * self._itemsize
        has_long_pieces = whole_rows * piece_bytes_a_row >= PIECE_BYTES // 8
        # A server would send the whole slab again for each part, which costs more than short pieces do.
        is_whole = whole_rows >= FEWEST_SLAB_ROWS and (has_long_pieces or _is_fetched_each_time(self._storage.blob))
        tallest = whole_rows if is_whole else max(math.isqrt(room), whole_rows)
        wanted = max(PIECE_BYTES // piece_bytes_a_row, 4 * FEWEST_SLAB_ROWS)
        height = even_step(len(self._rows), min(wanted, tallest, MOST_SLAB_ROWS))
        return height, even_step(columns, room // height)

    def _tiles_in_a_slab(self) -> int:
        return -(-len(self._columns) // self._tile_columns)

    def _offset(self, slab: int, column: int) -> int:
        return self._spilled_at + (slab * len(self._columns) + column) * self._slab_rows * self._itemsize

    def _turn_tile(self, index: int) -> None:
        slab, across = divmod(index, self._tiles_in_a_slab())
        left = across * self._tile_columns
        rows = self._rows[slab * self._slab_rows :][: self._slab_rows]
        columns = self._columns[left:][: self._tile_columns]
        dtype, session = self._storage.dtype, self._storage.blob.session
        column_bytes = self._slab_rows * self._itemsize
        with session.buffer_pool.lend_blank() as buffer:
            tile = np.ndarray((len(rows), len(columns)), opaque(dtype), buffer)
            gather(self._storage, dtype, self._origin + rows[0] * self._pitch + columns[0], (self._pitch, 1), tile)
            step = max(WINDOW_BYTES // column_bytes, 128 // self._itemsize)  # whole cache lines of each row
            for start, count in chunks(len(columns), step):
                with Scratch(count * column_bytes) as data:
                    turned = np.ndarray((count, self._slab_rows), tile.dtype, data)
                    copy_box(tile[:, start : start + count].T, turned[:, : len(rows)])
                    session.spill.write(self._offset(slab, left + start), data)

    def gather(self, row: int, column: int, row_steps: Shape, column_steps: Shape, out: Array) -> None:
        """Fill `out` from a row and a column on. Each of its axes steps through rows or through columns."""
        axis = self._axis_to_cut(row_steps, column_steps, out.shape)
        if axis is None:
            self._copy_rectangle(row - self._rows[0], column - self._columns[0], row_steps, column_steps, out)
            return
        half = out.shape[axis] // 2
        before, after = np.split(out, [half], axis)
        self.gather(row, column, row_steps, column_steps, before)
        self.gather(row + half * row_steps[axis], column + half * column_steps[axis], row_steps, column_steps, after)

    def _axis_to_cut(self, row_steps: Shape, column_steps: Shape, shape: Shape) -> int | None:
        """None if the rectangle around this box is small, and has no wide gaps."""
        down, row_gap = _widest_step(shape, row_steps)
        across, column_gap = _widest_step(shape, column_steps)
        column_bytes = self._slab_rows * self._itemsize
        if row_gap > self._slab_rows:
            return down
        if column_gap * column_bytes > GAP_BYTES:
            return across
        slabs = -(-span(shape, row_steps) // self._slab_rows)
        if slabs * span(shape, column_steps) * column_bytes <= RECTANGLE_BYTES:
            return None
        # A cut across the rows keeps the pieces long, but both halves read the slab that it goes through.
        return down if slabs > 16 or across is None else across

    def _copy_rectangle(self, row: int, column: int, row_steps: Shape, column_steps: Shape, out: Array) -> None:
        first, skipped = divmod(row, self._slab_rows)
        slabs = -(-(skipped + span(out.shape, row_steps)) // self._slab_rows)
        width, height = span(out.shape, column_steps), slabs * self._slab_rows
        slab_bytes = self._offset(1, 0) - self._offset(0, 0)
        offsets = range(self._offset(first, column), self._offset(first + slabs, column), slab_bytes)
        nbytes = width * height * self._itemsize
        with Scratch(nbytes) as pieces, Scratch(nbytes) as joined:
            self._storage.blob.session.spill.read_pieces(offsets, pieces)
            by_slab = np.ndarray((slabs, width, self._slab_rows), out.dtype, pieces)
            np.ndarray((width, slabs, self._slab_rows), out.dtype, joined)[...] = by_slab.swapaxes(0, 1)
            steps = zip(row_steps, column_steps, strict=True)
            strides = [(down + across * height) * self._itemsize for down, across in steps]
            copy_box(np.ndarray(out.shape, out.dtype, joined, skipped * self._itemsize, strides), out)


def _widest_step(shape: Shape, steps: Shape) -> tuple[int | None, int]:
    """The axis that takes it, and how much it leaps over."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and steps[axis]]
    if not moving:
        return None, 0
    axis = max(moving, key=steps.__getitem__)
    others = span(shape, steps) - (shape[axis] - 1) * steps[axis]
    return axis, steps[axis] - others
