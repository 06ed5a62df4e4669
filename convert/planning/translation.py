"""Giving a model its original names, by a table: all of them, or none."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from convert.models.name_table import Fuse, Match, NameTable, Reshape, Split, Swap, Transpose
from convert.models.parts import DIFFUSION, SETTINGS
from convert.remarks import Caution, Note
from convert.weights import Draft, Weight
from readers.tensors.dtypes import DType
from readers.tensors.rows import halves_swapped, reshaped, rows_of, stacked, transposed
from readers.tensors.tensor import Shape, TensorStorage
from readers.tensors.values import as_numpy_type
from readers.text import counted, listed

FROM_DIFFUSERS = (DIFFUSION, "vae", "controlnet")  # the kinds whose other names are that library's


def _rearranged(weight: Weight, name: str, move: Callable[[TensorStorage], TensorStorage]) -> Weight:
    """A weight with its values moved. Plain ones keep their bytes; scaled ones would lose their scales, so do not."""
    weight.require_values()
    values = move(weight.values)
    keeps_bytes = weight.stored is weight.values and values.dtype is weight.values.dtype
    unpatched = weight.unpatched and move(weight.unpatched)
    return replace(weight, name=name, values=values, stored=values if keeps_bytes else None, unpatched=unpatched)


def _unpatched(pieces: Sequence[Weight]) -> TensorStorage | None:
    if not any(piece.has_lora for piece in pieces):
        return None
    return stacked([piece.unpatched or as_numpy_type(piece.values, DType.F32) for piece in pieces])


def _fused(pieces: Sequence[Weight], name: str) -> Weight:
    for piece in pieces:
        piece.require_values()
    tensors = [piece.values for piece in pieces]
    dtypes = {tensor.dtype for tensor in tensors}
    if len(dtypes) > 1:
        tensors = [as_numpy_type(tensor, DType.F64 if DType.F64 in dtypes else DType.F32) for tensor in tensors]
    values = stacked(tensors)
    keeps_bytes = len(dtypes) == 1 and all(piece.stored is piece.values for piece in pieces)
    return Weight(
        name,
        values,
        origins=tuple(origin for piece in pieces for origin in piece.origins),
        stored=values if keeps_bytes else None,
        companions=tuple(companion for piece in pieces for companion in piece.companions),
        unpatched=_unpatched(pieces),
        unreadable=next(filter(None, (piece.unreadable for piece in pieces)), None),
    )


def _row_counts(weight: Weight, row: Split) -> list[int] | None:
    """How many rows each piece gets, if they divide so."""
    if not weight.values.count or not weight.shape or weight.shape[0] % sum(row.shares):
        return None
    return [weight.shape[0] // sum(row.shares) * share for share in row.shares]


def _split(weight: Weight, row: Split, names: Sequence[str]) -> Iterator[Weight]:
    first = 0
    for name, count in zip(names, _row_counts(weight, row) or (), strict=True):
        yield _rearranged(weight, name, functools.partial(rows_of, first=first, count=count))
        first += count


def _pieces(matches: dict[Weight, Match]) -> dict[str, list[Weight]]:
    """For each fused weight, the pieces that are there, in order."""
    pieces: dict[str, list[Weight]] = defaultdict(list)
    for weight, match in sorted(matches.items(), key=lambda pair: pair[1].piece):
        if isinstance(match.row, Fuse):
            pieces[match.names[0]].append(weight)
    return pieces


def _filled_in(shape: Shape, weight: Weight) -> Shape:
    rest = weight.values.count // abs(math.prod(shape))
    return tuple(rest if size == -1 else size for size in shape)


def _fits(weight: Weight, match: Match, pieces: dict[str, list[Weight]]) -> bool:
    match match.row:
        case Fuse() as row:
            siblings = pieces[match.names[0]]
            shapes = [sibling.shape for sibling in siblings]
            return len(siblings) == len(row.old) and all(shapes) and len({shape[1:] for shape in shapes}) == 1
        case Split() as row:
            return _row_counts(weight, row) is not None
        case Transpose():
            return len(weight.shape) == 2
        case Reshape() as row:
            return weight.shape == _filled_in(row.old_shape, weight)
    return True


def _matches(weights: Sequence[Weight], table: NameTable) -> dict[Weight, Match]:
    return {weight: match for weight in weights if (match := table.match(weight.name))}


def obstacle(weights: Sequence[Weight], table: NameTable) -> str | None:
    """Why not all of these can be translated, if so."""
    own_names = (weight.name for weight in weights if not weight.is_marker and weight.name not in SETTINGS)
    if unknown := table.uncovered(own_names):
        return f"the original has no place for {listed(unknown, 3)}; if the model runs without, use --exclude"
    matches = _matches(weights, table)
    pieces = _pieces(matches)
    if unfit := [weight.name for weight, match in matches.items() if not _fits(weight, match, pieces)]:
        return f"the projections that go with {listed(unfit, 3)} are missing or do not fit; loaders need them all"
    return None


def by_table(weights: Sequence[Weight], table: NameTable) -> Iterator[Weight]:
    """The weights after the table. They must have no `obstacle`."""
    matches = _matches(weights, table)
    pieces = _pieces(matches)
    for weight in weights:
        match matches.get(weight):
            case Match(Fuse(), piece, (name,)):
                if piece == 0:
                    yield _fused(pieces[name], name)
            case Match(Split() as row, _, names):
                yield from _split(weight, row, names)
            case Match(Swap(), _, (name,)):
                yield _rearranged(weight, name, halves_swapped)
            case Match(Transpose(), _, (name,)):
                yield _rearranged(weight, name, transposed)
            case Match(Reshape() as row, _, (name,)):
                yield _rearranged(weight, name, functools.partial(reshaped, shape=_filled_in(row.new_shape, weight)))
            case _:
                yield weight.renamed(table.new_name)


def with_original_names(draft: Draft) -> Draft:
    """One component, which has no prefix, under its original names."""
    model = draft.model
    if model is None or model.translation is None:
        return draft
    table = model.translation({weight.name: weight.shape for weight in (*draft.weights, *draft.filtered_out)})
    whose = "diffusers'" if model.kind in FROM_DIFFUSERS else f"{model.family.name}'s"
    if why := obstacle(draft.weights, table):
        return draft.saying(Caution(f"{whose} names are kept, all of them, as {why}"))
    translated = draft.holding(by_table(draft.weights, table))
    if model.kind not in FROM_DIFFUSERS:
        return translated
    fused = len(draft.weights) - len(translated.weights)
    also = f", and {counted(fused, 'projection')} fused into others" if fused > 0 else ""
    return translated.saying(Note(f"{whose} names were changed to the original {model.family.name} ones{also}"))
