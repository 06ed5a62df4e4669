"""numpy arrays and scalars inside a pickle, in any order or byte order; and the frameworks that pickle through them."""

import math
import re
import struct
from dataclasses import replace
from typing import Any

import numpy as np

from readers.errors import InputError, damaged
from readers.pickles.data import Call
from readers.pickles.memo import Scalar
from readers.pickles.python_objects import binary
from readers.pickles.rebuild import Handler, Rebuilder
from readers.tensors.dtypes import BY_NUMPY_NAME, BY_TORCH_NAME, DType
from readers.tensors.strided import strided_source
from readers.tensors.tensor import Saved, Shape, TensorStorage, checked_sizes, dense_strides
from readers.tensors.values import ByteSwapped
from readers.tree import Record, Unreadable

_STRUCT_CODES = {"b1": "?", "f2": "e", "f4": "f", "f8": "d"}
_STRUCT_CODES |= {"i1": "b", "i2": "h", "i4": "i", "i8": "q", "u1": "B", "u2": "H", "u4": "I", "u8": "Q"}


def _described(builder: Rebuilder, node: Any) -> tuple[str, bool]:
    """A pickled dtype's code, such as `f4`, and whether it is big-endian."""
    match builder.filled(builder.value(node)):
        case Record("numpy.dtype", (str(code), *_), (_, order, *_)):
            return code, order == ">"
        case Record("numpy.dtype", (Record(name), *_), (_, order, *_)):
            return name, order == ">"
    raise damaged("a numpy array has no dtype")


def _numeric(code: str) -> DType | None:
    """None for text, objects, dates and structures, which are no tensors."""
    if code.endswith(".bfloat16"):  # jaxlib and TensorFlow had their own, before ml_dtypes
        return DType.BF16
    if code.startswith("ml_dtypes."):
        dtype = BY_TORCH_NAME.get(code.removeprefix("ml_dtypes."))
        dtype = dtype if dtype and dtype.block == 1 else None
    elif re.fullmatch("b1|[iu][1248]|f[248]|c8|c16", code):
        dtype = BY_NUMPY_NAME[np.dtype(code).name]
    elif re.fullmatch(r"[fc]\d+", code):
        dtype = None
    else:
        return None
    if dtype is None:
        raise InputError(f"it is a numpy array of {code}, which no output format holds")
    return dtype


def _array(builder: Rebuilder, described: Any, data: Any, shape: Shape, strides: Shape) -> Any:
    code, big_endian = _described(builder, described)
    dtype = _numeric(code)
    if dtype is None:
        return builder.value(data) if type(data) is list else NotImplemented
    nbytes = dtype.nbytes(math.prod(shape))
    blob = binary(builder, data, nbytes)
    if blob is None:
        raise InputError("it is a numpy array whose data is not in the file; pickle it without buffer_callback")
    if blob.size != nbytes:
        raise damaged(f"an array of {nbytes:,} bytes has {blob.size:,}")
    source = strided_source(blob, dtype, 0, shape, strides)
    saved = Saved(strides=strides, layout="numpy")
    return TensorStorage("", dtype, shape, ByteSwapped(source, dtype) if big_endian else source, saved=saved)


def _strides(shape: Shape, fortran: object) -> Shape:
    return dense_strides(shape[::-1])[::-1] if fortran else dense_strides(shape)


def _reconstruct(builder: Rebuilder, call: Call) -> Any:
    match call.state:
        case (_, sizes, described, fortran, data) | (sizes, described, fortran, data):
            shape = checked_sizes(sizes)
            return _array(builder, described, data, shape, _strides(shape, fortran))
    return NotImplemented


def _from_buffer(builder: Rebuilder, call: Call) -> Any:
    match call.args:
        case (data, described, sizes, "K", permutation):
            stored, axes = checked_sizes(sizes), checked_sizes(permutation, "list of axes")
            if sorted(axes) != list(range(len(stored))):
                raise damaged("an array's axes are no permutation")
            steps = dense_strides(stored)
            return _array(builder, described, data, *(tuple(of[a] for a in axes) for of in (stored, steps)))
        case (data, described, sizes, order, *_):
            shape = checked_sizes(sizes)
            return _array(builder, described, data, shape, _strides(shape, order == "F"))
    return NotImplemented


def _scalar(builder: Rebuilder, call: Call) -> Any:
    if len(call.args) != 2:
        return NotImplemented
    code, big_endian = _described(builder, call.args[0])
    blob = binary(builder, call.args[1])
    if blob and re.fullmatch(r"U\d+", code) and blob.size <= 1 << 16:
        builder.budget.spend(memory=blob.size)
        return blob.read(0, blob.size).decode("utf-32-be" if big_endian else "utf-32-le", "replace")
    if blob and re.fullmatch("b1|[iu][1248]|f[248]|c8|c16", code) and blob.size == np.dtype(code).itemsize:
        return np.frombuffer(blob.read(0, blob.size), "<>"[big_endian] + code)[0].item()
    return NotImplemented


def _layout(dtype: Any) -> struct.Struct | None:
    match dtype:
        case Record("numpy.dtype", (str(code), *_), (_, order, *_)) if code in _STRUCT_CODES:
            return struct.Struct((">" if order == ">" else "<") + _STRUCT_CODES[code])
    return None


def number_of(builder: Rebuilder, scalar: Scalar) -> float | None:
    """The quick way to a real number. Any other scalar goes through `_scalar`."""
    if scalar.form not in builder.scalar_layouts:
        builder.scalar_layouts[scalar.form] = _layout(builder.filled(builder.value(scalar.form.dtype)))
    layout = builder.scalar_layouts[scalar.form]
    return layout.unpack(scalar.data)[0] if layout and layout.size == len(scalar.data) else None


def _jax_array(builder: Rebuilder, call: Call) -> Any:
    """JAX passes on the three parts of a numpy array's reduction."""
    match call.args:
        case (maker, tuple(arguments), state, _):
            array = builder.call(Call(maker, arguments, state=state))
            return array if isinstance(array, TensorStorage | Unreadable) else NotImplemented
    return NotImplemented


def as_paddle_reads(array: TensorStorage) -> TensorStorage:
    """Paddle has no uint16, and holds bfloat16 in numpy arrays of that type."""
    return replace(array, dtype=DType.BF16) if array.dtype is DType.U16 else array


def _paddle_tensor(builder: Rebuilder, call: Call) -> Any:
    """Outside a bare state dict, Paddle pickles a tensor as a call of `tuple` on its inner name and its array."""
    match call.args:
        case ((str(), Call() as array),) if isinstance(tensor := builder.value(array), TensorStorage):
            return as_paddle_reads(tensor)
    return NotImplemented


JAX_MAKERS = ("jax._src.array._reconstruct_array", "jax._src.device_array.reconstruct_device_array")
HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(JAX_MAKERS, _jax_array),
    "builtins.tuple": _paddle_tensor,
    "numpy.core.multiarray._reconstruct": _reconstruct,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.core.multiarray.scalar": _scalar,
}
ORDINARY = {"numpy.ndarray", "numpy.dtype"}
