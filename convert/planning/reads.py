"""Which of the inputs' tensors a plan reads, and in which order."""

from collections import deque
from collections.abc import Iterable, Iterator

from convert.planning.plan import Plan
from readers.tensors.tensor import TensorStorage

_PARTS_OF_ONE_TENSOR = 8  # a tensor that is split is read once, by outputs that lie this close together


def _inputs(plan: Plan) -> Iterator[TensorStorage]:
    latest: deque[int] = deque(maxlen=_PARTS_OF_ONE_TENSOR)
    for entry in plan.entries:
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


def inputs_of(plans: Iterable[Plan]) -> list[TensorStorage]:
    """In the order in which the outputs' tensors are written, or compared."""
    return [tensor for plan in plans for tensor in _inputs(plan)]
