"""The pass that gives a LoRA the form that both loaders take. What it does to a model stays exactly the same."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convert.lora.adapter import Adapter, Patch, PatchKind
from convert.lora.keys import Slot
from convert.lora.paths import Respelled, Speller, is_control_lora
from convert.lora.vetting import doubts_about
from convert.models.name_table import Fuse, Swap
from convert.remarks import Note
from convert.weights import Draft, Weight
from readers.tensors.dtypes import Array, DType
from readers.tensors.rows import halves_swapped, reshaped, stacked
from readers.tensors.tensor import Shape, TensorStorage
from readers.tensors.values import Computed, as_numpy_type, values

# The tensors of each kind that have one row for each of the weight's.
_BY_ROW = (Slot.UP, Slot.HADA_1_A, Slot.HADA_2_A, Slot.MAGNITUDE, Slot.DIFFERENCE, Slot.REPLACEMENT)
_ABOUT_SCALE = (Slot.ALPHA, Slot.SCALE)


def _made(name: str, tensor: TensorStorage, sources: Sequence[Weight], is_exact: bool = False) -> Weight:
    """A weight computed from others. If `is_exact`, their own type holds its values; else it is kept as given."""
    origins = tuple(origin for source in sources for origin in source.origins)
    return Weight(name, tensor, origins, stored=None if is_exact else tensor)


def _constant(shape: Shape, number: float) -> TensorStorage:
    return TensorStorage("", DType.F32, shape, Computed("float32", lambda _, count: np.full(count, number)))


def _times(tensor: TensorStorage, factor: float) -> TensorStorage:
    def product(start: int, count: int) -> Array:
        return values(tensor, start, count).astype(np.float32) * np.float32(factor)

    return replace(tensor, dtype=DType.F32, source=Computed("float32", product))


def _among_zeros(up: TensorStorage, before: int, width: int) -> TensorStorage:
    """Its columns, after `before` columns of zeros, in a matrix of `width`."""
    rank = up.shape[1]

    def part(start: int, count: int) -> Array:
        first, last = start // width, (start + count - 1) // width + 1
        rows = np.zeros((last - first, width), np.float32)
        rows[:, before : before + rank] = values(up, first * rank, len(rows) * rank).reshape(-1, rank)
        skip = start - first * width
        return rows.reshape(-1)[skip : skip + count]

    return TensorStorage("", DType.F32, (up.shape[0], width), Computed("float32", part))


def _suffix(patch: Patch, slot: Slot) -> str:
    if not patch.is_bias:
        return slot
    return Slot.BIAS_DIFFERENCE if slot is Slot.DIFFERENCE else Slot.BIAS_REPLACEMENT


def _alone(patch: Patch, module: str, is_swapped: bool = False) -> Iterator[Weight]:
    """One patch under another name, with its scale where the loaders look for it."""
    for slot, weight in patch.tensors.items():
        if slot in _ABOUT_SCALE:
            continue
        tensor = weight.values
        if slot is Slot.MAGNITUDE and not weight.name.endswith(slot):
            taps = patch[Slot.DOWN].shape[2:] if Slot.DOWN in patch else ()
            tensor = reshaped(tensor, (tensor.count, 1, *[1] * len(taps)))
        if is_swapped and slot in _BY_ROW:
            tensor = halves_swapped(tensor)
        if patch.scale != 1 and not patch.rank and slot in (Slot.DIFFERENCE, Slot.KRON_1):  # no alpha applies
            tensor = _times(tensor, patch.scale)
        name = f"{module}.{_suffix(patch, slot)}"
        yield replace(weight, name=name) if tensor is weight.values else _made(name, tensor, [weight])
    if Slot.ALPHA in patch and Slot.SCALE not in patch:
        yield replace(patch.tensors[Slot.ALPHA], name=f"{module}.{Slot.ALPHA}")
    elif patch.rank and patch.scale != 1:
        yield _made(f"{module}.{Slot.ALPHA}", _constant((), patch.scale * patch.rank), list(patch.tensors.values())[:1])


def _can_swap(patch: Patch) -> bool:
    is_by_input = Slot.MAGNITUDE in patch and patch[Slot.MAGNITUDE].count != patch.shape[0]
    return patch.kind is not PatchKind.LOKR and Slot.HADA_1_CORE not in patch and not is_by_input


def _can_fuse(patches: Sequence[Patch]) -> bool:
    def is_plain(patch: Patch) -> bool:
        return patch.kind is PatchKind.LORA and len(patch[Slot.DOWN].shape) == 2 and Slot.MAGNITUDE not in patch

    is_one_kind = all(map(is_plain, patches)) or all(patch.kind is PatchKind.DIFFERENCE for patch in patches)
    return is_one_kind and len({patch.shape[1] for patch in patches}) == 1


def _row_counts(row: Fuse, pieces: Mapping[int, Patch]) -> list[int]:
    """The rows of every piece, also of those that the LoRA leaves alone."""
    index, known = next(iter(pieces.items()))
    unit = known.shape[0] // row.shares[index]
    return [pieces[at].shape[0] if at in pieces else unit * share for at, share in enumerate(row.shares)]


def _fused_difference(module: str, row: Fuse, pieces: Mapping[int, Patch]) -> Iterator[Weight]:
    first = next(iter(pieces.values()))
    runs = [
        _times(pieces[at][Slot.DIFFERENCE], pieces[at].scale)
        if at in pieces
        else _constant((count, *first[Slot.DIFFERENCE].shape[1:]), 0)
        for at, count in enumerate(_row_counts(row, pieces))
    ]
    sources = [patch.tensors[Slot.DIFFERENCE] for patch in pieces.values()]
    is_exact = all(patch.scale == 1 for patch in pieces.values())
    yield _made(f"{module}.{_suffix(first, Slot.DIFFERENCE)}", stacked(runs), sources, is_exact)


def _fused_factors(module: str, row: Fuse, pieces: Mapping[int, Patch]) -> Iterator[Weight]:
    """The downs are stacked, and the ups lie on a diagonal, so that each meets its own down alone."""
    patches = [pieces[at] for at in sorted(pieces)]
    downs, ups = ([patch.tensors[slot] for patch in patches] for slot in (Slot.DOWN, Slot.UP))
    rank = sum(down.shape[0] for down in downs)
    has_one_scale = len({patch.scale for patch in patches}) == 1
    runs, before = [], 0
    for at, count in enumerate(_row_counts(row, pieces)):
        if at not in pieces:
            runs.append(_constant((count, rank), 0))
            continue
        up = pieces[at][Slot.UP]
        runs.append(_among_zeros(up if has_one_scale else _times(up, pieces[at].scale), before, rank))
        before += up.shape[1]
    stack = stacked([as_numpy_type(down.values, DType.F32) for down in downs])
    yield _made(f"{module}.{Slot.DOWN}", stack, downs, is_exact=True)
    yield _made(f"{module}.{Slot.UP}", stacked(runs), ups, is_exact=has_one_scale)
    yield _made(f"{module}.{Slot.ALPHA}", _constant((), rank * (patches[0].scale if has_one_scale else 1)), downs[:1])


class _RespelledPatch(NamedTuple):
    patch: Patch
    place: Respelled


def _respelled(module: str, group: Sequence[_RespelledPatch]) -> Iterator[Weight]:
    """The patches that go to one weight, or to one bias."""
    match = group[0].place.match
    if match and isinstance(match.row, Fuse):
        pieces = {place.match.piece: patch for patch, place in group if place.match}
        if len(pieces) == len(group) and _can_fuse(list(pieces.values())):
            fuse = _fused_factors if group[0].patch.kind is PatchKind.LORA else _fused_difference
            yield from fuse(module, match.row, pieces)
            return
    for patch, place in group:
        row = place.match and place.match.row
        if isinstance(row, Fuse) or (isinstance(row, Swap) and not _can_swap(patch)):
            yield from _alone(patch, place.unmoved)
        else:
            yield from _alone(patch, module, is_swapped=isinstance(row, Swap))


def respelled_for_loaders(draft: Draft, adapter: Adapter) -> Draft:
    """The LoRA under the names that both loaders take. `adapter` is the draft's weights as patches."""
    if any(patch.is_transposed for patch in adapter.patches):  # for a language model, and neither loader's
        return draft
    if is_control_lora(adapter):
        return draft
    draft = draft.saying(*doubts_about(adapter.config, "the LoRA's"))
    speller = Speller(adapter)
    groups: dict[tuple[str, bool], list[_RespelledPatch]] = defaultdict(list)
    for patch in adapter.patches:
        place = speller.respelled(patch.module)
        groups[place.module, patch.is_bias].append(_RespelledPatch(patch, place))
    unknown = set(adapter.unknown_keys)
    weights = [weight for (module, _), group in groups.items() for weight in _respelled(module, group)]
    weights += [weight for weight in draft.weights if weight.name in unknown]
    if {weight.name for weight in weights} == {weight.name for weight in draft.weights}:
        return draft
    example = next((weight for weight in weights if weight.name != weight.source_name), weights[0])
    note = (
        f"the LoRA got the form that the loaders take, with any alpha as a tensor: "
        f"{example.origins[0].name} is {example.name}"
    )
    return draft.holding(weights).saying(Note(note))
