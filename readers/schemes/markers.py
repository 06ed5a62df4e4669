"""ComfyUI's marker, `L.comfy_quant`: JSON in a tensor of bytes, which names the layer's format."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from readers.schemes.arrays.lazy import constant
from readers.schemes.arrays.rotation import USUAL_RUN
from readers.schemes.scheme import Kind
from readers.tensors.tensor import TensorStorage

LEAF = "comfy_quant"
RUN = "convrot_groupsize"
FULL_PRECISION = "full_precision_matrix_mult"

# stable-diffusion.cpp has no defaults, so the rotation is spelled out.
MARKERS: Mapping[Kind, Mapping[str, Any]] = {
    Kind.FP8: {"format": "float8_e4m3fn"},
    Kind.FP8_E5M2: {"format": "float8_e5m2"},
    Kind.MXFP8: {"format": "mxfp8"},
    Kind.NVFP4: {"format": "nvfp4"},
    Kind.INT8: {"format": "int8_tensorwise"},
    Kind.INT8_CONVROT: {"format": "int8_tensorwise", "convrot": True, RUN: USUAL_RUN},
    Kind.W4A8: {"format": "asym_w4a8_int8", "group_size": 16, RUN: USUAL_RUN},
    Kind.W4A4: {"format": "convrot_w4a4", RUN: USUAL_RUN},
}


def marker_tensor(marker: Mapping[str, Any]) -> TensorStorage:
    return constant(np.frombuffer(json.dumps(marker).encode(), np.uint8))
