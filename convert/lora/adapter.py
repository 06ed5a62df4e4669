"""A LoRA file as patches: for each tensor of a model, what is to be done to it."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from convert.lora.config import PeftConfig
from convert.lora.keys import Slot, address_of, is_pefts, module_and_slot, spare_keys
from convert.models.families import LORAS
from convert.models.family import Family, LoraSign, most_particular
from convert.weights import Weight
from readers.errors import InputError, TensorError, blame
from readers.tensors.tensor import Shape, TensorStorage
from readers.tensors.values import values


class PatchKind(Enum):
    LORA = "LoRA"
    LOHA = "LoHa"
    LOKR = "LoKr"
    DIFFERENCE = "difference"
    REPLACEMENT = "replacement"


@dataclass(frozen=True, eq=False)
class Patch:
    """Adds `scale` times what its tensors multiply to, to a module's weight or bias."""

    module: str
    kind: PatchKind
    tensors: Mapping[Slot, Weight]
    scale: float = 1.0
    is_bias: bool = False
    is_transposed: bool = False  # for a weight that is stored [inputs, outputs], as a table or GPT-2's are
    padding: int = 0  # columns of zeros after its own

    def __getitem__(self, slot: Slot) -> TensorStorage:
        return self.tensors[slot].values

    def __contains__(self, slot: Slot) -> bool:
        return slot in self.tensors

    def check(self) -> None:
        """Raises `InputError` if a tensor is missing, or does not go with the others."""
        with blame(tensor=self.module):
            _shape(self)

    @property
    def keys(self) -> list[str]:
        return [weight.name for weight in self.tensors.values()]

    @property
    def is_of_a_table(self) -> bool:
        return any(slot in key for key in self.keys for slot in _OF_A_TABLE)

    @property
    def rank(self) -> int | None:
        """The inner size of its factors; none where nothing is factored."""
        slot = next((slot for slot in _RANKS if slot in self), None)
        return self[slot].shape[0] if slot and self[slot].shape else None

    @property
    def shape(self) -> Shape:
        """Rows and columns of what it adds."""
        with blame(tensor=self.module):
            rows, columns = _shape(self)[:: -1 if self.is_transposed else 1]
        return rows, columns + self.padding


@dataclass(frozen=True)
class Adapter:
    """All of one LoRA file."""

    patches: Sequence[Patch]
    unknown_keys: Sequence[str]
    config: PeftConfig | None
    spare_keys: Collection[str] = ()  # those of the unknown ones that PEFT itself does not run with

    @property
    def stray_keys(self) -> list[str]:
        return [key for key in self.unknown_keys if key not in self.spare_keys]

    @property
    def is_pefts(self) -> bool:
        return any(is_pefts(patch.module) for patch in self.patches)

    @functools.cached_property
    def _input_sizes(self) -> dict[str, int]:
        """For each of the diffusion model's modules, by its path with underscores for dots."""
        addresses = {patch: address_of(patch.module) for patch in self.patches if not patch.is_bias}
        return {each.path.replace(".", "_"): patch.shape[1] for patch, each in addresses.items() if not each.encoders}

    def _shows(self, sign: LoraSign) -> bool:
        sizes = {size for path, size in self._input_sizes.items() if re.search(sign.pattern, path)}
        is_present = not sizes.isdisjoint(sign.inputs) if sign.inputs else bool(sizes)
        return is_present and sizes.isdisjoint(sign.unless)

    @functools.cached_property
    def bases(self) -> list[Family]:
        """The family that it was trained on, as far as its configuration, names and sizes tell. Seldom several."""
        base_name = self.config.base_name if self.config else None
        named = [family for family, loras in LORAS.items() if loras.diffusers_class == base_name]
        shown = [family for family in named or LORAS if any(map(self._shows, LORAS[family].signs))]
        most_general = [family for family in named if family.look_alikes.isdisjoint(named)]
        return most_particular(shown) or most_general

    @property
    def likely_base(self) -> str | None:
        """What it seems to be for, in words."""
        if self.bases:
            return self.bases[0].name
        if self.config and self.config.base_name:
            return self.config.base_name
        is_for_encoders = self.patches and all(address_of(patch.module).encoders for patch in self.patches)
        return "a text encoder" if is_for_encoders else None


