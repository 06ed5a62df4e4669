"""The card memory that a planned file needs, to be loaded whole and run."""

from collections import Counter
from typing import NamedTuple

from convert.models.inventory import components_of
from convert.models.parts import DIFFUSION
from convert.planning.plan import Plan
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from writers.formats.gguf_file import GGUF

MIB, GIB = 1 << 20, 1 << 30
LEAST_WORKING_BYTES = int(0.8 * GIB)  # ComfyUI's
# The most that ComfyUI keeps for other programs, which is on Windows, and an allowance for the driver's own.
SET_ASIDE_BYTES = (700 + 300) * MIB
USUAL_CARDS = (4, 6, 8, 10, 12, 16, 20, 24, 32, 48, 80, 96)  # in GiB


class Room(NamedTuple):
    """Bytes of a card. `task` is what the `working` ones are for."""

    weights: int
    working: int
    task: str

    @property
    def nbytes(self) -> int:
        return self.weights + self.working + SET_ASIDE_BYTES

    def free_on(self, card_bytes: int) -> int:
        """What a card has left for the weights."""
        return max(0, card_bytes - self.working - SET_ASIDE_BYTES)

    @property
    def usual_card(self) -> int | None:
        """The smallest that has this room, in GB as on its box."""
        return next((size for size in USUAL_CARDS if self.nbytes <= size * GIB), None)


def _in_comfyui(tensor: TensorStorage, plan: Plan) -> int:
    """It narrows a safetensors file's wide weights as it loads them."""
    is_narrowed = plan.format is not GGUF and tensor.dtype in (DType.F32, DType.F64) and tensor.name.endswith("weight")
    return 2 * tensor.count if is_narrowed else tensor.nbytes


def _weights(plan: Plan, for_sdcpp: bool) -> int:
    """ComfyUI has one component on the card at a time, and stable-diffusion.cpp the whole file."""
    tensors = [entry.tensor for entry in plan.entries]
    if for_sdcpp or plan.model is None:
        return sum(tensor.nbytes for tensor in tensors)
    by_part = Counter[str | None]()
    for tensor in tensors:
        by_part[plan.model.part_of(tensor.name)[0]] += _in_comfyui(tensor, plan)
    return by_part[DIFFUSION] or sum(by_part.values())


def room_on_card(plan: Plan, for_sdcpp: bool = False) -> Room | None:
    """None for a model that is not recognised."""
    if plan.model is None:
        return None
    weights = [entry.planned.weight for entry in plan.entries]
    main, *_ = components_of(plan.model, {weight.name: weight.shape for weight in weights})
    if main.part == DIFFUSION and (family := main.family):
        width, _ = family.anatomy.size(main.census) if family.anatomy else (0, 0)
        use = next(each for each in family.memory if each.only_width in (None, width))
        working, task = use.nbytes(width), str(use)
    else:  # an encoder's table is unpacked whole, to 16 bits
        working, task = 2 * max(weight.values.count for weight in weights), "its work"
    return Room(_weights(plan, for_sdcpp), max(working, LEAST_WORKING_BYTES), task)
