"""The forms in which torch has pickled a tensor since 2016 (torch/_utils.py, torch/_tensor.py)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from readers.blobs.spill import Claim
from readers.contents import SourceText
from readers.errors import InputError, damaged
from readers.pickles import torch_quantized, torch_sparse
from readers.pickles.data import Call, Dict, Global, Persistent
from readers.pickles.python_objects import binary
from readers.pickles.rebuild import Handler, Rebuilder
from readers.pickles.torch_storage import CLASSES, Storage, TensorBlob, empty_tensor
from readers.pickles.torch_stream import read_stream
from readers.tensors.boxes import opaque
from readers.tensors.decode import numpy_dtype
from readers.tensors.dtypes import BY_TORCH_NAME, Array, DType
from readers.tensors.strided import claims_of, strided_source
from readers.tensors.tensor import Source, TensorStorage, checked_sizes
from readers.tensors.values import Computed, values
from readers.tree import LongString, Record, Unreadable

_OPAQUE = {f"bits{kind}": DType.U8 for kind in ("8", "1x8", "2x4", "4x2")} | {"bits16": DType.U16}
_SUB_BYTE = {f"uint{bits}": DType.U8 for bits in range(1, 8)} | {f"int{bits}": DType.I8 for bits in range(1, 8)}
_DTYPES = {f"torch.{name}": dtype for name, dtype in (BY_TORCH_NAME | _OPAQUE | _SUB_BYTE).items()}
_NO_DATA = "it was saved without data ({}); save the model again once its weights are loaded"


def torch_dtype(node: Any) -> DType:
    name = node.name if type(node) is Record else "?"
    if name not in _DTYPES or _DTYPES[name] in (DType.F6_E2M3, DType.F6_E3M2):
        raise InputError(f"its dtype, {name}, is unknown")
    return _DTYPES[name]


def flagged(tensor: TensorStorage, flag: str, wanted: object = True) -> TensorStorage:
    flags = tuple(other for other in tensor.saved.flags if other != flag) + (flag,) * (wanted is True)
    return tensor if flags == tensor.saved.flags else replace(tensor, saved=replace(tensor.saved, flags=flags))


@dataclass(frozen=True, slots=True)
class _SignsApplied:
    """torch records conjugation and negation as flags, and stores the bytes from before them."""

    source: Source
    dtype: DType
    conj: bool
    neg: bool

    def read_into(self, start: int, out: memoryview) -> None:
        self.source.read_into(start, out)
        width = self.dtype.block_nbytes // (2 if self.dtype.is_complex else 1)
        parts = np.frombuffer(out, f"u{width}")
        sign_bit = 1 << (8 * width - 1)
        if self.neg and not (self.dtype.is_real or self.dtype.is_complex):
            np.negative(parts, out=parts)
        elif self.neg:
            parts ^= sign_bit
        if self.conj and self.dtype.is_complex:
            parts[1::2] ^= sign_bit

    def claims(self) -> Iterator[Claim]:
        return claims_of(self.source)


def _strided(builder: Rebuilder, args: Any, dtype: DType | None = None, bits: Any = None) -> Any:
    match args:
        case (TensorStorage(source=Storage() as storage), offset, sizes, strides, *rest):
            tensor = storage.view(offset, builder.filled(sizes), builder.filled(strides), dtype)
        case (Unreadable() as missing, *_):
            return missing
        case _:
            return NotImplemented
    if type(builder.filled(bits)) is dict and (bits.get("conj") or bits.get("neg")):
        conj, neg = bool(bits.get("conj")), bool(bits.get("neg"))
        tensor = replace(tensor, source=_SignsApplied(tensor.source, tensor.dtype, conj, neg))
        tensor = flagged(flagged(tensor, "conj", conj), "neg", neg)
    return flagged(tensor, "requires_grad", rest[0]) if rest else tensor


def _tensor_v2(builder: Rebuilder, call: Call) -> Any:
    args = builder.value(call.args)
    return _strided(builder, args, bits=args[6] if len(args) > 6 else None)


def _tensor_v3(builder: Rebuilder, call: Call) -> Any:
    args = builder.value(call.args)
    if len(args) < 7:
        return NotImplemented
    tensor = _strided(builder, args, torch_dtype(args[6]), args[7] if len(args) > 7 else None)
    name = args[6].name.removeprefix("torch.")
    if isinstance(tensor, TensorStorage) and name not in BY_TORCH_NAME:
        return replace(tensor, saved=replace(tensor.saved, dtype=name))
    return tensor


def _parameter(builder: Rebuilder, call: Call) -> Any:
    match builder.value(call.args[0]) if call.args else None:
        case TensorStorage() as tensor:
            return flagged(tensor, "requires_grad", call.args[1:2] == (True,))
        case Unreadable() as missing:
            return missing
    return NotImplemented


def _from_type(builder: Rebuilder, call: Call) -> Any:
    match call.args:
        case (Global(name="_rebuild_wrapper_subclass"), Global(module, name), *_):
            return Unreadable(f"it is a {module}.{name}, which only its own code can decode")
        case (function, _, tuple(args), _):
            return builder.call(Call(function, args))
    return NotImplemented


def _by_state(builder: Rebuilder, call: Call) -> Any:
    """Before 0.4 a tensor, Variable or Parameter was its class, called and then given a state."""
    state = call.state if type(call.state) is tuple else ()
    if len(state) == 4:
        args = builder.value(state)
        if args[0] is None or args[2] == ():  # no storage, or no axes, meant no elements
            return empty_tensor(builder.value(call.callee).name, builder.blob)
        return _strided(builder, args)
    if len(state) == 5:
        return _parameter(builder, Call(None, (state[0], state[3])))
    return _parameter(builder, Call(None, (*call.args[:1], *(state or call.args[1:])[:1])))


def _cast(tensor: TensorStorage, dtype: DType) -> Source:
    def compute(start: int, count: int) -> Array:
        found = values(tensor, start, count)
        if found.dtype == np.float64 and dtype.is_real:
            found = found.astype(np.float32)
        return found.astype(numpy_dtype(dtype)).view(opaque(dtype))

    return Computed(opaque(dtype), compute, tensor.source)


def _device_tensor(builder: Rebuilder, call: Call) -> Any:
    match builder.value(call.args):
        case (TensorStorage() as tensor, wanted, device, grad):
            dtype = torch_dtype(wanted)
            source = tensor.source if dtype is tensor.dtype else _cast(tensor, dtype)
            saved = replace(tensor.saved, device=device if type(device) is str else "?", layout="strided")
            return flagged(replace(tensor, dtype=dtype, source=source, saved=saved), "requires_grad", grad)
        case (Unreadable() as missing, *_):
            return missing
    return NotImplemented


def _nested(builder: Rebuilder, call: Call) -> Any:
    """A nested tensor has no one shape, so it becomes the list of its parts."""
    args = builder.value(call.args)
    if len(args) != 4 or not all(isinstance(arg, TensorStorage) for arg in args):
        return NotImplemented
    buffer, sizes, strides, offsets = args
    builder.budget.spend(memory=1000 * offsets.count + 100 * (sizes.count + strides.count))
    if not offsets.count:
        return []
    if len(sizes.shape) != 2 or sizes.shape != strides.shape or offsets.shape != sizes.shape[:1]:
        return NotImplemented
    blob = TensorBlob(builder.blob, buffer)
    storage = Storage(blob, buffer.dtype, None, buffer.saved.storage, buffer.saved.device)
    return list(map(storage.view, *(part.numpy().tolist() for part in (offsets, sizes, strides))))


def _jagged(builder: Rebuilder, call: Call) -> Any:
    """Likewise a jagged one: slices of `values` along one axis."""
    match builder.filled(builder.value(call.args[0])) if call.args else None:
        case {"values": TensorStorage() as whole, "offsets": TensorStorage() as offsets, **rest}:
            axis, lengths = rest.get("_ragged_idx", 1), rest.get("lengths")
        case _:
            return NotImplemented
    if type(axis) is not int or not 1 <= axis <= len(whole.shape) or whole.dtype.block > 1:
        return NotImplemented
    builder.budget.spend(memory=1000 * offsets.count)
    starts = values(offsets)
    steps = tuple(math.prod(whole.shape[a + 1 :]) for a in range(len(whole.shape)))
    blob, parts = TensorBlob(builder.blob, whole), []
    sizes = (
        values(lengths, 0, min(lengths.count, offsets.count)) if isinstance(lengths, TensorStorage) else np.diff(starts)
    )
    for start, size in zip(starts.tolist(), sizes.tolist(), strict=False):
        shape = checked_sizes((*whole.shape[: axis - 1], size, *whole.shape[axis:]))
        offset = checked_sizes((start,), "storage offset")[0] * steps[axis - 1]
        parts.append(TensorStorage("", whole.dtype, shape, strided_source(blob, whole.dtype, offset, shape, steps)))
    return parts


def _from_bytes(builder: Rebuilder, call: Call) -> Any:
    blob = binary(builder, call.args[0]) if call.args else None
    if blob is None:
        return NotImplemented
    inner = builder.sibling(blob)
    with blob.session.nested():
        storage = read_stream(inner)
    builder.globals |= inner.globals
    if not isinstance(storage, TensorStorage) or not isinstance(storage.source, Storage):
        raise damaged("a pickled storage holds something else")
    return storage


def _first_argument(builder: Rebuilder, call: Call) -> Any:
    return builder.value(call.args[0]) if call.args else NotImplemented


def _size(builder: Rebuilder, call: Call) -> Any:
    sizes = builder.filled(builder.value(call.args[0])) if call.args else ()
    return tuple(sizes) if type(sizes) in (tuple, list) and len(sizes) <= 64 else NotImplemented


def _stylegan_object(builder: Rebuilder, call: Call) -> Any:
    """StyleGAN pickles an object as its state, with the source of the whole module that defines it."""
    match builder.filled(builder.value(call.args[0])) if call.args and type(call.args[0]) is Dict else None:
        case {"class_name": str(name), "module_src": str() | LongString() as text, "state": state}:
            source = text.blob if isinstance(text, LongString) else text
            builder.sources.append(SourceText(None, f"the module of {name}", source))
            return Record(name, (), state)
    return NotImplemented


def _without_data(why: str) -> Handler:
    return lambda builder, call: Unreadable(_NO_DATA.format(why))


def makes_unknown_tensor(builder: Rebuilder, name: str, call: Call) -> bool:
    """A function that we lack, but that is torch's or is handed a storage, makes a tensor."""
    if name.startswith("torch.") and "._rebuild_" in name:
        return True
    firsts = [builder.value(arg) for arg in call.args[:1] if type(arg) is Persistent]
    return len(call.args) > 1 and any(isinstance(getattr(arg, "source", None), Storage) for arg in firsts)


