"""Which of the inputs' tensors a job reads, and in which order."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from convert.planning.layout import Entry
from readers.tensors.tensor import TensorStorage
from writers.workers import Times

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
    """Several outputs are written in step, a weight at a time, so that they share one read of it.

    One of them runs a weight ahead, at an even pace, so that a download goes on while the others are encoded.
    """

    inputs: list[TensorStorage]
    times: Times = field(default_factory=dict)  # for the outputs' tensors, in bytes of the inputs
    kept_bytes: int = 0  # the room that weights need until their turns are over


def _has_layers(entries: Sequence[Entry]) -> bool:
    return not all(entry.is_own for entry in entries)


def _tracks(outputs: Sequence[Sequence[Entry]]) -> dict[TensorStorage, int]:
    """Tracks advance side by side, so threads write different files, from bytes that the CPU's cache still has.

    The first leads. Quantized layers come last, as some read a whole weight before their first code. They share a
    track, as only so many scales are kept until their codes are written.
    """
    leader, *others = sorted(outputs, key=_has_layers)
    numbers = [len(outputs) if _has_layers(each) else number for number, each in enumerate(others, 1)]
    tracks = {entry.tensor: number for number, each in zip(numbers, others, strict=True) for entry in each}
    return tracks | {entry.tensor: 0 for entry in leader}


def _one_after_another(entries: Sequence[Entry], first: float, length: int) -> Times:
    total = sum(entry.tensor.count for entry in entries) or 1
    times = {}
    for entry in entries:
        last = first + length * entry.tensor.count / total
        times[entry.tensor] = first, last
        first = last
    return times


def schedule_of(outputs: Sequence[Sequence[Entry]], is_remote: bool) -> Schedule:
    entries = [entry for each in outputs for entry in each]
    if len(outputs) < 2:
        return Schedule(list(inputs_of(entries)))
    turns = _turns(entries)
    lead = max(turn.costly_bytes(is_remote) for turn in turns)
    tracks = _tracks(outputs)
    times: dict[TensorStorage, tuple[float, float]] = {}
    now = 0
    for turn in turns:
        length = max(turn.costly_bytes(is_remote), sum(tensor.nbytes for tensor in turn.inputs))
        for track in {tracks[entry.tensor] for entry in turn.entries}:
            own = [entry for entry in turn.entries if tracks[entry.tensor] == track]
            times |= _one_after_another(own, now - lead if track == 0 else now, length)
        now += length
    # The others' weight, the lead, and the rest of a weight that is read in a burst.
    kept_bytes = lead and 3 * lead + _IN_FLIGHT_BYTES
    return Schedule([tensor for turn in turns for tensor in turn.inputs], times, kept_bytes)
