"""Of what a file says about its scheme, we take what is known to be harmless, and refuse or warn of the rest."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from tests.readers.schemes.layers import assert_decodes, kitchen_layer
from tests.readers.schemes.test_layouts import awq, codes, configure, fp8, gptq, nf4, scales, spread, words
from tests.support import seeded

FP8 = {"l.weight": fp8(8, 64), "l.weight_scale": scales(8, 1)}
GPTQ, AWQ = gptq(codes(24, 4))[0], awq()[0]


def transform(location):
    return {"config_groups": {"R": {"type": "hadamard", "apply": [{"targets": ["Linear"], "location": location}]}}}


def save(tensors):
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, "in.safetensors")
    return "in.safetensors"


def warnings_of(cli, tensors):
    return json.loads(cli(save(tensors), "out.safetensors", "--type", "f32", "--force", "--json").out)["warnings"]


@pytest.mark.parametrize(
    ("tensors", "config", "cause"),
    [
        (GPTQ, {"quant_method": "gptq", "rotation": "hadamard"}, "rotation"),
        (GPTQ, {"quant_method": "gptq", "is_marlin_format": True}, "is_marlin_format"),
        (GPTQ, {"quant_method": "gptq", "format": "gptq_p"}, "gptq_p"),
        (GPTQ, {"quant_method": "gptq", "checkpoint_format": "gptq", "format": "gptq_v2"}, "both"),
        ({k: x for k, x in GPTQ.items() if "g_idx" not in k}, {"quant_method": "gptq", "desc_act": True}, "g_idx"),
        (gptq(torch.full((24, 4), 8), is_first=False)[0], {"quant_method": "gptq", "sym": True}, "--dialect"),
        (AWQ, {"quant_method": "awq", "format": "gemv_fast"}, "gemv_fast"),
        (AWQ, {"quant_method": "awq", "backend": "llm-awq"}, "llm-awq"),
        (FP8, {"quant_method": "compressed-tensors", "transform_config": transform("input")}, "transform_config"),
        (FP8, {"quant_method": "compressed-tensors", "transform_config": "new"}, "transform_config"),
        (FP8, {"quant_method": "compressed-tensors", "format": "lut-b"}, "lut-b"),
        ({"l.weight": fp8(8, 8), "l.weight_scale_inv": scales()}, {"weight_scale_semantics": "log"}, "log"),
    ],
)
def test_what_changes_the_values_is_refused_by_name(cli, refused, tensors, config, cause):
    configure(**config)
    assert cause in refused(save(tensors), "--type", "f32")
    cli("in.safetensors", "copy.safetensors", "--verify")


@pytest.mark.parametrize("tensors", [FP8, GPTQ, AWQ], ids=["fp8", "GPTQ", "AWQ"])
def test_what_is_unknown_gets_a_warning(cli, tensors):
    method = "awq" if tensors is AWQ else "gptq" if tensors is GPTQ else "fp8"
    configure(quant_method=method, smoothing=None, outliers=[], shuffle=False)
    assert not warnings_of(cli, tensors | {"l.bias": seeded(24)})
    assert "smooth_factor" in str(warnings_of(cli, tensors | {"l.smooth_factor": seeded(64)}))
    configure(quant_method=method, smoothing=0.5)
    assert "smoothing" in str(warnings_of(cli, tensors))
    configure(quant_method="novel")
    assert "novel" in str(warnings_of(cli, tensors))


def test_the_libraries_own_configurations_get_no_warning(cli):
    import transformers

    for tensors, config in (
        (GPTQ, transformers.GPTQConfig(bits=4, dataset="c4", sym=False)),
        (AWQ, transformers.AwqConfig()),
        (FP8, transformers.FineGrainedFP8Config()),
        (FP8, transformers.FbgemmFp8Config()),
    ):
        configure(**config.to_dict())
        assert not warnings_of(cli, tensors)
    configure(quant_method="compressed-tensors", format="float-quantized", transform_config=transform("weight_input"))
    assert not warnings_of(cli, FP8)


def test_a_layer_that_describes_itself_needs_no_configuration(cli):
    configure(quant_method="novel", rotation="hadamard")
    assert not warnings_of(cli, kitchen_layer(seeded(32, 256), "fp8")[0])
    assert not warnings_of(cli, nf4()[0])


def test_a_markers_keys(cli, refused):
    assert "permuted" in str(warnings_of(cli, kitchen_layer(seeded(32, 256), "int8", marker={"permuted": True})[0]))
    assert "shift" in str(warnings_of(cli, kitchen_layer(seeded(32, 256), "fp8", marker={"params": {"shift": 1}})[0]))
    rotated = kitchen_layer(seeded(32, 256), "nvfp4", marker={"convrot": True})[0]
    assert "rotated" in refused(save(rotated), "--type", "f32")


def test_a_configuration_that_cannot_be_read(cli, refused):
    Path("config.json").write_text('{"quantization_config": {')
    assert "config.json" in str(warnings_of(cli, FP8))
    assert "config.json" in refused(save(GPTQ), "--type", "f32")
    Path("config.json").write_text('{"quantization_config": "gptq_v2"}')
    assert "quantization_config" in refused("in.safetensors", "--type", "f32")


def test_every_file_of_settings_is_heard(refused):
    tensors, true = gptq(codes(24, 4), is_first=False)
    Path("config.json").write_text(json.dumps({"llm_config": {"quantization_config": {"quant_method": "gptq"}}}))
    Path("quantize_config.json").write_text(json.dumps({"bits": 4, "checkpoint_format": "GPTQ_V2"}))
    assert_decodes(tensors, true, "GPTQ")
    configure(quant_method="gptq", checkpoint_format="gptq")
    assert "both" in refused("in.safetensors", "--type", "f32")


def test_another_method_does_not_vouch_for_gptqs_first_format(refused):
    configure(quant_method="auto-round", packing_format="auto_round")
    assert "--dialect" in refused(save(gptq(torch.full((24, 4), 8), is_first=False)[0]), "--type", "f32")


def test_a_last_group_may_be_short():
    configure(quant_method="gptq", group_size=48)
    q, zero, steps = codes(24, 64), codes(24, 2, seed=1), scales(24, 2)
    true = (q - spread(zero, 1, 48)[:, :64]) * spread(steps, 1, 48)[:, :64]
    tensors = {"l.qweight": words(q).T, "l.qzeros": words(zero.T) - 0x11111111, "l.scales": steps.T}
    assert_decodes(tensors, true, "GPTQ")
    configure(config_groups={"all": {"weights": {"group_size": 48}}})
    tensors = {"l.weight_packed": words(q), "l.weight_scale": steps, "l.weight_shape": torch.tensor([24, 64])}
    assert_decodes(tensors, (q - 8) * spread(steps, 1, 48)[:, :64], "compressed-tensors packed integers")


def test_gptqmodels_inverse_scale_divides():
    configure(quant_method="fp8", weight_scale_semantics="inverse")
    tensors = {"l.weight": fp8(8, 64), "l.weight_scale_inv": 1 / scales(8)}
    assert_decodes(tensors, fp8(8, 64).float() * scales(8)[:, None], "block-wise fp8")
