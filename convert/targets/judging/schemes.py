"""Which of the ways to store a weight with scales each loader applies. It misreads all others without a word."""

from convert.weights import Weight
from readers.errors import InputError
from readers.json_text import parse_json
from readers.tensors.dtypes import FP8, DType
from readers.tensors.tensor import TensorStorage

_MARKER = "comfy_quant"
_MARKER_BYTES = 1 << 16  # stable-diffusion.cpp's limit
_SCALE, _OLD_SCALE = "weight_scale", "scale_weight"


def _companions(weight: Weight) -> dict[str, TensorStorage]:
    return {companion.name.rpartition(".")[2]: companion.tensor for companion in weight.companions}


def _declared_format(marker: TensorStorage | None) -> object:
    if marker is None or marker.dtype is not DType.U8 or marker.nbytes > _MARKER_BYTES:
        return None
    try:
        declared = parse_json(bytes(marker.read()), _MARKER)
    except InputError:
        return None
    return declared.get("format") if isinstance(declared, dict) else None


def is_read_by_sdcpp(weight: Weight) -> bool:
    """From safetensors: ComfyUI's int8, with a scale for each row."""
    companions = _companions(weight)
    if weight.source_type is not DType.I8 or _SCALE not in companions:
        return False
    has_row_scales = (companions[_SCALE].count,) == weight.shape[:1]
    return has_row_scales and _declared_format(companions.get(_MARKER)) == "int8_tensorwise"


def needs_file_marker(weight: Weight) -> bool:
    """ComfyUI's older fp8, which it looks for only if the file has a `scaled_fp8`."""
    return _OLD_SCALE in _companions(weight)


def is_read_by_comfyui(weight: Weight, has_layer_record: bool) -> bool:
    """From safetensors: its own schemes, which a marker or the metadata declares."""
    companions = _companions(weight)
    if weight.is_marker or _MARKER in companions:
        return True
    if _OLD_SCALE in companions:
        return weight.source_type in FP8 and companions[_OLD_SCALE].count == 1
    return has_layer_record and _SCALE in companions
