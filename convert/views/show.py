"""`convert show`: finding tensors by name or glob, slicing them, and describing each."""

import difflib
import fnmatch
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from convert.options import Options
from convert.planning import inputs
from convert.planning.checkpoint import weights_of
from convert.planning.selection import Selection, select
from convert.views import statistics
from convert.views.tensor_text import tensor_text
from convert.weights import Weight
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import InputError, TensorError, UsageError, blame
from readers.schemes.scheme import Scheme
from readers.tensors.strided import View
from readers.tensors.tensor import TensorStorage, dense_strides
from readers.tensors.values import unpacked
from readers.text import listed
from readers.tree import Children

_SLICED = re.compile(r"(.+)\[([^\[\]]*)\]", re.DOTALL)


def _matches(tensors: Children, wanted: str) -> tuple[Children, str | None]:
    """In order: the name as typed, a name with a slice, a glob with a slice, a glob."""
    split = _SLICED.fullmatch(wanted)
    readings = [(wanted, None, False), *([(split[1], split[2], False), (split[1], split[2], True)] if split else [])]
    for pattern, index, is_glob in [*readings, (wanted, None, True)]:
        found = [p for p in tensors if (fnmatch.fnmatchcase(p[0], pattern) if is_glob else p[0] == pattern)]
        if found and (
            not is_glob or index is None or ":" in index or "," in index or not wanted.endswith(f".[{index}]")
        ):
            return found, index
    return [], None


def _packed_weights(
    contents: Contents, selection: Selection, source: str, options: Options, session: Session
) -> dict[str, Weight]:
    """By the name of their codes."""
    weights = weights_of(contents, selection, source, dialect=options.dialect, session=session).weights
    return {weight.source_name: weight for weight in weights if weight.scheme and not weight.unreadable}


def _find(
    contents: Contents, wanted: str, source: str, options: Options, session: Session
) -> tuple[Children, str | None, dict[str, Weight]]:
    """By the names that a conversion would give, and failing that by whole paths. Also gives the packed weights."""
    names: dict[str, None] = {}
    for key, everything, ema in ((options.key, options.all, options.ema), (None, True, False)):
        selection = select(contents, key, everything, ema)
        packed = _packed_weights(contents, selection, source, options, session)
        # Codes with a name of their own, such as `qweight`, are listed too, as they are stored.
        decoded = [(weight.name, weight.values) for weight in packed.values() if weight.stored_name]
        tensors = [*selection.tensors, *decoded]
        found, index = _matches(tensors, wanted)
        if found:
            return found, index, {weight.name: weight for weight in packed.values()}
        names |= dict.fromkeys(name for name, _ in tensors)
    plain = split[1] if (split := _SLICED.fullmatch(wanted)) else wanted
    near = [name for name in names if plain in name][:5] or difflib.get_close_matches(plain, list(names)[:20_000], 5, 0)
    raise TensorError(
        f"no tensor matches '{wanted}'; " + (f"the nearest names are {listed(near)}" if near else "it holds no tensors")
    )


def _parse_index(text: str, rank: int) -> list[Any]:
    parts: list[Any] = []
    try:
        for part in map(str.strip, text.rstrip(", ").split(",")):
            bounds = [] if part == "..." else [int(bound) if bound.strip() else None for bound in part.split(":")]
            if bounds == [None] or len(bounds) > 3 or any((step or 1) < 0 or step == 0 for step in bounds[2:]):
                raise ValueError
            parts.append(... if not bounds else bounds[0] if len(bounds) == 1 else slice(*bounds))
    except ValueError:
        raise UsageError(f"[{text}] is no slice; write numbers, start:stop:step with a positive step, or ...") from None
    at = parts.index(...) if ... in parts else len(parts)
    given = parts[:at] + parts[at + 1 :]
    if len(given) > rank or ... in given:
        raise TensorError(f"[{text}] has more indices than its {rank} axes")
    return given[:at] + [slice(None)] * (rank - len(given)) + given[at:]


def sliced(tensor: TensorStorage, text: str) -> TensorStorage:
    tensor, offset, axes = unpacked(tensor), 0, []
    for index, size, stride in zip(
        _parse_index(text, len(tensor.shape)), tensor.shape, dense_strides(tensor.shape), strict=True
    ):
        try:
            taken = range(size)[index]
        except IndexError:
            raise TensorError(
                f"index {index} is outside an axis of {size}; its shape is {list(tensor.shape)}"
            ) from None
        offset += stride * (taken if isinstance(taken, int) else taken.start)
        if isinstance(taken, range):
            axes.append((len(taken), stride * taken.step))
    sizes, strides = zip(*axes or [(1, 1)], strict=True)
    return replace(
        tensor, shape=sizes if axes else (), source=View(tensor.source, tensor.dtype, offset, sizes, strides)
    )


def _describe(tensor: TensorStorage) -> Iterator[str]:
    saved = tensor.saved
    strides = dense_strides(tensor.shape) if saved.strides is None else saved.strides
    placed = "" if "sparse" in saved.flags else f"  strides {list(strides)}  storage offset {saved.offset}"
    yield f"sizes {list(tensor.shape)}{placed}"
    flags = ", ".join((*saved.flags, *["quantized"] * tensor.dtype.is_quantized)) or "none"
    dtype = saved.dtype or tensor.dtype.torch_name or tensor.dtype.name
    yield f"dtype {dtype}  device {saved.device}  layout {saved.layout}  flags {flags}"


def _describe_packed(weight: Weight, scheme: Scheme, codes: TensorStorage) -> Iterator[str]:
    if scheme.obstacle:
        yield from _describe(codes)
        yield f"these are codes, not the weight's values: {scheme.obstacle}"
        return
    yield f"sizes {list(weight.shape)}  decoded from {scheme.kind.value}"
    beside = listed((companion.name for companion in weight.companions), 8) or "nothing else"
    yield f"stored as {codes.dtype} {list(codes.shape)}, with {beside}"


def lines(source: str, wanted: str, options: Options, session: Session) -> Iterator[str]:
    with blame(source):
        found, index, packed = _find(inputs.open_contents(source, session), wanted, source, options, session)
        session.check_growth(sum(getattr(tensor, "nbytes", 0) for _, tensor in found))
        for position, (name, tensor) in enumerate(found):
            with blame(tensor=name):
                if not isinstance(tensor, TensorStorage):
                    raise InputError(tensor.cause)
                weight = packed.get(name)
                tensor = weight.values if weight else tensor
                part = tensor if index is None else sliced(tensor, index)
                text = tensor_text(part)
                yield from [""] * bool(position)
                yield name if index is None else f"{name}[{index}], of sizes {list(part.shape)}"
                yield from text.split("\n")
                if weight and weight.scheme and weight.stored:
                    yield from _describe_packed(weight, weight.scheme, weight.stored)
                else:
                    yield from _describe(tensor)
                yield from statistics.lines(part)
        if index is None:
            session.finish_checks()