_RANKS = (Slot.DOWN, Slot.HADA_1_B, Slot.KRON_2_B, Slot.KRON_1_B)
_OF_A_TABLE = {Slot.TABLE_DOWN: Slot.DOWN, Slot.TABLE_UP: Slot.UP}
_SLOTS = {
    PatchKind.LORA: (Slot.DOWN, Slot.UP, Slot.CORE),
    PatchKind.LOHA: (Slot.HADA_1_A, Slot.HADA_1_B, Slot.HADA_1_CORE, Slot.HADA_2_A, Slot.HADA_2_B, Slot.HADA_2_CORE),
    PatchKind.LOKR: (
        Slot.KRON_1,
        Slot.KRON_1_A,
        Slot.KRON_1_B,
        Slot.KRON_2,
        Slot.KRON_2_A,
        Slot.KRON_2_B,
        Slot.KRON_2_CORE,
    ),
}


def _matrix_shape(tensor: TensorStorage) -> tuple[int, int]:
    """Its shape, with every axis after the first as one."""
    return tensor.shape[0] if tensor.shape else 1, math.prod(tensor.shape[1:])


def _product_shape(patch: Patch, left: Slot, right: Slot, core: Slot | None = None) -> tuple[int, int]:
    if left not in patch or right not in patch:
        raise InputError(f"it lacks {left if left not in patch else right}; the LoRA is incomplete, so get it again")
    rows, inner = _matrix_shape(patch[left])
    depth, columns = _matrix_shape(patch[right])
    expected: Shape = (depth,)
    if core and core in patch:
        if core is not Slot.CORE:  # LyCORIS then stores its left factor the other way round
            rows, inner = inner, rows
        expected, columns = (inner, depth), columns * math.prod(patch[core].shape[2:])
    found = patch[core].shape[:2] if core and core in patch else (inner,)
    if found != expected or not depth:
        raise InputError(f"{left} and {right} have different ranks; the LoRA is damaged, so get it again")
    return rows, columns


def _kronecker_shape(patch: Patch, whole: Slot, left: Slot, right: Slot, core: Slot | None = None) -> tuple[int, int]:
    return _matrix_shape(patch[whole]) if whole in patch else _product_shape(patch, left, right, core)


def _shape(patch: Patch) -> tuple[int, int]:
    if patch.kind is PatchKind.LORA:
        return _product_shape(patch, Slot.UP, Slot.DOWN, Slot.CORE)
    if patch.kind is PatchKind.LOHA:
        first = _product_shape(patch, Slot.HADA_1_A, Slot.HADA_1_B, Slot.HADA_1_CORE)
        if first != _product_shape(patch, Slot.HADA_2_A, Slot.HADA_2_B, Slot.HADA_2_CORE):
            raise InputError("its two products have different shapes; the LoRA is damaged, so get it again")
        return first
    if patch.kind is PatchKind.LOKR:
        outer = _kronecker_shape(patch, Slot.KRON_1, Slot.KRON_1_A, Slot.KRON_1_B)
        inner = _kronecker_shape(patch, Slot.KRON_2, Slot.KRON_2_A, Slot.KRON_2_B, Slot.KRON_2_CORE)
        return outer[0] * inner[0], outer[1] * inner[1]
    (only,) = patch.tensors.values()
    return _matrix_shape(only.values)


def _scalar(weight: Weight) -> float:
    number = float(values(weight.values)[0]) if weight.values.count == 1 else math.nan
    if not math.isfinite(number):
        raise InputError("it is not one finite number; the LoRA is damaged, so get it again", tensor=weight.name)
    return number


