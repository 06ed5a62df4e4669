"""From planned weights to the output's tensors, in order, and their shards."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from convert.precision.choice import held_by
from convert.precision.planned import Planned
from convert.reasons import GOES_ALONG, Reason
from convert.weights import Companion, Origin, Weight
from readers.errors import blame
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from writers.encodings.decoding import is_decoded
from writers.encodings.encode import KERNEL_VALUES
from writers.encodings.known import encoding_of
from writers.formats.format import Format


class Entry(NamedTuple):
    """One tensor of the output, computed as it is read. It is a planned weight's own, or that of its `companion`."""

    tensor: TensorStorage
    planned: Planned
    reason: Reason
    companion: Companion | None = None

    @property
    def is_own(self) -> bool:
        """Whether it has the weight's values or codes, and not its scales."""
        return self.companion is None and self.tensor.name in (
            self.planned.weight.name,
            self.planned.weight.stored_name,
        )

    @property
    def origin(self) -> Origin:
        return self.companion.origin if self.companion else self.planned.weight.origins[0]

    @property
    def source_name(self) -> str:
        return self.origin.name if self.companion else self.planned.weight.source_name

    @property
    def source_type(self) -> DType:
        return self.origin.dtype if self.companion else self.planned.weight.source_type


def _named(tensor: TensorStorage, name: str) -> TensorStorage:
    return tensor if tensor.name == name else replace(tensor, name=name)


def _entries_of(planned: Planned, format: Format | None, compiled: bool) -> Iterator[Entry]:
    weight = planned.weight
    if planned.encoding:
        own, *scales = planned.encoding.encode(_named(weight.values, weight.name), compiled, planned.guide)
        yield Entry(own, planned, planned.reason)
        yield from (Entry(tensor, planned, GOES_ALONG) for tensor in scales)
    elif weight.stored is None:
        yield Entry(_named(weight.values, weight.name), planned, planned.reason)
    else:
        yield Entry(_named(weight.stored, weight.stored_name or weight.name), planned, planned.reason)
        for companion in weight.companions:
            tensor, reason = _named(companion.tensor, companion.name), GOES_ALONG
            if format and not format.holds(tensor.dtype):
                with blame(weight.path, companion.origin.name):
                    wider, reason = held_by(format, tensor.dtype, reason)
                (tensor,) = encoding_of(wider).encode(tensor, compiled)
            yield Entry(tensor, planned, reason, companion)


def _in_order(planned: Sequence[Planned], format: Format | None, compiled: bool) -> list[Entry]:
    """The weights keep their order, and each companion goes back to where the input had it among them."""
    entries: list[Entry] = []
    run: list[Entry] = []  # of weights that are still in the order of one input
    previous: Origin | None = None
    for each in planned:
        origin = each.weight.origins[0]
        if previous and (origin.path != previous.path or origin.position < previous.position):
            entries += sorted(run, key=lambda entry: entry.origin.position)
            run = []
        run += _entries_of(each, format, compiled)
        previous = origin
    return entries + sorted(run, key=lambda entry: entry.origin.position)


def _is_as_it_is(planned: Planned) -> bool:
    values = planned.weight.values
    return planned.encoding is not None and planned.encoding.dtype is values.dtype and not is_decoded(values)


def lay_out(planned: Sequence[Planned], format: Format) -> list[Entry]:
    converted = (each for each in planned if each.encoding and not _is_as_it_is(each))
    kernels_pay = sum(each.weight.values.count for each in converted) >= KERNEL_VALUES
    return _in_order(planned, format, kernels_pay)


def entries_as_stored(weights: Sequence[Weight]) -> list[Entry]:
    """With nothing re-typed: a weight's codes and scales, or else the values that a pass gave it."""
    return _in_order([Planned(weight, None, Reason("kept")) for weight in weights], None, False)


def as_stored(weights: Sequence[Weight]) -> list[TensorStorage]:
    return [entry.tensor for entry in entries_as_stored(weights)]


def shards(entries: Sequence[Entry], most_bytes: int | None) -> list[list[TensorStorage]]:
    """Of at most `most_bytes` each, unless one weight is larger. All of a weight's tensors share a shard."""
    if most_bytes is None:
        return [[entry.tensor for entry in entries]]
    sizes: Counter[Weight] = Counter()
    for entry in entries:
        sizes[entry.planned.weight] += entry.tensor.nbytes
    found: list[list[TensorStorage]] = [[]]
    homes: dict[Weight, list[TensorStorage]] = {}
    filled = 0
    for weight, nbytes in sizes.items():
        if filled and filled + nbytes > most_bytes:
            found.append([])
            filled = 0
        homes[weight] = found[-1]
        filled += nbytes
    for entry in entries:
        homes[entry.planned.weight].append(entry.tensor)
    return found
