"""Small integers packed into 32-bit words, lowest bits first: value = (code - zero) * scale, by groups of inputs.

| Scheme             | Codes                     | Zero points                        | Scales                |
|--------------------|---------------------------|------------------------------------|-----------------------|
| compressed-tensors | `weight_packed` [N, K/8]  | `weight_zero_point` [N/8, G], if any | `weight_scale` [N, G] |
| GPTQ               | `qweight` [K/8, N]        | `qzeros` [G, N/8]                  | `scales` [G, N]       |
| AWQ                | `qweight` [K, N/8]        | `qzeros` [G, N/8]                  | `scales` [G, N]       |

That is at 4 bits, with N outputs, K inputs and G groups. AWQ interleaves the eight outputs of a word. GPTQ's first
format has 0x11111111 taken from each word of zero points, so a point of 0 borrows from the next one (GPTQModel's
`convert_gptq_v2_to_v1_format`). Where AWQ divides an activation by `scales`, that is folded into the layer after it.
"""

import functools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from readers.errors import TensorError
from readers.schemes.arrays.grids import Block, covers, even_block, misfit, product, reciprocal, scaled, times_columns
from readers.schemes.arrays.lazy import by_rows, rows, transposed
from readers.schemes.arrays.nibbles import pair_table
from readers.schemes.layers import INPUT_DIVISORS, Layer
from readers.schemes.scheme import Decoded, Dialect, Kind, Scheme, UndecodableError, require
from readers.tensors.dtypes import Array, DType
from readers.tensors.steps import Factors, Pairs
from readers.tensors.tensor import Shape, TensorStorage
from readers.tensors.values import Computed, values
from readers.text import listed

_IN_ORDER = np.arange(8)
_AWQ_ORDER = np.array([0, 4, 1, 5, 2, 6, 3, 7])  # the nibble of each output
_NIBBLES = pair_table(np.arange(16), high_first=False)
_ALL_ONES = 0x11111111
_ALL_SEVENS, _ALL_EIGHTS = 0x77777777, 0x88888888  # symmetric zero points, with and without GPTQ's offset
_SAY_DIALECT = "say which with --dialect gptq or gptq_v2"
_SAY_WHICH = f"keep its config.json beside it, or {_SAY_DIALECT}"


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
    step = Pairs(words, lambda: _NIBBLES) if bits == 4 and length == 8 * words.shape[-1] else None
    return by_rows(shape, lambda first, count: _fields(rows(words, first, count), bits, length), DType.U8, step)


