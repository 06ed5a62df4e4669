"""The ways in which --fit may store each weight.

They are what each of several `--type`s would make of it, so type rules, the target's floors and the fallbacks for
odd shapes hold as they do anywhere else.
"""

from typing import NamedTuple

from convert.mixes import REQUESTS, TypeRequest
from convert.precision.choice import choose_encodings
from convert.precision.chooser import Chooser
from convert.precision.planned import Planned
from convert.targets.sdcpp import StableDiffusionCpp
from convert.targets.target import Target
from convert.weights import Weight, source_bytes
from readers.tensors.dtypes import DType
from writers.encodings.known import ENCODINGS
from writers.formats.format import Format


class Offers(NamedTuple):
    """`is_free` says that the weight may be quantized, and that no rule has fixed how."""

    ways: list[Planned]
    is_free: bool = False

    def of_at_least(self, bits: float) -> "Offers":
        """As far as there are such. A copy loses nothing, however narrow it is."""
        wide = [way for way in self.ways if way.is_exact or not way.encoding or way.encoding.bits_per_weight >= bits]
        return self._replace(ways=wide or self.ways)


def quantized_types(format: Format) -> list[TypeRequest]:
    """Smallest first, and at one size the rotated first."""
    held = (encoding for encoding in ENCODINGS if encoding.for_fit and encoding.is_held_by(format))
    return [REQUESTS[each.name] for each in sorted(held, key=lambda each: (each.bits_per_weight, not each.is_rotated))]


def _is_read_by(target: Target, request: TypeRequest) -> bool:
    """Of ComfyUI's layers, stable-diffusion.cpp reads only those of 8 bits."""
    is_narrow_layer = request.encoding.scheme and request.encoding.bits_per_weight < 8
    return not (is_narrow_layer and isinstance(target, StableDiffusionCpp))


def stored_bytes(planned: Planned) -> int:
    weight = planned.weight
    if planned.encoding:
        return sum(tensor.nbytes for tensor in planned.encoding.encode(weight.values))
    return (weight.stored or weight.values).nbytes + sum(companion.tensor.nbytes for companion in weight.companions)


def _may_stay(kept: Planned) -> bool:
    """ComfyUI-GGUF cannot use BF16 everywhere, so a copy of that is offered only where `--type bf16` makes one."""
    weight = kept.weight
    return kept.is_exact and (weight.was_packed or weight.source_type not in (DType.BF16, DType.F32, DType.F64))


def _offers(quantized: list[Planned], sixteen_bits: Planned, kept: Planned) -> Offers:
    weight, usual = kept.weight, quantized[0]
    if len(weight.shape) < 2 or not weight.values.count:
        return Offers([min(usual, kept, key=stored_bytes)])
    ways = {way.encoding: way for way in (*quantized, sixteen_bits, *filter(_may_stay, [kept]))}
    if REQUESTS["int8_convrot"].encoding in ways:  # it rounds activations better too, which a sample would not show
        ways.pop(REQUESTS["int8"].encoding, None)
    sizes = {encoding: stored_bytes(way) for encoding, way in ways.items()}
    is_free = len(ways) > 1 and min(sizes.values()) < 2 * weight.values.count
    most = max(min(source_bytes(weight), sizes[sixteen_bits.encoding]), min(sizes.values()))
    exact = [way for encoding, way in ways.items() if way.is_exact and (weight.was_packed or sizes[encoding] <= most)]
    if exact:  # nothing is gained by as many bytes as that takes
        most = min(most, sizes[exact[-1].encoding] - 1)
    allowed = [way for encoding, way in ways.items() if not way.is_exact and sizes[encoding] <= most] + exact[-1:]
    return Offers(allowed if is_free else [way._replace(reason=usual.reason) for way in allowed], is_free)


def offers_for(chooser: Chooser) -> dict[Weight, Offers]:
    format, target = chooser.format, chooser.target

    def plan_with(request: TypeRequest | None) -> dict[Weight, Planned]:
        chosen = choose_encodings(chooser.asking(type=request))
        return {each.weight: each for each in chosen.planned}

    quantized = [plan_with(request) for request in quantized_types(format) if _is_read_by(target, request)]
    kept, f16 = plan_with(None), plan_with(REQUESTS["f16"])
    bf16 = plan_with(REQUESTS["bf16"]) if any(weight.source_type is DType.BF16 for weight in kept) else f16
    # Beside quantized layers, scaled fp8 in an older dialect has to be put in theirs.
    older = [weight for weight in kept if weight.scheme and weight.scheme.as_comfy and not weight.scheme.is_standard]
    if older and REQUESTS["fp8"].encoding.is_held_by(format):
        restated = plan_with(REQUESTS["fp8"])
        kept |= {weight: restated[weight] for weight in older}
    return {
        weight: _offers(
            [plan[weight] for plan in quantized],
            (bf16 if weight.source_type is DType.BF16 else f16)[weight],
            kept[weight],
        )
        for weight in kept
        if not weight.is_marker
    }
