"""Quantized layers as comfy-kitchen writes and reads them, and a comparison of decoded weights."""

import json
import random

import numpy as np
import torch
from comfy_kitchen import tensor as kitchen
from safetensors.torch import save_file

from convert.options import Options
from convert.planning.inputs import open_input
from readers.blobs.session import Session
from readers.tensors.values import values
from tests.support import converted
from writers.encodings.decoding import floats_of

# For each of our names: comfy-kitchen's layout, its options, and the marker.
KITCHEN = {
    "fp8": ("TensorCoreFP8Layout", {}, {"format": "float8_e4m3fn"}),
    "mxfp8": ("TensorCoreMXFP8Layout", {}, {"format": "mxfp8"}),
    "nvfp4": ("TensorCoreNVFP4Layout", {}, {"format": "nvfp4"}),
    "int8": ("TensorWiseINT8Layout", {"per_channel": True}, {"format": "int8_tensorwise"}),
    "int8_convrot": (
        "TensorWiseINT8Layout",
        {"per_channel": True, "convrot": True},
        {"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": 256},
    ),
    "w4a8": ("AsymW4A8Int8Layout", {}, {"format": "asym_w4a8_int8"}),
    "w4a4": ("TensorCoreConvRotW4A4Layout", {}, {"format": "convrot_w4a4"}),
}


def label(entries):
    return torch.tensor(list(json.dumps(entries).encode()), dtype=torch.uint8)


def kitchen_quantized(weight, name, **options):
    layout, usual, _ = KITCHEN[name]
    return kitchen.QuantizedTensor.from_float(weight, layout, **(usual | options))


def kitchen_layer(weight, name, layer="l", marker=None, **options):
    """Its tensors, and the values that comfy-kitchen gets back from them."""
    quantized = kitchen_quantized(weight, name, **options)
    tensors = {key: value.contiguous() for key, value in quantized.state_dict(f"{layer}.weight").items()}
    if name == "mxfp8":  # as ComfyUI's own reader needs it
        tensors[f"{layer}.weight_scale"] = tensors[f"{layer}.weight_scale"].view(torch.uint8)
    return tensors | {f"{layer}.comfy_quant": label(KITCHEN[name][2] | (marker or {}))}, quantized.dequantize()


def kitchen_decoded(tensors, layer, shape):
    """Put together from a file's tensors as ComfyUI's loader does it."""
    marker = json.loads(bytes(tensors[f"{layer}.comfy_quant"].tolist()))
    layout = next(layout for layout, _, known in KITCHEN.values() if known["format"] == marker["format"])
    codes, scale = tensors[f"{layer}.weight"], tensors.get(f"{layer}.weight_scale")
    params = {key: marker[key] for key in ("convrot", "convrot_groupsize", "group_size") if key in marker}
    match marker["format"]:
        case "mxfp8":
            scale = scale.view(torch.float8_e8m0fnu)
        case "nvfp4":
            params["block_scale"], scale = scale, tensors[f"{layer}.weight_scale_2"]
        case "asym_w4a8_int8":
            scale = tensors[f"{layer}.weight_s_rel"]
            params |= {
                "s_channel": tensors[f"{layer}.weight_s_channel"],
                "codebook": tensors[f"{layer}.weight_codebook"],
            }
    params = kitchen.get_layout_class(layout).Params(scale, orig_dtype=torch.float32, orig_shape=tuple(shape), **params)
    return kitchen.QuantizedTensor(codes, layout, params).dequantize()


def assert_close(found, expected, within=2e-6):
    assert found.shape == expected.shape
    assert (found.float() - expected.float()).abs().max() <= within * expected.float().abs().max()


def assert_decodes(tensors, expected, kind, name="l.weight", metadata=None, within=2e-6):
    """To these values and nothing else, as the scheme of this name, and alike in any range."""
    save_file({key: value.contiguous().clone() for key, value in tensors.items()}, "in.safetensors", metadata)
    found = converted("in.safetensors", type="f32")
    assert [key for key in found if not key.endswith("bias")] == [name]
    assert_close(found[name], expected, within)
    with Session() as session:
        weights = open_input("in.safetensors", Options(), session).draft.weights
        (weight,) = (each for each in weights if each.name == name)
        assert weight.scheme.kind.value == kind
        flat, ranges = found[name].reshape(-1).numpy(), random.Random(0)
        for _ in range(12):
            start, end = sorted(ranges.sample(range(len(flat) + 1), 2))
            assert np.array_equal(values(weight.values, start, end - start), flat[start:end])
            start, end = start - start % 256, end - end % 256 or end  # which the kernels take
            assert floats_of(weight.values, start, end - start, compiled=True).tobytes() == flat[start:end].tobytes()
    assert set(converted("in.safetensors")) == set(tensors)
