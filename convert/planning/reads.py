"""Which of the inputs' tensors a plan reads, and in which order."""

from collections import deque
from collections.abc import Iterable, Iterator

from convert.planning.plan import Plan
from readers.blobs.session import Session
from readers.blobs.spill import Room
from readers.tensors.foresight import foresee
from readers.tensors.room import room_for
from readers.tensors.tensor import TensorStorage
from writers.formats.layout import Layout

_PARTS_OF_ONE_TENSOR = 8  # a tensor that is split is read once, by outputs that lie this close together


def _inputs(plan: Plan, names: Iterable[str]) -> Iterator[TensorStorage]:
    entries = {entry.tensor.name: entry for entry in plan.entries}
    latest: deque[int] = deque(maxlen=_PARTS_OF_ONE_TENSOR)
    for entry in map(entries.__getitem__, names):
        weight = entry.planned.weight
        if entry.companion:
            origins = [entry.companion.origin]
        elif entry.planned.is_copied:
            origins = list(weight.origins)
        else:  # its first values need its scales
            origins = [*(companion.origin for companion in weight.companions), *weight.origins]
        for tensor in (origin.tensor for origin in origins):
            if tensor and id(tensor) not in latest:
                latest.append(id(tensor))
                yield tensor


def foresee_writing(plan: Plan, layouts: Iterable[Layout], session: Session) -> None:
    foresee(_inputs(plan, (tensor.name for layout in layouts for tensor, _ in layout.placed)), session)


def foresee_comparing(plan: Plan, session: Session) -> None:
    foresee(_inputs(plan, (entry.tensor.name for entry in plan.entries)), session)


def temporary_room(plans: Iterable[Plan], session: Session) -> Room:
    """What carrying them out will add to the session's spill file."""
    tensors = (tensor for plan in plans for tensor in _inputs(plan, (entry.tensor.name for entry in plan.entries)))
    return room_for(tensors, session.spill)
