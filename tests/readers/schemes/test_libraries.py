"""Layers that each scheme's own library wrote, against what that library gets back from them."""

import pytest
import torch

from tests.readers.schemes.layers import assert_decodes
from tests.support import seeded

pytestmark = pytest.mark.slow

WEIGHT = seeded(256, 384) * seeded(256, 1, seed=1).exp() / 50
BF16 = 2.0**-8  # for a library that decodes to it


def named(tensors):
    return {f"l.{name}": tensor.detach() for name, tensor in tensors.items()}


@pytest.fixture
def bitsandbytes():
    import bitsandbytes.functional

    return bitsandbytes.functional


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_bitsandbytes_at_4_bits(bitsandbytes, kind, is_nested):
    codes, state = bitsandbytes.quantize_4bit(WEIGHT, quant_type=kind, compress_statistics=is_nested)
    tensors = {"weight": codes} | {f"weight.{name}": x for name, x in state.as_dict(packed=True).items()}
    true = bitsandbytes.dequantize_4bit(codes, state)
    assert_decodes(named(tensors), true, f"bitsandbytes {kind.upper()}", within=2e-5)


def test_bitsandbytes_at_8_bits(bitsandbytes):
    codes, peaks, _ = bitsandbytes.int8_vectorwise_quant(WEIGHT.half())
    true = bitsandbytes.int8_vectorwise_dequant(codes, peaks)
    assert_decodes(named({"weight": codes, "SCB": peaks}), true, "bitsandbytes int8")


@pytest.mark.parametrize(
    ("preset", "kind"),
    [
        ("NVFP4A16", "compressed-tensors NVFP4"),
        ("MXFP4A16", "compressed-tensors MXFP4"),
        ("MXFP8A16", "compressed-tensors MXFP8"),
        ("W4A16", "compressed-tensors packed integers"),
        ("W4A16_ASYM", "compressed-tensors packed integers"),
        ("W8A16", "compressed-tensors packed integers"),
        ("W8A8", "scaled int8"),
        ("FP8_DYNAMIC", "scaled fp8"),
        ("FP8_BLOCK", "scaled fp8"),
    ],
)
def test_compressed_tensors(preset, kind):
    from compressed_tensors.compressors import compress_module, decompress_module
    from compressed_tensors.quantization import initialize_module_for_quantization, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    layer, scheme = torch.nn.Linear(384, 256, bias=False), preset_name_to_scheme(preset, ["Linear"])
    layer.weight.data = WEIGHT.clone()
    initialize_module_for_quantization(layer, scheme)
    height, width = layer.weight_scale.shape
    blocks = WEIGHT.reshape(height, 256 // height, width, -1)
    overall = None
    if hasattr(layer, "weight_global_scale"):
        overall = layer.weight_global_scale.data = generate_gparam(WEIGHT.min(), WEIGHT.max())
    scale, zero = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), scheme.weights, overall)
    layer.weight_scale.data, layer.weight_zero_point.data = scale, zero
    compress_module(layer)
    tensors = named(layer.state_dict())
    decompress_module(layer)
    assert (layer.weight - WEIGHT).norm() < 0.2 * WEIGHT.norm()
    assert_decodes(tensors, layer.weight.data, kind, within=BF16 if layer.weight.dtype is torch.bfloat16 else 2e-6)


def test_awq_as_compressed_tensors_reads_it():
    from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter

    codes, zeros = (seeded(rows, 32, seed=rows).view(torch.int32) * 2654435 for rows in (384, 3))
    scales = seeded(3, 256).half()
    levels, steps, points = AutoAWQConverter()._convert_gemm_module(codes, scales, zeros)
    true = (levels - points.repeat_interleave(128, 1)) * steps.float().repeat_interleave(128, 1)
    assert_decodes(named({"qweight": codes, "qzeros": zeros, "scales": scales}), true, "AWQ")


def test_block_wise_fp8_in_transformers():
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    codes, scales = (WEIGHT * 100).to(torch.float8_e4m3fn), seeded(2, 3).abs()
    true = Fp8Dequantize(None)._dequantize_one(codes, scales)
    within = BF16 if true.dtype is torch.bfloat16 else 2e-6
    assert_decodes(named({"weight": codes, "weight_scale_inv": scales}), true, "block-wise fp8", within=within)


def test_gpt_oss_in_transformers():
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks, scales = seeded(2, 48, 3, 4).view(torch.uint8), (seeded(2, 48, 3) * 2 + 120).to(torch.uint8)
    true = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    tensors = named({"gate_up_proj_blocks": blocks, "gate_up_proj_scales": scales})
    assert_decodes(tensors, true, "gpt-oss MXFP4", "l.gate_up_proj")


@pytest.mark.parametrize("weights", ["qint8", "qfloat8_e4m3fn", "qfloat8_e5m2"])
def test_quanto(weights):
    from optimum import quanto

    model = torch.nn.ModuleDict({"l": torch.nn.Linear(384, 256)})
    model["l"].weight.data = WEIGHT.clone()
    quanto.quantize(model, weights=getattr(quanto, weights))
    quanto.freeze(model)
    assert_decodes(model.state_dict(), model["l"].weight.dequantize().detach(), "quanto")


@pytest.mark.parametrize("name", ["Float8Tensor", "Int8Tensor"])
@pytest.mark.parametrize("granularity", ["PerRow", "PerTensor"])
def test_torchao(name, granularity):
    from torchao import quantization
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict

    weight = getattr(quantization, name).from_hp(WEIGHT, granularity=getattr(quantization, granularity)())
    tensors, metadata = flatten_tensor_state_dict({"l.weight": weight})
    assert_decodes(tensors, weight.dequantize(), "torchao", metadata=metadata)


def test_modelopts_layout_in_torchao():
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    overall = WEIGHT.abs().max() / 2688
    weight = NVFP4Tensor.to_nvfp4(WEIGHT, per_tensor_scale=overall)
    tensors = {"weight": weight.qdata.view(torch.uint8), "weight_scale": weight.scale, "weight_scale_2": overall}
    assert_decodes(named(tensors), weight.dequantize(torch.float32), "ModelOpt NVFP4")
