"""Small integers packed into 32-bit words, lowest bits first: value = (code - zero) * scale, by groups of inputs.

| Scheme             | Codes                     | Zero points                        | Scales                |
|--------------------|---------------------------|------------------------------------|-----------------------|
| compressed-tensors | `weight_packed` [N, K/8]  | `weight_zero_point` [N/8, G], if any | `weight_scale` [N, G] |
| GPTQ               | `qweight` [K/8, N]        | `qzeros` [G, N/8], less one in v1  | `scales` [G, N]       |
| AWQ                | `qweight` [K, N/8]        | `qzeros` [G, N/8]                  | `scales` [G, N]       |

That is at 4 bits, with N outputs, K inputs and G groups. AWQ interleaves the eight outputs of a word.
"""

import numpy as np

from readers.errors import TensorError
from readers.schemes.arrays.grids import misfit, product, scaled
from readers.schemes.arrays.lazy import by_rows, rows, transposed
from readers.schemes.layers import Layer
from readers.schemes.scheme import Decoded, Dialect, Kind, Scheme, UndecodableError, require
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values

_IN_ORDER = np.arange(8)
_AWQ_ORDER = np.array([0, 4, 1, 5, 2, 6, 3, 7])  # the nibble of each output
_ALL_SEVENS, _ALL_EIGHTS = 0x77777777, 0x88888888  # symmetric zero points, with and without GPTQ's offset
_SAY_WHICH = "keep its config.json beside it, or say which with --dialect gptq or gptq_v2"