def _factored(module: str, slots: Mapping[Slot, Weight], config: PeftConfig | None) -> Iterator[Patch]:
    is_table = not slots.keys().isdisjoint(_OF_A_TABLE)
    is_transposed = is_table or bool(config and config.is_transposed(module))
    slots = {_OF_A_TABLE.get(slot, slot): weight for slot, weight in slots.items()}
    for kind, own in _SLOTS.items():
        if not slots.keys().isdisjoint(own):
            tensors = {slot: x for slot, x in slots.items() if slot in (*own, Slot.MAGNITUDE, Slot.ALPHA, Slot.SCALE)}
            yield Patch(module, kind, tensors, is_transposed=is_transposed)


def _scale(patch: Patch, configured: Mapping[str, float]) -> float:
    if Slot.SCALE in patch:
        return _scalar(patch.tensors[Slot.SCALE])
    if Slot.ALPHA in patch:
        return _scalar(patch.tensors[Slot.ALPHA]) / patch.rank if patch.rank else 1.0
    return configured.get(patch.module, 1.0)


def _patches(
    module: str, slots: Mapping[Slot, Weight], factored: Sequence[Patch], scales: Mapping[str, float]
) -> Iterator[Patch]:
    """Replacements go first, since the other patches were trained on top of them."""
    if set(slots) == {Slot.SCALE}:  # no factor's scale, but that of one of Flux's norms
        yield Patch(f"{module}.scale", PatchKind.REPLACEMENT, {Slot.REPLACEMENT: slots[Slot.SCALE]})
    for slot in (Slot.REPLACEMENT, Slot.BIAS_REPLACEMENT):
        if slot in slots:
            is_bias = slot is Slot.BIAS_REPLACEMENT
            yield Patch(module, PatchKind.REPLACEMENT, {Slot.REPLACEMENT: slots[slot]}, is_bias=is_bias)
    for patch in factored:
        scale = _scale(patch, scales)
        yield replace(patch, scale=scale)
        if Slot.UP_BIAS in slots:
            yield Patch(module, PatchKind.DIFFERENCE, {Slot.DIFFERENCE: slots[Slot.UP_BIAS]}, scale, is_bias=True)
    for slot in (Slot.DIFFERENCE, Slot.BIAS_DIFFERENCE):
        if slot in slots:
            is_bias = slot is Slot.BIAS_DIFFERENCE
            yield Patch(module, PatchKind.DIFFERENCE, {Slot.DIFFERENCE: slots[slot]}, is_bias=is_bias)


def read_adapter(weights: Sequence[Weight], config: PeftConfig | None) -> Adapter:
    """Reads each alpha, and no other values."""
    modules: dict[str, dict[Slot, Weight]] = defaultdict(dict)
    spare = spare_keys({weight.name for weight in weights})
    for weight in weights:
        if weight.name not in spare and (found := module_and_slot(weight.name)):
            module, slot = found
            if (other := modules[module].setdefault(slot, weight)) is not weight:
                cause = f"{other.name} has the same place, so the file holds several adapters; save one alone"
                raise TensorError(cause, tensor=weight.name)
    factored = {module: list(_factored(module, slots, config)) for module, slots in modules.items()}
    scales = config.scales({module: own[0].rank for module, own in factored.items() if own}) if config else {}
    patches = [
        patch for module, slots in modules.items() for patch in _patches(module, slots, factored[module], scales)
    ]
    used = {key for patch in patches for key in patch.keys}
    return Adapter(patches, [weight.name for weight in weights if weight.name not in used], config, spare)


def is_one_whole_adapter(weights: Sequence[Weight]) -> bool:
    try:
        for patch in read_adapter(weights, None).patches:
            patch.check()
    except (InputError, TensorError):
        return False
    return True


def lacks_alpha(adapter: Adapter) -> bool:
    """PEFT keeps alpha only in its configuration, so without that a patch's strength is a guess."""
    factored = (patch for patch in adapter.patches if patch.rank and is_pefts(patch.module))
    return adapter.config is None and any(Slot.ALPHA not in patch for patch in factored)
