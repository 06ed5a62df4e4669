"""`convert show`: finding tensors by name or glob, slicing them, and describing each."""

import difflib
import fnmatch
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from convert.options import Options
from convert.planning import inputs
from convert.planning.checkpoint import weights_of
from convert.planning.selection import select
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
    """The tensors that `wanted` means, and its slice. A name goes before a glob, and as typed before sliced."""
    readings: list[tuple[Callable[[str, str], bool], str, str | None]]
    readings = [(operator.eq, wanted, None), (fnmatch.fnmatchcase, wanted, None)]
    if split := _SLICED.fullmatch(wanted):
        name, index = split.groups()
        readings.insert(1, (operator.eq, name, index))
        is_character_class = name.endswith(".") and ":" not in index and "," not in index
        if not is_character_class:
            readings.insert(2, (fnmatch.fnmatchcase, name, index))
    for is_match, pattern, index in readings:
        if found := [(name, tensor) for name, tensor in tensors if is_match(name, pattern)]:
            return found, index
    return [], None


def _find(
    contents: Contents, wanted: str, source: str, options: Options, session: Session
) -> tuple[Children, str | None, dict[str, Weight]]:
    """The tensors, their slice and the packed weights: by the names that a conversion gives, or by whole paths."""
    names: dict[str, None] = {}
    for key, everything, ema in ((options.key, options.all, options.ema), (None, True, False)):
        selection = select(contents, key, everything, ema)
        weights = weights_of(contents, selection, source, dialect=options.dialect, session=session).weights
        packed = {weight.source_name: weight for weight in weights if weight.scheme and not weight.unreadable}
        # Codes with a name of their own, such as `qweight`, are listed too, as they are stored.
        decoded = [(weight.name, weight.values) for weight in packed.values() if weight.stored_name]
        tensors = [*selection.tensors, *decoded]
        found, index = _matches(tensors, wanted)
        if found:
            return found, index, {weight.name: weight for weight in packed.values()}
        names |= dict.fromkeys(name for name, _ in tensors)
    plain = split[1] if (split := _SLICED.fullmatch(wanted)) else wanted
    near = [name for name in names if plain in name][:5] or difflib.get_close_matches(plain, list(names)[:20_000], 5, 0)
    hint = f"the nearest names are {listed(near)}" if near else "it holds no tensors"
    raise TensorError(f"no tensor matches '{wanted}'; {hint}")


def _one_index(text: str) -> Any:
    """A number, a slice or `...`. Raises `ValueError` for anything else."""
    if text == "...":
        return ...
    if ":" not in text:
        return int(text)
    start, stop, *steps = (int(bound) if bound.strip() else None for bound in text.split(":"))
    if len(steps) > 1 or any(step is not None and step < 1 for step in steps):
        raise ValueError
    return slice(start, stop, *steps)


def _parse_index(text: str, rank: int) -> list[Any]:
    try:
        parts = [_one_index(part.strip()) for part in text.rstrip(", ").split(",")]
    except ValueError:
        raise UsageError(f"[{text}] is no slice; write numbers, start:stop:step with a positive step, or ...") from None
    at = parts.index(...) if ... in parts else len(parts)
    given = parts[:at] + parts[at + 1 :]
    if len(given) > rank or ... in given:
        raise TensorError(f"[{text}] has more indices than its {rank} axes")
    return given[:at] + [slice(None)] * (rank - len(given)) + given[at:]


def sliced(tensor: TensorStorage, text: str) -> TensorStorage:
    tensor, offset, axes = unpacked(tensor), 0, []
    indices = _parse_index(text, len(tensor.shape))
    for index, size, stride in zip(indices, tensor.shape, dense_strides(tensor.shape), strict=True):
        try:
            taken = range(size)[index]
        except IndexError:
            cause = f"index {index} is outside an axis of {size}; its shape is {list(tensor.shape)}"
            raise TensorError(cause) from None
        offset += stride * (taken if isinstance(taken, int) else taken.start)
        if isinstance(taken, range):
            axes.append((len(taken), stride * taken.step))
    sizes, strides = zip(*axes or [(1, 1)], strict=True)
    view = View(tensor.source, tensor.dtype, offset, sizes, strides)
    return replace(tensor, shape=sizes if axes else (), source=view)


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
                if position:
                    yield ""
                yield name if index is None else f"{name}[{index}], of sizes {list(part.shape)}"
                yield from text.split("\n")
                if weight and weight.scheme and weight.stored:
                    yield from _describe_packed(weight, weight.scheme, weight.stored)
                else:
                    yield from _describe(tensor)
                yield from statistics.lines(part)
        if index is None:
            session.finish_checks()
