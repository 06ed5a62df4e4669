"""Which of the inputs' tensors a job reads, and in which order."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from convert.planning.layout import Entry
from readers.tensors.tensor import TensorStorage

_PARTS_OF_ONE_TENSOR = 8  # a tensor that is split is read once, by outputs that lie this close together
_IN_FLIGHT_BYTES = 1 << 25  # the threads' chunks


def _inputs(entry: Entry) -> Iterator[TensorStorage]:
    weight = entry.planned.weight
    if entry.companion:
        origins = [entry.companion.origin]
    elif entry.planned.is_copied:
        origins = list(weight.origins)
    else:  # its first values need its scales
        origins = [*(companion.origin for companion in weight.companions), *weight.origins]
    return (origin.tensor for origin in origins if origin.tensor)


def inputs_of(entries: Iterable[Entry]) -> Iterator[TensorStorage]:
    """For entries that are written, or compared, in this order."""
    latest: deque[TensorStorage] = deque(maxlen=_PARTS_OF_ONE_TENSOR)
    for tensor in (tensor for entry in entries for tensor in _inputs(entry)):
        if tensor not in latest:
            latest.append(tensor)
            yield tensor


@dataclass(eq=False)
class _Turn:
    """Tensors of the inputs that some output fuses, or else just one; and all that is made of them."""

    names: set[tuple[str, str]] = field(default_factory=set)
    entries: list[Entry] = field(default_factory=list)

    @property
    def inputs(self) -> list[TensorStorage]:
        return list(dict.fromkeys(inputs_of(self.entries)))

    def costly_bytes(self, is_remote: bool) -> int:
        """The system keeps what was just read from a disk."""
        is_merged = any(entry.planned.weight.has_lora for entry in self.entries)
        return sum(is_remote * tensor.nbytes + is_merged * 4 * tensor.count for tensor in self.inputs)


def _turns(entries: Sequence[Entry]) -> list[_Turn]:
    names_of = [{(origin.path, origin.name) for origin in entry.planned.weight.origins} for entry in entries]
    turn_of: dict[tuple[str, str], _Turn] = {}
    for names in names_of:
        joined = _Turn(names.union(*(turn_of[name].names for name in names & turn_of.keys())))
        turn_of |= dict.fromkeys(joined.names, joined)
    for entry, names in zip(entries, names_of, strict=True):
        turn_of[min(names)].entries.append(entry)
    return list(dict.fromkeys(turn_of.values()))


@dataclass(frozen=True)
class Schedule:
    """Several outputs are written in step, a weight at a time, so that they share one read of it."""

    inputs: list[TensorStorage]
    turns: dict[TensorStorage, int] = field(default_factory=dict)  # for the outputs' tensors
    kept_bytes: int = 0  # the room that a weight needs until its turn is over


def schedule_of(outputs: Sequence[Sequence[Entry]], is_remote: bool) -> Schedule:
    entries = [entry for each in outputs for entry in each]
    if len(outputs) < 2:
        return Schedule(list(inputs_of(entries)))
    turns = _turns(entries)
    numbers = {entry.tensor: number for number, turn in enumerate(turns) for entry in turn.entries}
    most = max(turn.costly_bytes(is_remote) for turn in turns)
    return Schedule([tensor for turn in turns for tensor in turn.inputs], numbers, most and 2 * most + _IN_FLIGHT_BYTES)
