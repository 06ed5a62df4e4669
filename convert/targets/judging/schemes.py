"""Which of the ways to store a weight with scales each loader applies. It misreads all others without a word."""

from collections.abc import Callable, Iterable, Iterator

from convert.targets.judging.verdict import Finding, no, unknown
from convert.weights import Weight
from readers.schemes.arrays.rotation import USUAL_RUN
from readers.schemes.markers import LEAF, MARKERS
from readers.schemes.scheme import Kind
from readers.text import listed

_COMFYUI = {*MARKERS, Kind.LEGACY_FP8}
_NOT_IN_EVERY_COMFYUI = {Kind.W4A8, Kind.UNKNOWN}


def is_read_by_sdcpp(weight: Weight) -> bool:
    """From safetensors: ComfyUI's int8, with a marker tensor that spells everything out."""
    scheme = weight.scheme
    if scheme is None or scheme.kind not in (Kind.INT8, Kind.INT8_CONVROT):
        return False
    return scheme.is_standard and scheme.rotation in (0, USUAL_RUN)


def is_read_by_comfyui(weight: Weight) -> bool:
    """From safetensors: its own schemes. One that has its marker and that we do not know may be a later one."""
    if weight.scheme is None or weight.scheme.kind is Kind.UNKNOWN:
        return weight.is_marker or any(companion.name.endswith(LEAF) for companion in weight.companions)
    has_correction = any(companion.name.endswith("weight_correction") for companion in weight.companions)
    is_convolution = len(weight.shape) > 3
    return weight.scheme.kind in _COMFYUI and not has_correction and not is_convolution


def about_scales(weights: Iterable[Weight], is_read: Callable[[Weight], bool], target: str) -> Iterator[Finding]:
    packed = [weight for weight in weights if weight.was_packed]
    if names := [weight.name for weight in packed if not is_read(weight)]:
        yield no(f"it does not apply the scales of {listed(names, 2)}; --target {target} multiplies them in")
    if kinds := {
        weight.scheme.kind.value for weight in packed if weight.scheme and weight.scheme.kind in _NOT_IN_EVERY_COMFYUI
    }:
        yield unknown(f"only versions later than 0.29 may have its kind of layers ({listed(sorted(kinds))})")
