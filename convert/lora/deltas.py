"""What a patch adds to a weight, any range of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from convert.lora.adapter import Patch, PatchKind
from convert.lora.keys import Slot
from readers.errors import InputError
from readers.tensors.dtypes import Array
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values
from writers.encodings.products import RightFactor

# From the first row and the one after the last, to a new float32 array of those rows.
Delta: TypeAlias = Callable[[int, int], Array]


@dataclass(frozen=True)
class _Product:
    left: Array
    right: RightFactor

    def __call__(self, first: int, last: int) -> Array:
        return self.right.multiplied_by(self.left[first:last])


def add_delta(delta: Delta, first: int, last: int, skip: int, out: Array) -> None:
    """Adds those rows, flattened and from value `skip` on. A plain product needs no array of its own for that."""
    if isinstance(delta, _Product):
        delta.right.add_product(delta.left[first:last], skip, out)
    else:
        out += delta(first, last).reshape(-1)[skip : skip + len(out)]


def finite_values(patch: Patch, slot: Slot) -> Array:
    numbers = values(patch[slot]).astype(np.float32).reshape(patch[slot].shape)
    if not np.isfinite(numbers).all():
        weight = patch.tensors[slot]
        raise InputError("it holds NaN or infinity, so its training failed", path=weight.path, tensor=weight.name)
    return numbers


def _matrix(patch: Patch, slot: Slot) -> Array:
    numbers = np.atleast_1d(finite_values(patch, slot))
    return numbers.reshape(len(numbers), -1)


def _factors(patch: Patch, left: Slot, right: Slot, core: Slot | None, compiled: bool) -> tuple[Array, Array]:
    """Two matrices whose product is that of the slots. A convolution's core is multiplied into the right one."""
    first, second = _matrix(patch, left), _matrix(patch, right)
    if core is None or core not in patch:
        return first, second
    outer, inner = patch[core].shape[:2]
    taps = finite_values(patch, core).reshape(outer, inner, -1).swapaxes(1, 2)
    spread = RightFactor(second, compiled).multiplied_by(taps.reshape(-1, inner))
    second = spread.reshape(outer, -1, second.shape[1]).swapaxes(1, 2).reshape(outer, -1)
    return first if core is Slot.CORE else first.T, second


def _product(patch: Patch, slots: tuple[Slot, Slot, Slot], scale: float, compiled: bool) -> Delta:
    left, right = _factors(patch, *slots, compiled)
    if patch.is_transposed:
        left, right = right.T, left.T
    return _Product(left * np.float32(scale), RightFactor(right, compiled))


def _hadamard(patch: Patch, scale: float, compiled: bool) -> Delta:
    one = _product(patch, (Slot.HADA_1_A, Slot.HADA_1_B, Slot.HADA_1_CORE), scale, compiled)
    other = _product(patch, (Slot.HADA_2_A, Slot.HADA_2_B, Slot.HADA_2_CORE), 1.0, compiled)
    return lambda first, last: one(first, last) * other(first, last)


def _kronecker(patch: Patch, scale: float, compiled: bool) -> Delta:
    def side(whole: Slot, left: Slot, right: Slot, core: Slot | None = None) -> Array:
        if whole in patch:
            matrix = _matrix(patch, whole)
        else:
            first, second = _factors(patch, left, right, core, compiled)
            matrix = RightFactor(second, compiled).multiplied_by(first)
        return matrix.T if patch.is_transposed else matrix

    outer = side(Slot.KRON_1, Slot.KRON_1_A, Slot.KRON_1_B) * np.float32(scale)
    inner = side(Slot.KRON_2, Slot.KRON_2_A, Slot.KRON_2_B, Slot.KRON_2_CORE)

    def rows(first: int, last: int) -> Array:
        outer_rows, inner_rows = np.divmod(np.arange(first, last), len(inner))
        blocks: Array = outer[outer_rows][:, :, None] * inner[inner_rows][:, None, :]
        return blocks.reshape(last - first, -1)

    return rows


def _dense(tensor: TensorStorage, columns: int, scale: float) -> Delta:
    def rows(first: int, last: int) -> Array:
        numbers = values(tensor, first * columns, (last - first) * columns).astype(np.float32)
        return numbers.reshape(-1, columns) * np.float32(scale)

    return rows


def load_delta(patch: Patch, scale: float, compiled: bool) -> Delta:
    """Holds the patch's factors in memory. A difference, which is as large as its weight, stays in its file."""
    if patch.padding:
        narrow = load_delta(replace(patch, padding=0), scale, compiled)
        return lambda first, last: np.pad(narrow(first, last), ((0, 0), (0, patch.padding)))
    match patch.kind:
        case PatchKind.LORA:
            return _product(patch, (Slot.UP, Slot.DOWN, Slot.CORE), scale, compiled)
        case PatchKind.LOHA:
            return _hadamard(patch, scale, compiled)
        case PatchKind.LOKR:
            return _kronecker(patch, scale, compiled)
    return _dense(patch[Slot.DIFFERENCE], patch.shape[1], scale)