def _fields(words: Array, bits: int, count: int) -> Array:
    """The first `count` fields of each row."""
    data = np.ascontiguousarray(words).view(np.uint8)
    if 8 % bits == 0:
        parts = [(data >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
        return np.stack(parts, axis=2).reshape(len(data), -1)[:, :count]
    single = np.unpackbits(data, axis=1, count=count * bits, bitorder="little").reshape(len(data), count, bits)
    return np.packbits(single, axis=2, bitorder="little")[:, :, 0]


def _along_rows(words: TensorStorage, bits: int, length: int) -> TensorStorage:
    shape = (*words.shape[:-1], length)
    return by_rows(shape, lambda first, count: _fields(rows(words, first, count), bits, length), DType.U8)


def _down_columns(words: TensorStorage, order: Array) -> TensorStorage:
    """From [R, N/8] words to [N, R] nibbles."""
    columns = transposed(words)

    def compute(first: int, count: int) -> Array:
        outputs = np.arange(first, first + count)
        found = rows(columns, first // 8, (first + count - 1) // 8 + 1 - first // 8)[outputs // 8 - first // 8]
        nibbles: Array = (found >> (4 * order[outputs % 8, None]).astype(np.int32)) & 15
        return nibbles

    return by_rows((8 * words.shape[1], words.shape[0]), compute, DType.U8)


def compressed(layer: Layer) -> Decoded | None:
    if layer.leaf != "weight_packed" or layer.codes.dtype is not DType.I32:
        return None
    layer.allow_only("weight_scale", "weight_shape", "weight_zero_point")
    codes, scale, sizes = layer.codes, layer["weight_scale"], layer["weight_shape"]
    require(len(codes.shape) == sizes.count == 2 and sizes.dtype in (DType.I32, DType.I64), "it is no matrix")
    outputs, inputs = map(int, values(sizes))
    widths = [bits for bits in range(1, 9) if codes.shape == (outputs, -(-inputs * bits // 32))]
    if len(widths) > 1:
        widths = [bits for bits in widths if bits in layer.settings.of_each_group("num_bits")]
    require(len(widths) == 1, "its weight_shape does not tell the width of its codes")
    (bits,) = widths
    unsigned, middle = _along_rows(codes, bits, inputs), 1 << (bits - 1)
    if zero := layer.get("weight_zero_point"):
        if zero.dtype is DType.I32 and len(scale.shape) == 2:
            require(zero.shape == (-(-outputs * bits // 32), scale.shape[1]), "its zero points do not fit its scales")
            points = transposed(_along_rows(transposed(zero), bits, outputs))
            return Decoded(Scheme(Kind.COMPRESSED_INTEGERS), scaled(unsigned, scale, points))
        require(zero.dtype is DType.I8, f"its zero points are {zero.dtype}")
    signed = by_rows(unsigned.shape, lambda first, count: rows(unsigned, first, count).astype(np.float32) - middle)
    return Decoded(Scheme(Kind.COMPRESSED_INTEGERS), scaled(signed, scale, zero))


def _gptq_offset(layer: Layer) -> tuple[int, str | None]:
    """What was taken from each zero point before it was stored, and any doubt about that."""
    config, dialect = layer.settings.config, layer.settings.dialect
    if dialect in (Dialect.GPTQ, Dialect.GPTQ_V2):
        return int(dialect is Dialect.GPTQ), None
    if config:
        stated = config.get("checkpoint_format", config.get("format", "gptq"))
        require(stated in ("gptq", "gptq_v2"), f"its checkpoint_format is {stated!r:.60}")
        return int(stated == "gptq"), None
    words = values(layer["qzeros"], 0, min(layer["qzeros"].count, 64)).view(np.uint32)
    if (words == _ALL_EIGHTS).all():
        raise UndecodableError("its zero points look like those of GPTQ's second format", _SAY_WHICH)
    doubt = f"GPTQ's usual format was assumed, and gptq_v2 looks the same; {_SAY_WHICH}"
    return 1, None if (words == _ALL_SEVENS).all() else doubt


def _gptq(layer: Layer, zeros: TensorStorage, scales: TensorStorage) -> Decoded:
    inputs, groups = 8 * layer.codes.shape[0], scales.shape[1]
    levels, order = _along_rows(transposed(layer.codes), 4, inputs), layer.get("g_idx")
    require(order or inputs % groups == 0, "its groups do not divide its rows")
    require(not order or (order.shape == (inputs,) and order.dtype in (DType.I32, DType.I64)), "its g_idx does not fit")
    offset, doubt = _gptq_offset(layer)

    def compute(first: int, count: int) -> Array:
        group = values(order) if order else np.arange(inputs) // (inputs // groups)
        if group.min() < 0 or group.max() >= groups:
            raise TensorError("its g_idx names a group that it lacks; the file is damaged, so get it again")
        points = (rows(zeros, first, count) + np.float32(offset)).astype(np.float32).take(group, axis=1)
        steps = rows(scales, first, count).astype(np.float32).take(group, axis=1)
        return product(rows(levels, first, count) - points, steps)

    return Decoded(Scheme(Kind.GPTQ, doubt=doubt), by_rows(levels.shape, compute))


def gptq_or_awq(layer: Layer) -> Decoded | None:
    if layer.leaf != "qweight" or "qzeros" not in layer or "scales" not in layer:
        return None
    layer.allow_only("qzeros", "scales", "g_idx")
    codes, zeros, scales = layer.codes, layer["qzeros"], layer["scales"]
    are_matrices = all(len(each.shape) == 2 and each.count for each in (codes, zeros, scales))
    require(are_matrices and codes.dtype is zeros.dtype is DType.I32, "its codes are no matrices of words")
    require(scales.dtype.is_real and scales.dtype.block == 1, f"its scales are {scales.dtype}")
    groups, outputs = scales.shape
    require((zeros.shape[0], 8 * zeros.shape[1]) == (groups, outputs), "it is not GPTQ or AWQ at 4 bits")
    if codes.shape[1] == outputs:
        return _gptq(layer, _down_columns(zeros, _IN_ORDER), transposed(scales))
    if 8 * codes.shape[1] != outputs or "g_idx" in layer:
        raise misfit(scales, codes.shape)
    version = str(layer.settings.config.get("version", "gemm")).lower()
    require(version == "gemm", f"it is AWQ's version {version:.60}")
    true = scaled(_down_columns(codes, _AWQ_ORDER), transposed(scales), _down_columns(zeros, _AWQ_ORDER))
    return Decoded(Scheme(Kind.AWQ), true)
