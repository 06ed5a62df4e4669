"""A tensor's values as float32, by kernels where there are some."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from readers.blobs.scratch import Scratch
from readers.schemes.arrays.rotation import USUAL_RUN
from readers.tensors.dtypes import Array, DType
from readers.tensors.steps import Factors, Pairs, Rotation, Rounding
from readers.tensors.tensor import Shape, TensorStorage
from readers.tensors.values import Computed, values
from writers.encodings import portable
from writers.kernels import cache
from writers.kernels.arguments import DECODE, SIDE, TILE, Blocks, Expansion, Rows
from writers.kernels.float_formats import FORMATS
from writers.kernels.layouts import BLOCKS

_EXPANDER = cache.Recipe("schemes.expander", "scaled decoding")
_ROTATOR = cache.Recipe("schemes.rotator", "rotation")


@dataclass(frozen=True, slots=True)
class _Held:
    data: memoryview
    dtype: DType

    def read_into(self, start: int, out: memoryview) -> None:
        out[:] = self.data[self.dtype.nbytes(start) :][: len(out)]


def held(data: memoryview, dtype: DType, shape: Shape) -> TensorStorage:
    """A tensor whose bytes are at hand."""
    return TensorStorage("", dtype, shape, _Held(data, dtype))


@contextlib.contextmanager
def bytes_of(tensor: TensorStorage, start: int, count: int) -> Iterator[memoryview]:
    """Not to be changed."""
    dtype = tensor.dtype
    if isinstance(tensor.source, _Held):
        yield tensor.source.data[dtype.nbytes(start) : dtype.nbytes(start + count)]
        return
    with Scratch(dtype.nbytes(count)) as data:
        tensor.source.read_into(start, data)
        yield data


@functools.cache
def reader_of(dtype: DType) -> cache.Recipe | None:
    maker = "blocks.reader" if dtype in BLOCKS else "casts.decoder" if dtype in FORMATS else None
    return cache.Recipe(maker, f"{dtype} decoding", dtype) if maker else None


def run_on_blocks(dtype: DType, blocks: Blocks) -> bool:
    recipe = reader_of(dtype)
    assert recipe
    return cache.run(recipe, blocks)


def _stored(tensor: TensorStorage, start: int, out: Array) -> bool:
    dtype, count = tensor.dtype, len(out)
    if not (recipe := reader_of(dtype)) or count % (TILE if dtype in BLOCKS else SIDE) or start % dtype.block:
        return False
    with bytes_of(tensor, start, count) as codes:
        given = Blocks(DECODE, codes, count, out) if dtype in BLOCKS else Rows(out, 0, count, count, codes)
        return cache.run(recipe, given)


def floats_of(tensor: TensorStorage, start: int, count: int, compiled: bool) -> Array:
    found = np.empty(count, np.float32)
    _fill(tensor, start, found, compiled, DType.F32)
    return found


def _by_pairs(step: Pairs, start: int, out: Array) -> bool:
    width = step.packed.dtype.block_nbytes  # bitsandbytes may call its bytes anything
    if (start | len(out)) % (2 * width) or step.packed.dtype.block > 1:
        return False
    with bytes_of(step.packed, start // 2 // width, len(out) // 2 // width) as codes:
        return cache.run(_EXPANDER, Expansion(len(out), pairs=out, codes=codes, table=step.table()))


def _by_factors(step: Factors, start: int, out: Array) -> bool:
    if (start | len(out) | step.run) % SIDE:
        return False
    _fill(step.levels, start, out, True, DType.F32)
    first, skipped = divmod(start, step.run)
    wanted = first * step.per_run, -(-(skipped + len(out)) // step.run) * step.per_run
    scales = floats_of(step.scales, *wanted, compiled=wanted[1] >= TILE)
    zeros = floats_of(step.zeros, *wanted, compiled=False) if step.zeros else None
    groups = step.groups() if step.groups else None
    given = Expansion(len(out), out, step.run, skipped, scales, zeros, zeros is not None, step.per_run, groups)
    return cache.run(_EXPANDER, given)


def _by_kernel(tensor: TensorStorage, start: int, out: Array) -> bool:
    """False leaves it to numpy, which knows what to do about NaN and infinity, and takes any range."""
    match tensor.source.step if isinstance(tensor.source, Computed) else None:
        case Pairs() as step:
            return _by_pairs(step, start, out)
        case Factors() as step:
            return _by_factors(step, start, out)
        case Rounding(exact):
            _fill(exact, start, out, True, DType.F32)
            np.rint(out, out=out).clip(-127, 127, out=out)
            return True
        case Rotation(unrotated, run) if run == USUAL_RUN and not (start | len(out)) % run:
            _fill(unrotated, start, out, True, DType.F32)
            return cache.run(_ROTATOR, Rows(out, 0, len(out), run, None))
    return _stored(tensor, start, out)


def _fill(tensor: TensorStorage, start: int, out: Array, compiled: bool, target: DType) -> Array:
    with contextlib.suppress(cache.NoKernelError):
        if compiled and len(out) and _by_kernel(tensor, start, out):
            return out
    if tensor.dtype is DType.F32:
        tensor.source.read_into(start, out.view(np.uint8).data)
    elif tensor.dtype in (DType.I8, DType.U8):
        with bytes_of(tensor, start, len(out)) as codes:
            out[:] = np.frombuffer(codes, tensor.dtype.numpy_name)
    else:
        true_values = values(tensor, start, len(out))
        portable.to_float32(true_values, out, target)
        if tensor.dtype is DType.F64:
            return true_values
    return out


def read_floats(tensor: TensorStorage, start: int, out: memoryview, compiled: bool, target: DType) -> memoryview:
    """Gives the values before any rounding: `out`, but for F64. `target` is the type that an error names."""
    if tensor.dtype is DType.F32 and not is_decoded(tensor):
        tensor.source.read_into(start, out)
        return out
    return _fill(tensor, start, np.frombuffer(out, np.float32), compiled, target).view(np.uint8).data


def is_decoded(tensor: TensorStorage) -> bool:
    """Whether `read_floats` may be quicker than its source, though that gives float32 too."""
    return isinstance(tensor.source, Computed) and tensor.source.step is not None