def _down_columns(words: TensorStorage, order: Array) -> TensorStorage:
    """From [R, N/8] words to [N, R] nibbles."""
    columns = transposed(words)

    def compute(first: int, count: int) -> Array:
        outputs = np.arange(first, first + count)
        found = rows(columns, first // 8, (first + count - 1) // 8 + 1 - first // 8)[outputs // 8 - first // 8]
        nibbles: Array = (found >> (4 * order[outputs % 8, None]).astype(np.int32)) & 15
        return nibbles

    return by_rows((8 * words.shape[1], words.shape[0]), compute, DType.U8)


def _stated_block(sizes: Iterable[object], scales: TensorStorage, shape: Shape) -> Block | None:
    """A row's last group may be short, so the shapes alone do not always tell the size of the others."""
    blocks = ((1, size) for size in sizes if type(size) is int and size > 0)
    fitting = {block for block in blocks if covers(scales.shape, shape, block)}
    is_even = any(shape[1] % width == 0 for _, width in fitting)
    return None if is_even else min(fitting, default=None)


def _group_block(layer: Layer, scales: TensorStorage, shape: Shape) -> Block:
    sizes = map(layer.settings.config.get, ("group_size", "q_group_size"))
    return _stated_block(sizes, scales, shape) or even_block(scales, shape)


def _stated_format(layer: Layer, *known: str) -> str | None:
    stated = sorted(layer.settings.stated("checkpoint_format", "format", "version"))
    require(len(stated) < 2, f"its configuration calls its format both {' and '.join(stated):.60}")
    require(set(stated) <= set(known), f"its format is {listed(stated):.60}")
    return stated[0] if stated else None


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
    block = _stated_block(layer.settings.of_each_group("group_size"), scale, unsigned.shape)
    zero, symmetries = layer.get("weight_zero_point"), layer.settings.of_each_group("symmetric")
    require(zero or not symmetries or any(each is not False for each in symmetries), "its zero points are missing")
    if zero:
        if zero.dtype is DType.I32 and len(scale.shape) == 2:
            require(zero.shape == (-(-outputs * bits // 32), scale.shape[1]), "its zero points do not fit its scales")
            points = transposed(_along_rows(transposed(zero), bits, outputs))
            return Decoded(Scheme(Kind.COMPRESSED_INTEGERS), scaled(unsigned, scale, points, block))
        require(zero.dtype is DType.I8, f"its zero points are {zero.dtype}")
    signed = by_rows(unsigned.shape, lambda first, count: rows(unsigned, first, count).astype(np.float32) - middle)
    return Decoded(Scheme(Kind.COMPRESSED_INTEGERS), scaled(signed, scale, zero, block))


def _is_first_format(layer: Layer) -> tuple[bool, str | None]:
    """And any doubt about that."""
    settings = layer.settings
    if settings.dialect in (Dialect.GPTQ, Dialect.GPTQ_V2):
        return settings.dialect is Dialect.GPTQ, None
    stated = _stated_format(layer, "gptq", "gptq_v2")
    if stated or (settings.config and settings.stated("quant_method") <= {"gptq"}):
        return stated != "gptq_v2", None
    words = values(layer["qzeros"], 0, min(layer["qzeros"].count, 64)).view(np.uint32)
    if (words == _ALL_EIGHTS).all():
        raise UndecodableError("its zero points look like those of GPTQ's second format", _SAY_WHICH)
    doubt = f"GPTQ's usual format was assumed, and gptq_v2 looks the same; {_SAY_WHICH}"
    return True, None if (words == _ALL_SEVENS).all() else doubt


def _gptq_zeros(layer: Layer, is_first_format: bool) -> TensorStorage:
    """As the second format has them."""
    stored, settings = layer["qzeros"], layer.settings
    is_symmetric = not settings.dialect and settings.config.get("sym") is True
    in_other_format = _ALL_EIGHTS if is_first_format else _ALL_SEVENS

    def compute(start: int, count: int) -> Array:
        words = values(stored, start, count).view(np.uint32)
        if is_symmetric and (words == in_other_format).all():
            raise TensorError(f"its zero points are not of the format that its configuration names; {_SAY_DIALECT}")
        return (words + np.uint32(_ALL_ONES * is_first_format)).view(np.int32)

    return replace(stored, source=Computed("int32", compute, stored.source))


def _gptq(layer: Layer, scales: TensorStorage) -> Decoded:
    inputs, groups = 8 * layer.codes.shape[0], scales.shape[1]
    levels, order = _along_rows(transposed(layer.codes), 4, inputs), layer.get("g_idx")
    require(not order or (order.shape == (inputs,) and order.dtype in (DType.I32, DType.I64)), "its g_idx does not fit")
    is_first_format, doubt = _is_first_format(layer)
    zeros, scheme = _down_columns(_gptq_zeros(layer, is_first_format), _IN_ORDER), Scheme(Kind.GPTQ, doubt=doubt)
    if order is None:
        config = layer.settings.config
        is_in_order = groups == 1 or config.get("static_groups") or not config.get("desc_act")
        require(is_in_order, "its groups were reordered, and its g_idx is missing")
        return Decoded(scheme, scaled(levels, scales, zeros, _group_block(layer, scales, levels.shape)))

    @functools.cache
    def group_of_each() -> Array:
        group = values(order).astype(np.int64)
        if group.min() < 0 or group.max() >= groups:
            raise TensorError("its g_idx names a group that it lacks; the file is damaged, so get it again")
        return group

    def compute(first: int, count: int) -> Array:
        group = group_of_each()
        points = rows(zeros, first, count).astype(np.float32).take(group, axis=1)
        steps = rows(scales, first, count).astype(np.float32).take(group, axis=1)
        return product(rows(levels, first, count) - points, steps)

    return Decoded(
        scheme, by_rows(levels.shape, compute, step=Factors(levels, scales, zeros, inputs, group_of_each, groups))
    )


def _awq(layer: Layer, scales: TensorStorage) -> Decoded:
    _stated_format(layer, "gemm")
    require("llm-awq" not in layer.settings.stated("backend"), "it is packed as llm-awq does")
    levels, zeros = _down_columns(layer.codes, _AWQ_ORDER), _down_columns(layer["qzeros"], _AWQ_ORDER)
    return Decoded(Scheme(Kind.AWQ), scaled(levels, scales, zeros, _group_block(layer, scales, levels.shape)))


def gptq_or_awq(layer: Layer) -> Decoded | None:
    if layer.leaf != "qweight" or "qzeros" not in layer or "scales" not in layer:
        return None
    layer.allow_only("qzeros", "scales", "g_idx", INPUT_DIVISORS)
    codes, zeros, scales = layer.codes, layer["qzeros"], layer["scales"]
    are_matrices = all(len(each.shape) == 2 and each.count for each in (codes, zeros, scales))
    require(are_matrices and codes.dtype is zeros.dtype is DType.I32, "its codes are no matrices of words")
    require(scales.dtype.is_real and scales.dtype.block == 1, f"its scales are {scales.dtype}")
    groups, outputs = scales.shape
    require((zeros.shape[0], 8 * zeros.shape[1]) == (groups, outputs), "it is not GPTQ or AWQ at 4 bits")
    is_gptq = codes.shape[1] == outputs
    if not is_gptq and (8 * codes.shape[1] != outputs or "g_idx" in layer):
        raise misfit(scales, codes.shape)
    scheme, true = (_gptq if is_gptq else _awq)(layer, transposed(scales))
    divisors = layer.get(INPUT_DIVISORS)
    return Decoded(scheme, times_columns(true, divisors and reciprocal(divisors)))