_OLD_CLASSES = [f"torch.{place}{kind}Tensor" for place in ("", "cuda.") for kind in CLASSES]
_OLD_CLASSES += ["torch.Tensor", "torch._tensor.Tensor", "torch.autograd.variable.Variable"]
_OLD_CLASSES += ["torch.nn.parameter.Parameter"]

TENSOR_MAKERS: dict[str, Handler] = dict.fromkeys(_OLD_CLASSES, _by_state) | {
    "torch._utils._rebuild_tensor": _tensor_v2,
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type": _from_type,
    "torch._tensor._rebuild_from_type_v2": _from_type,
    "torch._utils._rebuild_qtensor": torch_quantized.rebuild,
    "torch._utils._rebuild_sparse_tensor": torch_sparse.rebuild,
    "torch._utils._rebuild_sparse_csr_tensor": torch_sparse.rebuild,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _device_tensor,
    "torch._utils._rebuild_device_tensor_from_numpy": _device_tensor,
    "torch._utils._rebuild_xla_tensor": _device_tensor,
    "torch._utils._rebuild_nested_tensor": _nested,
    "torch.nested._internal.nested_tensor._rebuild_njt": _jagged,
    "torch.storage._load_from_bytes": _from_bytes,
    "torch._utils._rebuild_meta_tensor_no_storage": _without_data("on the meta device"),
    "torch.nn.parameter.UninitializedParameter": _without_data("a lazy parameter"),
    "torch.nn.parameter.UninitializedBuffer": _without_data("a lazy buffer"),
}
_JIT_WRAPPERS = ("build_intlist", "build_doublelist", "build_boollist", "build_tensorlist", "restore_type_tag")
HANDLERS: dict[str, Handler] = {
    **TENSOR_MAKERS,
    **{f"torch.jit._pickle.{name}": _first_argument for name in _JIT_WRAPPERS},
    "torch.Size": _size,
    "torch.serialization._get_layout": _first_argument,
    "torch_utils.persistence._reconstruct_persistent_obj": _stylegan_object,
}
_SCHEMES = ("per_tensor_affine", "per_channel_affine", "per_channel_affine_float_qparams")
ORDINARY = {
    *_DTYPES,
    *(f"torch.{place}{kind}Storage" for place in ("", "cuda.", "storage.") for kind in CLASSES),
    *(f"torch.{name}" for name in (*_SCHEMES, "device", "nn.parameter.Buffer")),
    *(f"torch.{name}" for _, name in CLASSES.values() if name),
    "torch.nn.backends.thnn._get_thnn_function_backend",
}


def is_layer(name: str) -> bool:
    """One of torch's own layer classes, as `torch.nn.modules.conv.Conv2d`, and nothing reached through one."""
    parts = name.split(".")
    return len(parts) == 5 and name.startswith("torch.nn.modules.") and parts[4][:1].isupper()
